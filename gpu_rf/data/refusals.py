"""The refusal of a cell, which Python and the command line each put in their own terms."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from gpu_rf.data.spelling import Spelling, read_time

# The estimator's parameters that would settle a matter, all together.
Settings = Mapping[str, Any]

_MARKS = [*product(".,", [None, *",.'\u2019 \xa0\u202f"])]
_CLOCK = re.compile(r"\d?\d:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.I)


class Cure(NamedTuple):
    sentence: str  # with {} where the choice of settings goes
    choices: Sequence[Settings] = ()


class CellError(ValueError):
    """`column` is a name or a number. `fault` ends the sentence "Column x has this cell"."""

    def __init__(self, column: str | int, cell: Any, fault: str, cures: Sequence[Cure]) -> None:
        super().__init__(column, cell, fault, cures)
        self.column, self.cell, self.fault, self.cures = column, cell, fault, cures

    def __str__(self) -> str:
        return self.worded(_as_parameters)

    def worded(self, say: Callable[[Sequence[Settings]], str], place: str = "") -> str:
        """`say` puts a choice of settings as an order, such as "pass --decimal ,"."""
        cures = (cure.sentence.format(say(cure.choices)) for cure in self.cures)
        return " ".join([f"Column {self.column!r} has {self.cell!r}{place}, {self.fault}.", *cures])


def as_missing(cell: Any) -> Cure:
    return Cure("If it means no value, {}.", [{"missing_values": [cell]}])


def as_categories(column: str | int) -> Cure:
    return Cure("To read the column as categories, {}.", [{"categorical_features": [column]}])


def number_cure(cell: str, texts: Collection[str], n_bad: int) -> Cure:
    """For a cell that is no number, as `n_bad` of its column's distinct `texts` are."""
    spellings = (Spelling(point, mark) for point, mark in _MARKS if point != mark)
    n_read = {
        s: sum(s.plain(text) is not None for text in texts) for s in spellings if s.plain(cell)
    }
    if (most := max(n_read.values(), default=0)) <= len(texts) - n_bad:
        advice = "Write numbers with plain digits and a leading sign, as in -1407.5."
        return _mending(advice, cell, 2 * n_bad <= len(texts))
    best = {s.decimal: s for s in reversed(n_read) if n_read[s] == most}.values()
    choices = [
        {"decimal": s.decimal} | ({"thousands": s.thousands} if s.thousands else {}) for s in best
    ]
    return Cure("To say how numbers are written, {}.", choices)


def time_cure(cell: str, texts: Collection[str], n_bad: int) -> Cure:
    """For a cell that is no time. No format need fit the cells with no digit: they are markers."""
    times = [text for text in texts if re.search(r"\d", text)]
    formats = _formats_like(cell) if cell in times else ()
    if fitting := [form for form in formats if all(read_time(text, form) for text in times)]:
        return Cure("To say how times are written, {}.", [{"date_format": f} for f in fitting])
    advice = "Write the column in one format, such as 2024-01-31."
    return _mending(advice, cell, 2 * n_bad <= len(texts))


def _mending(advice: str, cell: str, is_rare: bool) -> Cure:
    """For a cell that no spelling explains."""
    marker = as_missing(cell)
    if not re.search(r"\d", cell):
        return marker
    return Cure(f"{advice} {marker.sentence}", marker.choices) if is_rare else Cure(advice)


def _formats_like(cell: str) -> Iterator[str]:
    """The cell, with its words and numbers replaced by `strptime`'s codes in each usual order."""
    cell = cell.replace("%", "%%")
    start, clock, end = cell, "", ""
    if found := _CLOCK.search(cell):
        start, end = cell[: found.start()], re.sub(r"[-+]\d\d:?\d\d", "%z", cell[found.end() :])
        clock = ("%I:%M" if found[3] else "%H:%M") + ":%S" * bool(found[1]) + ".%f" * bool(found[2])
        clock += found[3][:-2] + "%p" if found[3] else ""
    first, *gaps = re.split(r"\d+|[^\W\d]{3,}", start)
    forms = []
    for order in ("", "my", "ym", "dmy", "mdy", "ymd", "wdmy", "wmdy"):
        for codes in product(*({"d": "d", "m": "mbB", "y": "Yy", "w": "aA"}[at] for at in order)):
            if len(codes) == len(gaps):
                date = "".join(f"%{code}{gap}" for code, gap in zip(codes, gaps, strict=True))
                forms.append(first + date + clock + end)
    return (form for form in forms if "%" in form)


def _as_parameters(choices: Sequence[Settings]) -> str:
    said = (", ".join(f"{name}={value!r}" for name, value in c.items()) for c in choices)
    return "fit with " + " or ".join(said)
