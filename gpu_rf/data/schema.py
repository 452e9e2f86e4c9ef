"""What a table's columns hold, as plain data, and how any chunk of it becomes a matrix.

    summaries = (summarise(read_table(chunk), reading) for chunk in chunks)
    schema = merge(summaries).finish()          the same, however the rows were divided or ordered
    matrix = schema.matrix(read_table(chunk))

`read_table` is in inputs.py, and `summarise` and `merge` in summary.py.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import copy_changed
from gpu_rf.core.changes import Changes
from gpu_rf.core.values import value_dtype
from gpu_rf.data.cells import ColumnReader
from gpu_rf.data.columns import Kind, Level
from gpu_rf.data.inference import TextReader
from gpu_rf.data.levels import Unseen
from gpu_rf.data.markers import Markers, as_markers, marked_numbers
from gpu_rf.data.spelling import Spelling, tidy
from gpu_rf.data.tables import ArrayTable, Table

T = TypeVar("T")

MOST_NAMES_SHOWN = 5
# With more of its training cells in rare levels, a column is of ids, and unseen ones are no news.
MOST_RARE_SHARE = 0.25


@dataclass(frozen=True)
class Schema:
    n_features: int
    names: tuple[str, ...] | None = None
    kinds: Mapping[int, Kind] = field(default_factory=dict)  # of the columns that are not numbers
    # By categorical column, ascending: as declared if it is `ordered`, or else numbers in order and
    # then text. A level's number is its place.
    levels: Mapping[int, tuple[Level, ...]] = field(default_factory=dict)
    dtype: str = "float32"  # "float64" if the training data needs it
    missing_values: Mapping[int, Markers] = field(default_factory=dict)  # where a column has some
    spelling: Spelling = field(default_factory=Spelling)
    date_formats: Mapping[int, str] = field(default_factory=dict)  # where it was not ISO 8601
    # By categorical column: the share of its training cells whose levels were too rare to keep.
    rare_levels: Mapping[int, float] = field(default_factory=dict)
    ordered: tuple[int, ...] = ()  # the categorical columns whose dtype declared an order

    @property
    def categorical(self) -> tuple[tuple[int, int], ...]:
        """As `Forest.categorical`."""
        return tuple((column, len(levels)) for column, levels in self.levels.items())

    def level_counts(self, ordered: bool) -> tuple[tuple[int, int], ...]:
        """As `GrowthRules.ordered`, or else as `GrowthRules.categorical`."""
        columns = set(self.ordered)
        return tuple(pair for pair in self.categorical if (pair[0] in columns) == ordered)

    @property
    def expects_text(self) -> bool:
        """Whether an array may hold text."""
        return bool(self.kinds or self.missing_values) or self.spelling != Spelling()

    @cached_property
    def shared_markers(self) -> Markers:
        """Those that every column has."""
        first, *others = {self.missing_values.get(column, ()) for column in range(self.n_features)}
        return tuple(marker for marker in first if all(marker in more for more in others))

    @property
    def empty_columns(self) -> set[int]:
        """Those whose kind a warm start has yet to find."""
        return {column for column, kind in self.kinds.items() if kind == "empty"}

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
            markers = as_markers(missing_values, self.spelling)
            return dict.fromkeys(range(self.n_features), markers) if markers else {}
        by_key = dict(missing_values)
        found: dict[int, Markers] = {}
        for column, given in zip(
            self.columns(by_key, "missing_values"), by_key.values(), strict=True
        ):
            found[column] = as_markers(
                found.get(column, ()) + as_markers(given, self.spelling), self.spelling
            )
        return {column: found[column] for column in sorted(found) if found[column]}

    def markers_parameter(self) -> Any:
        """A value of the parameter `missing_values` that gives this schema's markers."""
        markers = self.missing_values
        if markers and set(markers.values()) == {self.shared_markers}:
            return list(self.shared_markers)
        return {self._key(column): list(markers[column]) for column in markers} or None

    def respelled(self, spelling: Spelling, missing_values: Any) -> "Schema":
        """For a table that is written another way, and may have more markers."""
        is_alike = spelling.date_formats == self.spelling.date_formats
        schema = replace(
            self, spelling=spelling, date_formats=self.date_formats if is_alike else {}
        )
        more, kept = schema.markers(missing_values), self.missing_values
        markers = {c: (*kept.get(c, ()), *more.get(c, ())) for c in kept.keys() | more.keys()}
        return replace(schema, missing_values=schema.markers(markers))

    def select(self, columns: Sequence[int]) -> "Schema":
        """The schema of just these columns, which ascend."""
        place_of = {column: place for place, column in enumerate(columns)}

        def chosen(by_column: Mapping[int, T]) -> dict[int, T]:
            return {place_of[c]: value for c, value in by_column.items() if c in place_of}

        return replace(
            self,
            n_features=len(columns),
            names=self.names and tuple(self.names[column] for column in columns),
            kinds=chosen(self.kinds),
            levels=chosen(self.levels),
            missing_values=chosen(self.missing_values),
            date_formats=chosen(self.date_formats),
            rare_levels=chosen(self.rare_levels),
            ordered=tuple(place_of[column] for column in self.ordered if column in place_of),
        )

    def filled(self, found: "Schema") -> "Schema":
        """With what a later table holds in the columns that were empty. `found` is its schema."""
        empty = self.empty_columns

        def joined(kept: Mapping[int, T], new: Mapping[int, T]) -> dict[int, T]:
            both = {c: new[c] for c in new if c in empty} | {
                c: kept[c] for c in kept.keys() - empty
            }
            return dict(sorted(both.items()))

        return replace(
            self,
            kinds=joined(self.kinds, found.kinds),
            levels=joined(self.levels, found.levels),
            date_formats=joined(self.date_formats, found.date_formats),
            rare_levels=joined(self.rare_levels, found.rare_levels),
            ordered=tuple(sorted({*self.ordered, *empty.intersection(found.ordered)})),
        )

    def text_reader(self, column: int) -> TextReader:
        spelling = self.spelling
        if column in self.date_formats:
            spelling = replace(spelling, date_formats=(self.date_formats[column],))
        return TextReader(self._key(column), spelling)

    def reader(self, column: int) -> ColumnReader:
        if column not in self._readers:
            self._readers[column] = ColumnReader(
                column,
                self.text_reader(column),
                self.kind(column),
                self.missing_values.get(column, ()),
                self.levels.get(column, ()),
                self.rare_levels.get(column, 0) > MOST_RARE_SHARE,
            )
        return self._readers[column]

    def aligned(self, table: Table, owner: str = "the forest") -> Table:
        """The table with just this schema's columns, matched by name where both have names."""
        if self.names and table.names and table.names != self.names:
            # The command line drops the spaces around a name, and other readers keep them.
            column_of = {tidy(name): column for column, name in enumerate(table.names)}
            column_of |= {name: column for column, name in enumerate(table.names)}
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

    def matrix(self, table: Table, unseen: Unseen | None = None) -> Matrix:
        """The table as a backend takes it, with level numbers for levels and NaN for unseen ones.

        An array that needs no change comes back as it is. Otherwise the result has `dtype`, or
        float64 if this table needs that. `unseen` counts the levels that are not known.
        """
        table = self.aligned(table)
        if isinstance(table, ArrayTable) and table.is_numeric and self._takes_numbers:
            return self._changed_array(table, unseen)
        matrix = np.empty(table.shape, self.dtype, order="F")
        for column in range(self.n_features):
            if column in self.levels:
                matrix[:, column] = self.reader(column).level_numbers(table.levels(column), unseen)
                continue
            numbers = self.reader(column).numbers(table, column)
            if matrix.dtype != np.float64 and numbers.needs_float64():
                narrow, matrix = matrix, np.empty(table.shape, np.float64, order="F")
                matrix[:, :column] = narrow[:, :column]
            matrix[:, column] = numbers.values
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
        return (
            not self.missing_values
            and self._takes_numbers
            and all(levels == tuple(range(len(levels))) for levels in self.levels.values())
        )

    @cached_property
    def _takes_numbers(self) -> bool:
        return set(self.kinds.values()) <= {"category", "empty"}

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names or ())}

    @cached_property
    def _readers(self) -> dict[int, ColumnReader]:
        return {}

    @cached_property
    def _marked_columns(self) -> dict[Markers, NDArray[np.bool_]]:
        """For each set of markers, a mask of the columns of numbers that have it."""
        masks: dict[Markers, NDArray[np.bool_]] = {}
        for column, markers in self.missing_values.items():
            if column not in self.levels and not isinstance(markers[0], str):
                if markers not in masks:
                    masks[markers] = np.zeros(self.n_features, bool)
                masks[markers][column] = True
        return masks

    def _key(self, column: int) -> str | int:
        return self.names[column] if self.names else column

    def _changed_array(self, table: ArrayTable, unseen: Unseen | None) -> Matrix:
        """In an array of numbers, only the levels and the markers may need to change."""
        renumbered = {}
        for column in self.levels:
            found, reader = table.levels(column), self.reader(column)
            if not reader.keeps(found):
                renumbered[column] = reader.level_numbers(found, unseen)
            elif unseen:
                unseen.add(column, int(np.count_nonzero(found.codes >= 0)), 0, None)
        if not (renumbered or self._marked_columns):
            return table.array
        dtype, masks = value_dtype(table.array.dtype), self._marked_columns
        markers = [(marked_numbers(own, dtype), mask) for own, mask in masks.items()]
        return copy_changed(table.array, Changes(markers, renumbered))
