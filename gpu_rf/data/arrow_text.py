"""A quick way through an Arrow column of text that is all numbers or all times.

It gives what inference.py would, or else None, and then that decides.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_rf.data.columns import EXACT_IN_FLOAT32
from gpu_rf.data.markers import Markers, is_marked
from gpu_rf.data.spelling import CODE, NO_NUMBER, Spelling

# A cast goes on to a column's end after it has failed, so these cells are tried first.
TRIAL_CELLS = 64


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def inferred(text: Any, spelling: Spelling, markers: Markers) -> tuple[Any, str | None] | None:
    """The typed column and its date format, where the kind is not known yet."""
    if (found := numbers(text, spelling, markers)) is None:
        return times(text, spelling, markers)
    values = found.to_numpy()
    if np.isnan(values[:TRIAL_CELLS]).all() and np.isnan(values).all():
        return None
    is_whole = not any((np.floor(part) < part).any() for part in (values[:TRIAL_CELLS], values))
    if is_whole:
        text = pc.utf8_trim(text.cast(pa.string()), ' \t"')
        led_by_zero = text.filter(pc.starts_with(text, "0")).unique()
        if pc.any(pc.match_substring_regex(led_by_zero, f"^{CODE}$")).as_py():
            return None
    return found, None


def numbers(text: Any, spelling: Spelling, markers: Markers) -> Any:
    """float32 for whole numbers that it holds exactly, as a typed column's would become."""

    def parse(cells: Any) -> Any:
        if (spelling.decimal, spelling.thousands) == (".", None):
            with suppress(pa.ArrowInvalid):
                cells[:TRIAL_CELLS].cast(pa.float64())
                return cells.cast(pa.float64())
        return _in_plain_notation(_cleaned(cells, markers), spelling).cast(pa.float64())

    if (found := _tried(parse, text)) is None:
        return None
    if markers:
        values = found.to_numpy()
        found = pa.chunked_array([np.where(is_marked(values, markers), np.nan, values)])
    if pc.any(pc.is_inf(found)).as_py():
        return None
    for part in (found[:TRIAL_CELLS], found):
        values = part.to_numpy()
        if ((np.abs(values) > EXACT_IN_FLOAT32) | (np.floor(values) < values)).any():
            return found
    return found.cast(pa.float32())


def times(text: Any, spelling: Spelling, markers: Markers) -> tuple[Any, str | None] | None:
    """The typed column and its format: the first that is given, or else ISO 8601."""

    def by_format(cells: Any) -> Any:
        cells = _cleaned(cells, markers)
        found = pc.strptime(cells, first, "s")
        # Arrow takes the year 23 for %Y, and the 31st of February.
        is_exact = pc.all(pc.equal(pc.strftime(found, first), cells), min_count=0).as_py()
        is_late = pc.all(pc.greater_equal(pc.year(found), 1000), min_count=0).as_py()
        return found if is_exact and is_late else None

    if spelling.date_formats:
        first = spelling.date_formats[0]
        found = _tried(by_format, text) if "%d" in first and "%z" not in first.lower() else None
        return None if found is None or found.null_count == len(found) else (found, first)
    for zone in (None, "UTC"):
        kind = pa.timestamp("us", zone)
        found = _tried(lambda cells: _cleaned(cells, markers).cast(kind), text)  # noqa: B023
        if found is not None and found.null_count < len(found):
            return found, None
    return None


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
