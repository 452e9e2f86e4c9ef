"""A quick way through an Arrow column of text that is all numbers or all times.

It gives what inference.py would, or else None, and then that decides.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_rf.data.columns import EXACT_IN_FLOAT32
from gpu_rf.data.markers import Markers, is_marked
from gpu_rf.data.spelling import CODE, NO_NUMBER, Spelling, read_time

# A cast goes on to a column's end after it has failed, so these cells are tried first.
TRIAL_CELLS = 64
YEAR_1000 = int(np.datetime64("1000", "s").astype(np.int64))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def inferred(text: Any, spelling: Spelling, markers: Markers) -> tuple[Any, str | None] | None:
    """The typed column and its date format, where the kind is not known yet."""
    text = text.cast(pa.string()) if text.type == pa.string_view() else text
    if (found := numbers(text, spelling, markers)) is None:
        return times(text, spelling, markers)
    values = found.to_numpy()
    if np.isnan(values[:TRIAL_CELLS]).all() and np.isnan(values).all():
        return None
    head = values[:TRIAL_CELLS]
    if not (np.floor(head) < head).any() and _has_codes(text):
        return None
    return found, None


def numbers(text: Any, spelling: Spelling, markers: Markers) -> Any:
    """float32 for whole numbers that it holds exactly, as a typed column's would become."""

    def when_cleaned(cells: Any) -> Any:
        return _in_plain_notation(_cleaned(cells, markers), spelling).cast(pa.float64())

    is_plain = (spelling.decimal, spelling.thousands) == (".", None)
    found = _tried(lambda cells: cells.cast(pa.float64()), text) if is_plain else None
    if found is None and (found := _tried(when_cleaned, text)) is None:
        return None
    values = found.to_numpy()
    if markers:
        values = np.where(is_marked(values, markers), np.nan, values)
    if np.isinf(values).any():
        return None
    for part in (values[:TRIAL_CELLS], values):
        if ((np.abs(part) > EXACT_IN_FLOAT32) | (np.floor(part) < part)).any():
            return pa.chunked_array([values])
    return pa.chunked_array([values.astype(np.float32)])


def times(text: Any, spelling: Spelling, markers: Markers) -> tuple[Any, str | None] | None:
    """The typed column and its format: the first that is given, or else ISO 8601."""

    def by_format(cells: Any) -> Any:
        # Dates with no time repeat, and each is parsed once.
        encoded = None if "%M" in first else cells.dictionary_encode().combine_chunks()
        cells = _cleaned(cells if encoded is None else encoded.dictionary, markers)
        found = pc.strptime(cells, first, "s")
        # Arrow takes the year 23 for %Y, and makes the 31st of February a day in March.
        if (earliest := pc.min(found).cast(pa.int64()).as_py()) and earliest < YEAR_1000:
            return None
        early = cells.filter(pc.less_equal(pc.day(found), 3))
        unsure = early.filter(pc.match_substring_regex(early, "29|30|31")).unique().to_pylist()
        if not all(read_time(cell, first) for cell in unsure):
            return None
        return found if encoded is None else pa.chunked_array([found.take(encoded.indices)])

    if spelling.date_formats:
        first = spelling.date_formats[0]
        found = _tried(by_format, text) if _is_shared(first) else None
        return None if found is None or found.null_count == len(found) else (found, first)
    for zone in (None, "UTC"):
        kind = pa.timestamp("us", zone)
        found = _tried(lambda cells: _cleaned(cells, markers).cast(kind), text)  # noqa: B023
        if found is not None and found.null_count < len(found):
            return found, None
    return None


def _has_codes(text: Any) -> bool:
    # Trimming costs as much as parsing, so first see if any cell can start with a space.
    if pc.min(text).as_py() < "!":
        text = pc.ascii_trim_whitespace(text)
    led_by_zero = text.filter(pc.starts_with(text, "0")).unique().to_pylist()
    return any(re.fullmatch(CODE, cell.strip()) for cell in led_by_zero)


def _is_shared(date_format: str) -> bool:
    """Whether it is a date's, and has only codes that Arrow reads as Python does."""
    codes = set(re.findall("%(.?)", date_format))
    return "d" in codes and codes <= set("dmbBYyHIMSp")


def _tried(parse: Callable[[Any], Any], text: Any) -> Any:
    with suppress(pa.ArrowInvalid):
        if parse(text[:TRIAL_CELLS]) is not None:
            return parse(text)
    return None


def _cleaned(text: Any, markers: Markers) -> Any:
    text = pc.ascii_trim_whitespace(text.cast(pa.string()))
    words = [*NO_NUMBER, *(marker for marker in markers if isinstance(marker, str))]
    is_missing = pc.is_in(text, pa.array(words))
    return pc.if_else(is_missing, None, text) if pc.any(is_missing).as_py() else text


def _in_plain_notation(text: Any, spelling: Spelling) -> Any:
    if spelling.thousands:
        is_grouped = pc.match_substring_regex(text, spelling.grouped)
        text = pc.if_else(is_grouped, pc.replace_substring(text, spelling.thousands, ""), text)
    if spelling.decimal != ".":  # A point that is left must fail to parse.
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), spelling.decimal, ".")
    return text
