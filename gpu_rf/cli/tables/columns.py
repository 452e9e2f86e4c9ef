"""Turn a column's cells into numbers, times or levels. What is in doubt is refused."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpu_rf.cli.tables.dialect import Dialect, loose, tidy
from gpu_rf.data.columns import EXACT_IN_FLOAT32, Level

# These are missing among numbers and dates. Among text they are levels like any other.
USUAL_MISSING = ("NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "\\N", "?")

NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)"
# As people write numbers, and as no parser should guess at them.
_DIGITS = r"[(<>~]? ?[-+\x{2212}]? ?\p{Sc}? ?-?[.,]?\p{Nd}[\p{Nd}.,'\x{2019}\p{Zs}]*(e[-+]?\d+)?"
NUMBER_LIKE = _DIGITS + r"\p{Zs}?[%\p{Sc}]?[-)]?"
QUANTITY = _DIGITS + r"[\p{L}°/²³]{1,6}"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_LIKE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d)?\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(,?[ T]\d.*)?"
)
# With more distinct values than this, "12 kg" is a measure and no longer the name of a level.
MOST_NAMED_QUANTITIES = 32
# With more levels than this, they are ids or free text, in which case may matter.
MOST_TYPED_LEVELS = 1000
# A cast or a test goes on to a column's end after it has failed, so these cells are tried first.
TRIAL_CELLS = 64

Column: TypeAlias = pa.ChunkedArray


@dataclass(frozen=True)
class Cells:
    """Part of a column. `rows` has each cell's number among the file's rows, from 0."""

    name: str
    values: Column
    rows: range | NDArray[np.int64]
    dialect: Dialect
    cure: str = ""  # one more way out of a bad cell, to end the message

    @property
    def is_text(self) -> bool:
        kind = self.values.type
        return _is_string(kind.value_type if pa.types.is_dictionary(kind) else kind)

    def inferred(self) -> Column:
        """As the kind that most cells have. A typed file's numbers and categories are trusted."""
        if not _is_string(self.values.type):
            is_number = pa.types.is_integer(self.values.type) or self._is_float
            return self.numbers() if is_number else self.values
        if (numbers := self._parsed_numbers()) is not None:
            return self._checked(numbers)
        if _mostly(self._counted, DATE_LIKE):
            return self.times()
        return self.numbers() if self.looks_numeric() else self.text()

    def as_type(self, kind: pa.DataType) -> Column:
        """`kind` is what the whole column became."""
        if pa.types.is_dictionary(kind):
            return self.values
        if kind == pa.string():
            return self.text()
        return (self.times() if pa.types.is_temporal(kind) else self.numbers()).cast(kind)

    def looks_numeric(self) -> bool:
        has_units = len(self._counted) > MOST_NAMED_QUANTITIES
        return _mostly(self._counted, f"{NUMBER_LIKE}|{QUANTITY}" if has_units else NUMBER_LIKE)

    def is_all_numbers(self) -> bool:
        return self._parsed_numbers(booleans=False) is not None

    def text(self, also_missing: Sequence[str] = ()) -> Column:
        """Tidied, with null for what is missing."""
        return _without(self._tidied, also_missing) if also_missing else self._tidied

    def numbers(self) -> Column:
        if not self.is_text:
            return self._checked(self.values)
        if (numbers := self._parsed_numbers()) is not None:
            return self._checked(numbers)
        text = self._in_plain_notation(self.text(USUAL_MISSING))
        at = pc.index(_matches(text, NUMBER), False).as_py()
        cell = tidy(self.values[at].as_py())
        advice = f"If it means no value, pass --missing {cell!r}."
        if re.fullmatch(r"[-+]?[\d.,' \xa0]+", cell):
            advice = "Say how numbers are written, as in --decimal ',' or --thousands ','."
        elif _matches(pa.scalar(loose(cell)), NUMBER_LIKE).as_py():
            advice = "Write numbers with plain digits and a leading sign, as in -1407.5."
        elif self.rows[at] == 0:
            advice = "If that row holds units or names, delete it. " + advice
        self._refuse(at, "a number", advice)

    def times(self) -> Column:
        """ISO 8601, or else as the dialect says. A time with an offset becomes UTC."""
        if not self.is_text:
            return self.values
        text = self.text(USUAL_MISSING)
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return text.cast(pa.timestamp("us", zone))
        for pattern in self.dialect.date_format:
            times = pc.strptime(text, pattern, "us", error_is_null=True)
            if times.null_count == text.null_count:
                return times
        self._refuse(
            self._first_bad_time(text),
            "a date in the column's one format",
            "Give a format other than ISO 8601 as in --date-format '%d/%m/%Y', and text that "
            "means no value with --missing.",
        )

    def as_levels(self, levels: Sequence[Level]) -> tuple[Column, Column]:
        """As a model's levels are spelled, and the cells that are none of them."""
        if not any(isinstance(level, str) for level in levels):
            is_integer = pa.types.is_integer(self.values.type)
            values = self.values if is_integer else self._whole_numbers() or self.numbers()
            found = values.drop_null().to_numpy()
            return values, pa.chunked_array([found[~np.isin(found, levels) & (found == found)]])
        if not all(isinstance(level, str) for level in levels):
            raise ValueError(f"The model mixes numbers and text in {self.name!r}. Use Python.")
        if pa.types.is_temporal(self.values.type) and re.fullmatch(r"[a-z ]+-?\d+", str(levels[0])):
            return self.values, self.values[:0]
        known = pa.array(levels, pa.string())
        places = pc.index_in(self.values.cast(pa.string()), known)
        if places.null_count == self.values.null_count:
            return known.take(places), self.values[:0]
        text = self.text()
        tidied = replace(self, values=pa.chunked_array([known])).text().combine_chunks()
        spellings: list[Callable[[Any], Any]] = [lambda text: text, _without_point]
        if len(known) <= MOST_TYPED_LEVELS and not lookalikes(tidied):
            spellings.append(_folded)
        for spelled in spellings:
            found = pc.index_in(spelled(text), spelled(tidied), skip_nulls=True)
            places = pc.coalesce(places, found)
        return known.take(places), text.filter(places.is_null()).drop_null()

    @cached_property
    def _tidied(self) -> Column:
        text = self.values.cast(pa.string())
        if pc.any(pc.starts_with(text, ' "')).as_py():  # The reader took these quotes for text.
            text = pc.replace_substring_regex(text, r'^ "(.*)"$', r"\1")
        text = pc.utf8_trim_whitespace(text)
        if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            text = pc.utf8_normalize(text, "NFC")
        return _without(text, ["", *map(tidy, self.dialect.missing)])

    @cached_property
    def _counted(self) -> pa.StructArray:
        """Each distinct text with its count, less those that may mean no value."""
        counted = pc.value_counts(self.text())
        return counted.filter(_without(counted.field("values"), USUAL_MISSING).is_valid())

    @property
    def _is_float(self) -> bool:
        return pa.types.is_floating(self.values.type)

    def _whole_numbers(self) -> Column | None:
        """Exact even where float64 is not."""
        if self.is_text and self.dialect.thousands is None:
            with suppress(pa.ArrowInvalid):
                return self.text(USUAL_MISSING).cast(pa.int64())
        return None

    def _parsed_numbers(self, booleans: bool = True) -> Column | None:
        if self.dialect == replace(self.dialect, decimal=".", thousands=None):
            with suppress(pa.ArrowInvalid):
                return _floats(self.values)
        trial: Cells = replace(self, values=self.values[:TRIAL_CELLS])
        if len(self.values) > TRIAL_CELLS and trial._parsed_numbers(booleans) is None:
            return None
        text = self.text(USUAL_MISSING)
        with suppress(pa.ArrowInvalid):
            return _floats(self._in_plain_notation(text))
        if booleans and pc.all(_matches(text.unique(), "true|false")).as_py():
            return pc.equal(pc.ascii_lower(text), "true")
        return None

    def _in_plain_notation(self, text: Column) -> Column:
        decimal, thousands = self.dialect.decimal, self.dialect.thousands
        if thousands:
            mark, point = (rf"\x{{{ord(sign):x}}}" for sign in (thousands, decimal))
            is_grouped = _matches(text, rf"[-+]?\d{{1,3}}({mark}\d{{3}})+({point}\d*)?")
            text = pc.if_else(is_grouped, pc.replace_substring(text, thousands, ""), text)
        if decimal != ".":
            # A point that is left must fail to parse.
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), decimal, ".")
        return text

    def _checked(self, numbers: Column) -> Column:
        """Without the numbers that mark missing values, and with no infinity."""
        if not (pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type)):
            return numbers
        for marker in self.dialect.missing:
            if re.fullmatch(NUMBER, marker, re.IGNORECASE):
                wide = numbers.cast(pa.float64(), safe=False)
                numbers = pc.if_else(pc.equal(wide, float(marker)), None, numbers)
        if pa.types.is_floating(numbers.type) and pc.any(infinite := pc.is_inf(numbers)).as_py():
            at = pc.index(infinite, True).as_py()
            advice = f"If it means no value, pass --missing={numbers[at]}."
            self._refuse(at, "a finite number", advice)
        return numbers

    def _first_bad_time(self, text: Column) -> int:
        """The first cell that spoils the format which holds out longest."""
        formats = self.dialect.date_format
        fits = [pc.strptime(text, f, "us", error_is_null=True).is_valid() for f in formats]
        iso = r"\d{4}-(0\d|1[0-2])-([0-2]\d|3[01])([ T]\d\d(:\d\d(:\d\d(\.\d{1,6})?)?)?"
        fits += [_matches(text, iso + zone) for zone in (")?", r"(Z|[-+]\d\d:?(\d\d)?))")]
        misfits = (pc.and_kleene(pc.invert(fit), text.is_valid()) for fit in fits)
        return max(0, *(pc.index(misfit, True).as_py() for misfit in misfits))

    def _refuse(self, at: int, expected: str, advice: str) -> NoReturn:
        raise ValueError(
            f"Column {self.name!r} has {self.values[at].as_py()!r} in data row "
            f"{self.rows[at] + 1:,}, which is not {expected}. {advice} {self.cure}".strip()
        )


