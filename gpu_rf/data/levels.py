"""Find a value among a column's levels, whichever dtype it comes in, and count those not found."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpu_rf.caller import warn
from gpu_rf.data.columns import Level, as_level, time_level
from gpu_rf.data.inference import MOST_TYPED_LEVELS, folded
from gpu_rf.data.spelling import BOOLEANS, Spelling, read_time, tidied, tidy

UNSEEN_WARNING = "Most values of X's "


class LevelIndex:
    """A value is the level that it equals, or else the only one that is another form of it."""

    def __init__(self, levels: Sequence[Level], spelling: Spelling) -> None:
        self.exact: dict[Any, int] = {level: number for number, level in enumerate(levels)}
        self._levels, self._spelling = levels, spelling

    def find(self, value: Level) -> int | None:
        if value in self.exact:
            return self.exact[value]
        for form, number_of in self._forms:
            if (number := number_of.get(form(value))) is not None:
                return number
        return None

    @cached_property
    def has_numbers(self) -> bool:
        """Whether a level is a number, or text that spells one."""
        return any(not isinstance(self.meaning(level), str) for level in self._levels)

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(level, str) for level in self._levels)

    def meaning(self, value: Level) -> Level:
        """The number or the time that text spells. Anything else comes back tidy."""
        if not isinstance(value, str):
            return value
        text = tidy(value)
        if plain := self._spelling.plain(text):
            number = int(plain) if plain.lstrip("+-").isdigit() else as_level(float(plain))
            return text if number is None else number
        for date_format in (*self._spelling.date_formats, None):
            if found := read_time(text, date_format):
                return time_level(*found)
        return BOOLEANS.get(text.lower(), text)

    @cached_property
    def _forms(self) -> list[tuple[Callable[[Level], Hashable], dict[Hashable, int | None]]]:
        """From the strictest to the loosest. A form that two levels share finds neither."""
        forms: list[Callable[[Level], Hashable]] = [tidied, self.meaning, self._narrowed]
        if len(self._levels) <= MOST_TYPED_LEVELS:
            forms.append(lambda value: folded(tidy(value)) if isinstance(value, str) else value)
        tables = []
        for form in forms:
            number_of: dict[Hashable, int | None] = {}
            for number, key in enumerate(map(form, self._levels)):
                number_of[key] = None if key in number_of else number
            tables.append((form, number_of))
        return tables

    def _narrowed(self, value: Level) -> Level:
        """0.1 is one level in float32 and float64."""
        meaning = self.meaning(value)
        is_fraction = isinstance(meaning, float) and 1e-37 < abs(meaning) < 2**23
        return float(np.float32(meaning)) if is_fraction else meaning


class Unseen:
    """Counts the cells that are no known level, over the chunks of one table."""

    def __init__(self) -> None:
        self.n_unseen: dict[int, int] = {}
        self.n_cells: dict[int, int] = {}  # that are not missing
        self.example: dict[int, Level] = {}

    def add(self, column: int, n_known: int, n_unseen: int, example: Level | None) -> None:
        self.n_cells[column] = self.n_cells.get(column, 0) + n_known + n_unseen
        if example is not None:
            self.n_unseen[column] = self.n_unseen.get(column, 0) + n_unseen
            self.example.setdefault(column, example)

    def is_most(self, column: int) -> bool:
        return 2 * self.n_unseen[column] > self.n_cells[column]

    def warn(self, describe: Callable[[int], str]) -> None:
        """The words never vary for a column, so Python shows them once in a serving loop."""
        for column in filter(self.is_most, self.n_unseen):
            warn(
                f"{UNSEEN_WARNING}{describe(column)} are levels that the fit never saw, and count "
                "as missing. Compare them with the forest's schema_.levels."
            )
