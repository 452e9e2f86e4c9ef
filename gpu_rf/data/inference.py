"""What a column of text holds: numbers, times or levels. What is in doubt is refused."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import isinf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_rf.data.columns import Kind, Numbers
from gpu_rf.data.refusals import CellError, Cure, as_categories, as_missing, number_cure, time_cure
from gpu_rf.data.spelling import BOOLEANS, CODE, NO_NUMBER, Spelling, read_time

# The shapes of numbers and times in any language: no parser should guess at them.
_LETTER, _SIGNS = r"[^\W\d]", r"[^\w]{0,4}"
_DIGITS = r"\d[\d.,'’\s]*(e[-+]?\d+)?"  # noqa: RUF001
_MONTH = rf"{_LETTER}{{3,12}}\.?"
_NUMBER = rf"{_SIGNS}{_DIGITS}{_SIGNS}"
_TIME = (
    rf"(({_MONTH},? )?(\d{{4}}\D\d\d?\D\d\d?|\d{{4}}-\d\d|\d\d?[-/.] ?\d\d?[-/.] ?(\d\d)?\d\d"
    rf"|(\d{{4}}|\d\d?{_LETTER}{{0,2}}\.?)[-/ ]?{_MONTH},?[-/ ]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?{_LETTER}{{0,2}},? \d{{4}}){_LETTER}?(,?[ T].{{0,4}}\d.*)?"
    r"|\d+:\d\d(:\d\d)?([.,]\d+)?( ?\w{1,3}|[-+][\d:]+)?)"
)
# A few of these are the names of levels, such as "12 kg" or "Q1 2024". Many are measures.
_MEASURE = (
    rf"{_SIGNS}{_DIGITS}({_LETTER}|°)({_LETTER}|[/²³°]){{0,11}}\.?{_SIGNS}"  # 12 kg
    rf"|{_SIGNS}{_LETTER}{{1,3}}([^\w-]{{1,2}}-?|(?=\d+[.,]\d)){_DIGITS}{_SIGNS}"  # USD 12.50
    rf"|(\d{{1,3}} ?{_LETTER}{{1,8}},? ?){{2,4}}"  # 1h 30m
)
_PERIOD = (
    rf"({_MONTH}|{_LETTER}\d\d?)[-/ ](19|20)\d\d|{_LETTER}{{3}}-\d\d"  # Jan 2024
    rf"|(19|20)\d\d[-/ ]?({_MONTH}|{_LETTER}\d\d?(-\d)?)"  # 2024-W05
    r"|[\W\d]*\d\W*|.{0,24}\d:\d\d.{0,24}"  # 05/2024, 3 days 04:00
)
MOST_NAMED_MEASURES = 32
# With more levels than this, they are ids or free text, in which case may matter.
MOST_TYPED_LEVELS = 1000


class Inferred(NamedTuple):
    numbers: Numbers | None  # of the distinct cells; None for levels
    date_format: str | None = None


@dataclass(frozen=True)
class TextReader:
    """Reads one column's distinct cells, once they are tidy and those that are missing are gone."""

    column: str | int
    spelling: Spelling

    def infer(self, counts: Mapping[str, int], typed: Kind = "empty") -> Inferred:
        """`counts` has the rows of each cell. `typed` is the kind of the cells that are no text."""
        try:
            return self._infer({t: n for t, n in counts.items() if t not in NO_NUMBER}, typed)
        except CellError as error:
            cures = [*error.cures, as_categories(self.column)]
            raise CellError(self.column, error.cell, error.fault, cures) from None

    def read(self, texts: Collection[str], kind: Kind) -> Inferred:
        """As numbers or times. Times may turn out to be of another kind than `kind`."""
        if not texts:
            return Inferred(Numbers("empty", np.empty(0)))
        return Inferred(self.numbers(texts)) if kind == "number" else self._times(texts)

    def numbers(self, texts: Collection[str]) -> Numbers:
        found = list(map(self.spelling.number, texts))
        if None in found:
            pairs = zip(texts, found, strict=True)
            found = [BOOLEANS.get(text.lower()) if n is None else n for text, n in pairs]
        if bad := [text for text, n in zip(texts, found, strict=True) if n is None or isinf(n)]:
            if self.spelling.plain(cell := bad[0]):
                raise CellError(
                    self.column, cell, "which is not a finite number", [as_missing(cell)]
                )
            raise CellError(
                self.column, cell, "which is not a number", [number_cure(cell, texts, len(bad))]
            )
        values: NDArray[np.float64] = np.array(found, np.float64)
        return Numbers("number", values, not (np.floor(values) < values).any())

    def _infer(self, counts: Mapping[str, int], typed: Kind) -> Inferred:
        if typed != "empty" or not counts:
            return self.read(counts, typed)
        are_numbers, has_codes = all(map(self.spelling.plain, counts)), are_codes(counts)
        if (are_numbers and not has_codes) or all(text.lower() in BOOLEANS for text in counts):
            return self.read(counts, "number")
        if times := self._fitting_times(counts):
            return times
        if has_codes:
            return Inferred(None)
        if kind := looks_like(counts, self.spelling):
            return self.read(counts, kind)
        if pair := lookalikes(counts):
            fault = f"and so both {pair[0]!r} and {pair[1]!r}"
            raise CellError(self.column, pair[0], fault, [Cure("Write them one way.")])
        return Inferred(None)

    def _fitting_times(self, texts: Collection[str]) -> Inferred | None:
        for date_format in (*self.spelling.date_formats, None):
            kinds, values = set(), []
            for text in texts:
                if not (found := read_time(text, date_format)):
                    break
                kinds.add(found[0])
                values.append(found[1])
            if len(values) == len(texts) and len(kinds) == 1:
                return Inferred(Numbers(kinds.pop(), np.array(values)), date_format)
        return None

    def _times(self, texts: Collection[str]) -> Inferred:
        if times := self._fitting_times(texts):
            return times
        # The cell to name is one that spoils the reading which fits most.
        fits: dict[object, set[str]] = {}
        for date_format in (*self.spelling.date_formats, None):
            for text in texts:
                if found := read_time(text, date_format):
                    fits.setdefault((date_format, found[0]), set()).add(text)
        best = max(fits.values(), key=len, default=set())
        cell = next(text for text in texts if text not in best)
        fault = "which is not a date or time in the column's one format"
        raise CellError(self.column, cell, fault, [time_cure(cell, texts, len(texts) - len(best))])


