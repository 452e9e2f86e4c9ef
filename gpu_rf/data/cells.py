"""Read one column of a table as the kind that a fit found it to be."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.values import infinity_error, value_dtype
from gpu_rf.data.columns import Kind, Level, Levels, Numbers, array_numbers
from gpu_rf.data.inference import TextReader
from gpu_rf.data.levels import LevelIndex, Unseen
from gpu_rf.data.markers import Markers, are_marked, is_marked, marked_times
from gpu_rf.data.refusals import CellError, as_missing
from gpu_rf.data.spelling import NO_NUMBER, NO_VALUE, tidied, tidy
from gpu_rf.data.tables import Table, arrow_numbers


@dataclass(frozen=True)
class ColumnReader:
    number: int  # of the column in its schema
    text: TextReader
    kind: Kind
    markers: Markers
    levels: tuple[Level, ...] = ()
    expects_unseen: bool = False

    def numbers(self, table: Table, at: int) -> Numbers:
        """The table's column `at`, with NaN where it is missing."""
        if self.kind == "empty":
            return Numbers("empty", np.full(table.shape[0], np.nan, np.float32))
        found = self._parsed(table, at) or table.numbers(at) or self._from_text(table.levels(at))
        if found is None or found.kind not in (self.kind, "empty"):
            raise ValueError(
                f"X's column {self.text.column!r} is of the kind "
                f"{found.kind if found else 'category'!r}, and the forest was fitted on the "
                f"kind {self.kind!r}."
            )
        if not self.markers:
            return found
        if self.kind == "number":
            is_missing = is_marked(found.values, self.markers)
        else:
            date_format = next(iter(self.text.spelling.date_formats), None)
            is_missing = np.isin(found.values, marked_times(self.markers, date_format))
        nan = value_dtype(found.values.dtype).type(np.nan)
        return found._replace(values=np.where(is_missing, nan, found.values))

    def keeps(self, found: Levels) -> bool:
        """Whether each of these numbers is its own level's number."""
        exact = self._known
        return all(exact.get(value) == value or value != value for value in found.distinct)

    def level_numbers(self, found: Levels, unseen: Unseen | None = None) -> NDArray[np.float32]:
        """Each row's level, or NaN."""
        values = found.plain()
        numbers = np.fromiter(map(self._known.get, values, repeat(np.nan)), np.float32, len(values))
        others = [at for at in np.flatnonzero(np.isnan(numbers)).tolist() if values[at] is not None]
        tidy_values = [tidied(values[at]) for at in others]
        marked = are_marked(tidy_values, self.markers, self.text.spelling)
        lost = []
        for at, value, is_missing in zip(others, tidy_values, marked, strict=True):
            if is_missing:
                continue
            if (number := self._index.find(value)) is not None:
                numbers[at] = number
            elif value not in NO_VALUE and self._may_be_level(value):
                lost.append(at)
        result = np.append(numbers, np.float32(np.nan))[found.codes]
        if unseen and not self.expects_unseen:
            n_unseen = int(np.count_nonzero(np.isin(found.codes, lost))) if lost else 0
            n_known = int(np.count_nonzero(result == result))
            unseen.add(self.number, n_known, n_unseen, values[lost[0]] if n_unseen else None)
        return result

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.text.spelling)

    @cached_property
    def _known(self) -> dict[Level, int]:
        """A marker that came after the fit may be one of its levels."""
        if not self.markers:
            return self._index.exact
        marked = are_marked(list(self.levels), self.markers, self.text.spelling)
        return {level: at for level, at in self._index.exact.items() if not marked[at]}

    def _may_be_level(self, value: Level) -> bool:
        """For a value that is no known level. One that could never be is missing, or refused."""
        if value in (np.inf, -np.inf):
            raise infinity_error(self.number)
        if not isinstance(value, str):
            is_foreign = not self._index.has_numbers
        else:
            is_foreign = not self._index.has_text
            if is_foreign and value in NO_NUMBER:
                return False
            is_foreign = is_foreign and isinstance(self._index.meaning(value), str)
        if is_foreign:
            fault = f"and the forest was fitted on levels such as {self.levels[0]!r}"
            cures = [as_missing(value)] if isinstance(value, str) else []
            raise CellError(self.text.column, value, fault + ". Text never equals a number", cures)
        return True

    def _parsed(self, table: Table, at: int) -> Numbers | None:
        """A column of Arrow text, if Arrow can parse it."""
        if (text := table.arrow_text(at)) is None:
            return None
        from gpu_rf.data import arrow_text  # It needs pyarrow.

        if self.kind == "number":
            values = arrow_text.numbers(text, self.text.spelling, self.markers)
            return None if values is None else array_numbers(values)
        times = arrow_text.times(text, self.text.spelling, self.markers)
        return arrow_numbers(times[0]) if times else None

    def _from_text(self, found: Levels) -> Numbers | None:
        """None if some cells are neither text nor of one kind."""
        text, others = found.split()
        if not (typed := others.as_numbers()):
            return None
        cells = ["" if cell is None else tidy(cell) for cell in text.distinct]
        distinct = [cell for cell in dict.fromkeys(cells) if cell not in NO_NUMBER]
        marked = are_marked(list(distinct), self.markers, self.text.spelling)
        present = [
            cell for cell, is_missing in zip(distinct, marked, strict=True) if not is_missing
        ]
        if present and self.kind == "duration":
            raise CellError(
                self.text.column, min(present), "and durations are not read from text", []
            )
        numbers, _ = self.text.read(present, self.kind)
        if numbers is None or numbers.kind == "empty":
            return typed
        value_of = dict(zip(present, numbers.values.tolist(), strict=True))
        values = text.spread(map(value_of.get, cells, repeat(np.nan)), np.float64)
        if typed.kind == "empty":
            return numbers._replace(values=values)
        both = Numbers(
            typed.kind, np.fmax(values, typed.values), typed.is_whole and numbers.is_whole
        )
        return both if typed.kind == numbers.kind else None