def lookalikes(text: Any) -> tuple[str, str] | None:
    """Two values of a column of few levels that differ only in case, width or a closing period."""
    distinct = text.unique().drop_null()
    if len(distinct) > MOST_TYPED_LEVELS:
        return None
    first_of: dict[str, str] = {}
    for key, value in zip(_folded(distinct).to_pylist(), distinct.to_pylist(), strict=True):
        if first_of.setdefault(key, value) != value:
            return first_of[key], value
    return None


def _folded(text: Any) -> Any:
    """A code of one letter keeps its case."""
    folded = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), ".")
    return pc.if_else(pc.less(pc.utf8_length(text), 2), text, folded)


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, f"^({pattern})$", ignore_case=True)


def _mostly(counted: pa.StructArray, pattern: str) -> bool:
    """Whether half of the cells match, or half of several distinct values."""
    matching = _matches(counted.field("values"), pattern).to_numpy(zero_copy_only=False)
    n_cells = counted.field("counts").to_numpy()
    of_values = len(matching) > 4 and matching.mean() >= 0.5
    return bool(matching.any() and (of_values or 2 * n_cells[matching].sum() >= n_cells.sum()))


def _without(text: Any, markers: Sequence[str]) -> Any:
    is_marker = pc.is_in(text, pa.array(markers))
    return pc.if_else(is_marker, None, text) if pc.any(is_marker).as_py() else text


def _floats(text: Column) -> Column:
    """float32 for whole numbers that it holds exactly, as a typed file's integers would become."""
    trial = text[:TRIAL_CELLS].cast(pa.float64())
    numbers = text.cast(pa.float64())
    for part in (trial, numbers):
        values = part.to_numpy()
        if ((np.abs(values) > EXACT_IN_FLOAT32) | (np.floor(values) < values)).any():
            return numbers
    return numbers.cast(pa.float32())


def _without_point(text: Any) -> Any:
    """pandas writes 3 as 3.0 once a column has a missing value."""
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
