"""What a table's columns hold, as plain data, and how any chunk of it becomes a matrix.

    summaries = (summarise(read_table(chunk), categorical_features) for chunk in chunks)
    schema = merge(summaries).finish()          the same, however the rows were divided or ordered
    matrix = schema.matrix(read_table(chunk))

`read_table` is in inputs.py, and `summarise` and `merge` in summary.py.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import as_matrix, as_result, is_on_gpu, to_host
from gpu_rf.core.values import infinity_error
from gpu_rf.data.columns import Kind, Level, Levels, Numbers
from gpu_rf.data.markers import Markers, as_markers, is_marked
from gpu_rf.data.tables import ArrayTable, Table

MOST_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Schema:
    n_features: int
    names: tuple[str, ...] | None = None
    kinds: Mapping[int, Kind] = field(default_factory=dict)  # of the columns that are not numbers
    # By categorical column, ascending: numbers in order, then text. A level's number is its place.
    levels: Mapping[int, tuple[Level, ...]] = field(default_factory=dict)
    dtype: str = "float32"  # "float64" if the training data needs it
    missing_values: Mapping[int, Markers] = field(default_factory=dict)  # where a column has some

    @property
    def categorical(self) -> tuple[tuple[int, int], ...]:
        """As `GrowthRules.categorical`."""
        return tuple((column, len(levels)) for column, levels in self.levels.items())

    def kind(self, column: int) -> Kind:
        return self.kinds.get(column, "number")

    def describe(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names else f"column {column}"

    def columns(self, keys: Iterable[Any], parameter: str) -> list[int]:
        """The numbers of the columns that a parameter gives by name or number."""
        columns = []
        for key in keys:
            if isinstance(key, str) and key in self._column_of:
                columns.append(self._column_of[key])
            elif isinstance(key, Integral) and 0 <= int(key) < self.n_features:
                columns.append(int(key))
            else:
                raise ValueError(
                    f"{parameter} has {key!r}, which is neither the name nor the number of one of "
                    f"X's {self.n_features:,} columns."
                )
        return columns

    def markers(self, missing_values: Any) -> dict[int, Markers]:
        """The parameter `missing_values`, by column number."""
        if not hasattr(missing_values, "keys"):
            markers = as_markers(missing_values)
            return dict.fromkeys(range(self.n_features), markers) if markers else {}
        by_key = dict(missing_values)
        found: dict[int, Markers] = {}
        for column, given in zip(
            self.columns(by_key, "missing_values"), by_key.values(), strict=True
        ):
            found[column] = as_markers(found.get(column, ()) + as_markers(given))
        return {column: found[column] for column in sorted(found) if found[column]}

    def aligned(self, table: Table, owner: str = "the forest") -> Table:
        """The table with just this schema's columns, matched by name where both have names."""
        if self.names and table.names and table.names != self.names:
            column_of = {name: column for column, name in enumerate(table.names)}
            if missing := [name for name in self.names if name not in column_of]:
                shown = "".join(f"- {name}\n" for name in missing[:MOST_NAMES_SHOWN])
                raise ValueError(
                    "The feature names should match those that were passed during fit.\n"
                    f"Feature names seen at fit time, yet now missing:\n{shown}"
                    + "- ...\n"
                    * (len(missing) > MOST_NAMES_SHOWN)
                )
            return table.select([column_of[name] for name in self.names])
        if table.shape[1] != self.n_features:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.n_features} "
                "features as input."
            )
        return table

    def matrix(self, table: Table) -> Matrix:
        """The table as a backend takes it, with level numbers for levels and NaN for unseen ones.

        An array that needs no change comes back as it is. Otherwise the result has `dtype`, or
        float64 if this table needs that.
        """
        table = self.aligned(table)
        if isinstance(table, ArrayTable) and table.is_numeric and self._takes_numbers:
            return self._renumbered(table)
        matrix = np.empty(table.shape, self.dtype, order="F")
        for column in range(self.n_features):
            if column in self.levels:
                matrix[:, column] = self._level_numbers(column, table.levels(column))
                continue
            numbers = self._numbers(column, table)
            if matrix.dtype != np.float64 and numbers.needs_float64():
                narrow, matrix = matrix, np.empty(table.shape, np.float64, order="F")
                matrix[:, :column] = narrow[:, :column]
            matrix[:, column] = numbers.values
            if numbers.kind == "number" and (markers := self.missing_values.get(column)):
                matrix[is_marked(numbers.values, markers), column] = np.nan
        return matrix

    def level_arrays(self) -> dict[int, NDArray[Any]]:
        """`levels`, as integers or floats where those hold them exactly, or else as objects."""
        arrays = {column: np.array(levels, object) for column, levels in self.levels.items()}
        for column, levels in self.levels.items():
            if not isinstance(levels[-1], str) and np.array(levels).tolist() == list(levels):
                arrays[column] = np.array(levels)
        return arrays

    @cached_property
    def is_transparent(self) -> bool:
        """Whether a predictor may read an array of numbers as it is. It skips unseen levels."""
        return self._takes_numbers and all(
            levels == tuple(range(len(levels))) for levels in self.levels.values()
        )

    @cached_property
    def _takes_numbers(self) -> bool:
        return not self.missing_values and set(self.kinds.values()) <= {"category", "empty"}

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names or ())}

    @cached_property
    def _number_of(self) -> dict[int, dict[Level | None, int]]:
        return {
            column: {level: number for number, level in enumerate(levels)}
            for column, levels in self.levels.items()
        }

    def _renumbered(self, table: ArrayTable) -> Matrix:
        """Only the categorical columns of an array of numbers may need to change."""
        changed = None
        for column in self.levels:
            found, number_of = table.levels(column), self._number_of[column]
            if all(number_of.get(value) == value or value != value for value in found.distinct):
                continue
            if changed is None:
                is_copied = is_on_gpu(table.array)
                dtype = np.promote_types(table.array.dtype, np.float32)
                changed = to_host(table.array).astype(dtype, copy=not is_copied)
            changed[:, column] = self._level_numbers(column, found)
        return table.array if changed is None else as_matrix(as_result(changed, table.array))

    def _level_numbers(self, column: int, found: Levels) -> NDArray[np.float32]:
        known, number_of = self.levels[column], self._number_of[column]
        levels = found.plain()
        types = set(map(type, levels)) - {type(None)}
        if float in types and (np.inf in levels or -np.inf in levels):
            raise infinity_error(column)
        are_text = {issubclass(kind, str) for kind in types}
        if are_text and not are_text & {isinstance(level, str) for level in (known[0], known[-1])}:
            example = next(level for level in levels if level is not None)
            raise ValueError(
                f"X's {self.describe(column)} has values such as {example!r}, and the forest was "
                f"fitted on levels such as {known[0]!r}. Text never equals a number."
            )
        return found.spread(map(number_of.get, levels, repeat(np.nan)), np.float32)

    def _numbers(self, column: int, table: Table) -> Numbers:
        kind = self.kind(column)
        if kind == "empty":
            return Numbers(kind, np.full(table.shape[0], np.nan, np.float32))
        numbers = table.numbers(column)
        if numbers is None or numbers.kind not in (kind, "empty"):
            raise ValueError(
                f"X's {self.describe(column)} is of the kind "
                f"{numbers.kind if numbers else 'category'!r}, and the forest was fitted on the "
                f"kind {kind!r}."
            )
        return numbers
