"""Markers: the values, such as -999 or "unknown", that stand for a missing one."""

from collections.abc import Iterable
from contextlib import suppress
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.data.columns import Level, as_level

Markers = tuple[Level, ...]


def as_markers(given: Any) -> Markers:
    """From one value or a list: numbers ascending, then text. "-999" becomes -999."""
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(value is None or isinstance(value, str | Real) for value in values):
        raise ValueError(
            "The 'missing_values' parameter must be None, a number or text, a list of those, or a "
            f"dict of them by column. Got {given!r} instead."
        )
    markers = {marker for marker in map(_as_marker, values) if marker is not None}
    return tuple(sorted(markers, key=lambda marker: (isinstance(marker, str), marker)))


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


def _as_marker(value: Any) -> Level | None:
    if isinstance(value, np.floating):
        value = str(value)  # The digits that were meant, and not those of the nearest float32.
    if not isinstance(value, str):
        return as_level(value)
    text = str(value).strip()
    with suppress(ValueError):
        number = float(text)
        if number != number:
            return text if text != "nan" else None
        return as_level(number) if isfinite(number) else number
    return text
