"""Markers: the values, such as -999 or "unknown", that stand for a missing one."""

from collections.abc import Iterable, Mapping
from itertools import compress
from math import isnan
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.data.columns import Level, as_level, level_order
from gpu_rf.data.spelling import NO_VALUE, Spelling, read_time, tidied, tidy

Markers = tuple[Level, ...]

_PLAIN = Spelling()


def as_markers(given: Any, spelling: Spelling) -> Markers:
    """From one value or a list: numbers ascending, then text. "-999" becomes -999."""
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(value is None or isinstance(value, str | Real) for value in values):
        raise ValueError(
            "The 'missing_values' parameter must be None, a number or text, a list of those, or a "
            f"dict of them by column. Got {given!r} instead."
        )
    markers = {m for value in values if (m := _as_marker(value, spelling)) is not None}
    return tuple(sorted(markers, key=level_order))


def marked_numbers(markers: Markers, dtype: DTypeLike) -> NDArray[Any]:
    """The values of a float32 or float64 column that are missing.

    A fraction also marks its float32 form, which a column keeps when it is widened.
    """
    exact = np.array([marker for marker in markers if not isinstance(marker, str)], np.float64)
    with np.errstate(over="ignore"):
        narrow = exact.astype(np.float32)
    is_held = (np.isfinite(narrow) & (narrow != 0)) | (narrow == exact)
    if dtype == np.float32:
        return np.unique(narrow[is_held])
    is_whole = (np.floor(exact) == exact) & (np.abs(exact) < 2**53)
    return np.union1d(exact, narrow[is_held & ~is_whole])


def is_marked(values: NDArray[Any], markers: Markers) -> NDArray[np.bool_]:
    """For each of these numbers, whether it is missing."""
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    return np.isin(values, marked_numbers(markers, dtype))


def marked_times(markers: Markers, date_format: str | None) -> list[float]:
    """The microseconds of the markers that are times, such as "1900-01-01"."""
    texts = [marker for marker in markers if isinstance(marker, str)]
    return [found[1] for t in texts if (found := read_time(t, date_format) or read_time(t))]


def are_marked(values: list[Level], markers: Markers, spelling: Spelling) -> list[bool]:
    """For each of these numbers and tidy texts, whether it is missing."""
    marked = {*markers, *marked_numbers(markers, np.float64).tolist()}
    if all(isinstance(marker, str) for marker in markers):
        return [value in marked for value in values]
    return [
        value in marked or (isinstance(value, str) and _as_marker(value, spelling) in marked)
        for value in values
    ]


def present_levels(
    counts: Mapping[Level, int], markers: Markers, spelling: Spelling
) -> dict[Any, int]:
    """The rows of each value once its text is tidy, less the values that are missing."""
    values = list(map(tidied, counts))
    present = dict(zip(values, counts.values(), strict=True))
    if len(present) < len(counts):
        present = dict.fromkeys(values, 0)
        for value, n_rows in zip(values, counts.values(), strict=True):
            present[value] += n_rows
    marked = compress(values, are_marked(values, markers, spelling)) if markers else ()
    for value in (*NO_VALUE, *marked):
        present.pop(value, None)
    return present


def _as_marker(value: Any, spelling: Spelling) -> Level | None:
    if isinstance(value, np.floating):
        value = float(str(value))  # The digits that were meant, and not the nearest float32's.
    if not isinstance(value, str):
        return as_level(value)
    text = tidy(str(value))
    plain = spelling.plain(text) or _PLAIN.plain(text)
    if plain is None or isnan(number := float(plain)):
        return text
    return int(plain) if plain.lstrip("+-").isdigit() else as_level(number)
