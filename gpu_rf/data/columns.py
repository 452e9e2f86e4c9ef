"""One column's values, as numbers or as levels, whichever library they came from."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, compress
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# "empty": every value is missing, so the column says nothing of its kind.
Kind = Literal["number", "category", "datetime", "zoned datetime", "duration", "time", "empty"]
Level = int | float | str
Order = tuple[Level, ...]  # the levels that an ordered categorical declares, least first

EXACT_IN_FLOAT32 = 2**24
MICROSECOND = timedelta(microseconds=1)


class Numbers(NamedTuple):
    """Times count microseconds, since 1970 or midnight. NaN is missing."""

    kind: Kind
    values: NDArray[Any]
    is_whole: bool = False  # an integer column, though missing values may have made it float

    def needs_float64(self) -> bool:
        if self.kind == "empty" or np.can_cast(self.values.dtype, np.float32):
            return False
        if not self.is_whole:
            return True
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        return max(-float(low), float(high)) > EXACT_IN_FLOAT32


class Levels(NamedTuple):
    """Row `i` holds `distinct[codes[i]]`, or is missing where its code is -1."""

    codes: NDArray[np.integer[Any]]
    distinct: list[Any]

    def plain(self) -> list[Any]:
        """`as_level` of each distinct value."""
        if set(map(type, self.distinct)) <= {str, int}:
            return self.distinct
        return list(map(as_level, self.distinct))

    def counts(self, counted: NDArray[np.bool_] | None) -> Counter[Level]:
        codes = self.codes if counted is None else self.codes[counted]
        rows = np.bincount(codes + 1, minlength=len(self.distinct) + 1)[1:].tolist()
        levels = self.plain()
        counts = dict(compress(zip(levels, rows, strict=True), rows))
        if sum(counts.values()) < sum(rows):  # Some distinct values are one level.
            counts = dict.fromkeys(counts, 0)
            for level, n_rows in compress(zip(levels, rows, strict=True), rows):
                counts[level] += n_rows
        counts.pop(None, None)
        return Counter(counts)

    def spread(self, per_distinct: Iterable[float], dtype: type[np.floating]) -> NDArray[Any]:
        """A number for each row, from one for each distinct value."""
        return np.fromiter(chain(per_distinct, [np.nan]), dtype)[self.codes]

    def split(self) -> tuple["Levels", "Levels"]:
        """The text and the other values, each with the rest as missing."""
        if set(map(type, self.distinct)) <= {str}:
            return self, Levels(np.broadcast_to(-1, self.codes.shape), [])
        text = [str(value) if isinstance(value, str) else None for value in self.distinct]
        others = [None if isinstance(value, str) else value for value in self.distinct]
        return Levels(self.codes, text), Levels(self.codes, others)

    def as_numbers(self) -> Numbers | None:
        """For Python objects. None unless they are all numbers, or all times of one kind."""
        if any(isinstance(value, str) for value in self.distinct):
            return None
        read = [as_number(value) for value in self.distinct]
        kinds = {kind for kind, _ in read} - {"empty"} or {"empty"}
        if len(kinds) > 1 or "category" in kinds:
            return None
        is_whole = all(value is None or isinstance(value, Integral) for value in self.distinct)
        return Numbers(kinds.pop(), self.spread((n for _, n in read), np.float64), is_whole)


def as_level(value: Any) -> Level | None:
    """One plain form for all values that are equal, such as 1, 1.0 and True. None is missing."""
    if type(value) is str or type(value) is int:
        return value
    kind, number = as_number(value)
    if kind == "empty":
        return None
    if kind == "number":
        return int(value) if isinstance(value, Integral) or number.is_integer() else number
    return str(value) if kind == "category" else time_level(kind, number)


def level_order(level: Level) -> tuple[bool, Level]:
    """A key that sorts numbers first, and then text."""
    return isinstance(level, str), level


def time_level(kind: Kind, microseconds: float) -> str:
    return f"{kind} {microseconds:.0f}"


def array_numbers(values: NDArray[Any]) -> Numbers:
    """From a NumPy column of numbers or times."""
    kind: Kind = "number"
    if values.dtype.kind in "mM":
        kind = "duration" if values.dtype.kind == "m" else "datetime"
        whole = values.astype(f"{values.dtype.kind}8[us]")
        # Only nanoseconds leave a remainder. It is NaN where the time is missing.
        values = whole.view(np.int64) + (values - whole) / np.timedelta64(1, "us")
    is_empty = values.dtype.kind == "f" and np.isnan(values[:1]).all() and np.isnan(values).all()
    return Numbers("empty" if is_empty else kind, values, values.dtype.kind in "iu")


def array_levels(values: NDArray[Any]) -> Levels:
    if values.dtype.kind not in "biufSU":
        code_of: dict[Any, int] = {}
        codes = (code_of.setdefault(value, len(code_of)) for value in values)
        return Levels(np.fromiter(codes, np.int32, len(values)), list(code_of))
    values = np.ascontiguousarray(values)
    if values.dtype.kind in "biuf" and (levels := _close_whole_levels(values)):
        return levels
    distinct = np.unique(values)
    return Levels(np.searchsorted(distinct, values).astype(np.int32), distinct.tolist())


def _close_whole_levels(values: NDArray[Any]) -> Levels | None:
    """With no sort. None unless the values are whole numbers that lie close together."""
    low, high = np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
    if not (high - low < 4 * len(values) and max(-low, high) < 2**31):
        return None
    is_missing = values != values
    filled = np.where(is_missing, low, values) if is_missing.any() else values
    offsets = filled.astype(np.intp)
    if (offsets != filled).any():
        return None
    offsets -= int(low)
    is_present = np.bincount(offsets) > 0
    codes = (np.cumsum(is_present, dtype=np.int32) - 1).take(offsets)
    codes[is_missing] = -1
    return Levels(codes, (np.flatnonzero(is_present) + int(low)).tolist())


def as_number(value: Any) -> tuple[Kind, float]:
    """A Python object's kind, and the number that the trees see."""
    # pandas' NA refuses to be compared.
    if value is None or type(value).__name__ == "NAType" or value != value:
        return "empty", np.nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        kind, values, _ = array_numbers(np.array([value]))
        return kind, float(values[0])
    if isinstance(value, Real | Decimal | np.bool_):
        return "number", float(value)
    if type(value).__name__ == "Period":  # pandas' month or quarter counts as its start.
        value = value.start_time
    if isinstance(value, datetime):
        zone = UTC if value.tzinfo else None
        since = value - datetime(1970, 1, 1, tzinfo=zone)
        return "zoned datetime" if zone else "datetime", since / MICROSECOND
    if isinstance(value, date):
        return "datetime", (value - date(1970, 1, 1)) / MICROSECOND
    if isinstance(value, time):
        return "time", (datetime.combine(date.min, value, None) - datetime.min) / MICROSECOND
    if isinstance(value, timedelta):
        return "duration", value / MICROSECOND
    return "category", np.nan
