"""A quick way through an Arrow column of text that is all numbers or all times.

It gives what inference.py would, or else None, and then that decides.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpu_rf.data.columns import EXACT_IN_FLOAT32
from gpu_rf.data.inference import are_codes
from gpu_rf.data.markers import Markers, is_marked
from gpu_rf.data.spelling import NO_NUMBER, Spelling, read_time

# A cast goes on to a column's end after it has failed, so of many cells, some are tried first.
TRIAL_CELLS = 64
MANY_CELLS = 2048
PLAIN = Spelling()
YEAR_1000 = int(np.datetime64("1000", "s").astype(np.int64))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def inferred(text: Any, spelling: Spelling, markers: Markers) -> tuple[Any, str | None] | None:
    """The typed column and its date format, where the kind is not known yet."""
    text = text.cast(pa.string()) if text.type == pa.string_view() else text
    if (values := numbers(text, spelling, markers)) is None:
        return times(text, spelling, markers)
    if (np.isnan(values[:1]).all() and np.isnan(values).all()) or _has_codes(text, values):
        return None
    return pa.chunked_array([values]), None


def numbers(text: Any, spelling: Spelling, markers: Markers) -> NDArray[Any] | None:
    """float32 for whole numbers that it holds exactly, as a typed column's would become."""
    if (found := _cast(text, pa.float64(), markers, spelling)) is None:
        return None
    values = found.to_numpy()
    if markers:
        values = np.where(is_marked(values, markers), np.nan, values)
    if np.isinf(values).any():
        return None
    if _has_fractions(values) or np.fmax.reduce(np.abs(values), initial=0) > EXACT_IN_FLOAT32:
        return values
    return values.astype(np.float32)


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
        found = _cast(text, pa.timestamp("us", zone), markers)
        if found is not None and found.null_count < len(found):
            return found, None
    return None


def _has_fractions(values: NDArray[Any]) -> bool:
    return any((np.floor(part) < part).any() for part in (values[:TRIAL_CELLS], values))


def _has_codes(text: Any, values: NDArray[Any]) -> bool:
    """A code has more characters than its number needs. Counting those is quicker than a search."""
    if values.dtype != np.float32 and _has_fractions(values):
        return False
    powers = takewhile(np.fmax.reduce(values).__ge__, (10**n for n in range(1, 20)))
    n_needed = len(text) - text.null_count + sum(np.count_nonzero(values >= p) for p in powers)
    if pc.sum(pc.binary_length(text)).as_py() == n_needed or (values < 0).any():
        return False
    text = pc.ascii_trim_whitespace(text)
    return are_codes(text.filter(pc.starts_with(text, "0")).unique().to_pylist())


def _is_shared(date_format: str) -> bool:
    """Whether it is a date's, and has only codes that Arrow reads as Python does."""
    codes = set(re.findall("%(.?)", date_format))
    return "d" in codes and codes <= set("dmbBYyHIMSp")


def _cast(text: Any, kind: pa.DataType, markers: Markers, spelling: Spelling = PLAIN) -> Any:
    """Cleaning costs as much as parsing, and most columns need none."""

    def when_cleaned(cells: Any) -> Any:
        return _in_plain_notation(_cleaned(cells, markers), spelling).cast(kind)

    is_plain = (spelling.decimal, spelling.thousands) == (".", None)
    is_plain &= kind == pa.float64() or not markers  # A marker may be a time.
    found = _tried(lambda cells: cells.cast(kind), text) if is_plain else None
    return _tried(when_cleaned, text) if found is None else found


def _tried(parse: Callable[[Any], Any], text: Any) -> Any:
    with suppress(pa.ArrowInvalid):
        if len(text) < MANY_CELLS or parse(text[:TRIAL_CELLS]) is not None:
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