def looks_like(counts: Mapping[str, int], spelling: Spelling) -> Kind | None:
    """Whether half of the cells, or of several distinct ones, may be times or numbers."""
    tests: list[tuple[Kind, str]] = [("datetime", _TIME), ("number", _NUMBER)]
    if len(counts) > MOST_NAMED_MEASURES:
        tests += [("datetime", _PERIOD), ("number", _MEASURE)]
    # One pass over a column of ids or words finds that there is nothing to tell apart.
    doubtful = set(
        filter(re.compile("|".join(shape for _, shape in tests), re.I).fullmatch, counts)
    )
    if spelling.date_formats:
        forms = spelling.date_formats
        doubtful.update(t for t in counts if any(read_time(t, form) for form in forms))
    of_cells = 2 * sum(map(counts.__getitem__, doubtful)) >= sum(counts.values())
    if not (doubtful and (of_cells or 2 * len(doubtful) >= len(counts) > 4)):
        return None
    votes: Counter[Kind] = Counter()
    for text in doubtful:
        votes[next((k for k, shape in tests if re.fullmatch(shape, text, re.I)), "datetime")] += 1
    return "number" if votes["number"] > votes["datetime"] else "datetime"


def lookalikes(texts: Collection[str]) -> tuple[str, str] | None:
    """Two values of a column of few levels that differ only in case, width or a closing period."""
    first_of: dict[str, str] = {}
    for text in sorted(texts) if len(texts) <= MOST_TYPED_LEVELS else ():
        if (first := first_of.setdefault(folded(text), text)) != text:
            return first, text
    return None


def folded(text: str) -> str:
    """Without case, width and a closing period. A code of one letter keeps its case."""
    return unicodedata.normalize("NFKC", text).lower().rstrip(".") if len(text) > 1 else text


def are_codes(texts: Collection[str]) -> bool:
    """Whether some have a leading zero, as 007 has, and none is a number with a sign or mark."""
    if not any(map(re.compile(CODE).fullmatch, texts)):
        return False
    return not any(re.fullmatch(_NUMBER, text) for text in texts if not text.isdigit())
