"""Learn a `Schema` from chunks of a table. Summaries merge exactly, in any order."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.values import value_dtype
from gpu_rf.data.columns import Kind, Level
from gpu_rf.data.schema import Schema
from gpu_rf.data.tables import ArrayTable, Table
from gpu_rf.limits import MAX_LEVELS


@dataclass(frozen=True)
class TableSummary:
    outline: Schema  # with no levels yet
    counts: dict[int, Counter[Level]]  # by categorical column: the rows of each level

    def finish(self, max_levels: int = MAX_LEVELS, missing_values: Any = None) -> Schema:
        markers = self.outline.markers(missing_values)
        for column in self.counts.keys() & markers.keys():
            for marker in markers[column]:
                self.counts[column].pop(marker, None)
        levels = {
            column: tuple(_first_in_order(_most_frequent(counts, max_levels), max_levels))
            for column, counts in sorted(self.counts.items())
        }
        return replace(
            self.outline,
            kinds=dict(sorted(self.outline.kinds.items())),
            levels=levels,
            missing_values=markers,
        )


def summarise(
    table: Table, categorical_features: Any = None, counted: NDArray[np.bool_] | None = None
) -> TableSummary:
    """Only the rows that are `counted`, or else all, add to the levels."""
    outline = Schema(table.shape[1], table.names)
    declared = declared_columns(categorical_features, outline)
    kinds: dict[int, Kind] = {}
    counts = {}
    columns: Iterable[int] = range(outline.n_features)
    is_wide = False
    if isinstance(table, ArrayTable) and table.is_numeric:
        is_wide = value_dtype(table.array.dtype) == np.float64
        # A chunk of a frame may have nothing but NaN where other chunks have text.
        perhaps_empty = np.flatnonzero(np.isnan(table.array[0])).tolist() if table.names else []
        columns = declared.union(perhaps_empty)
    for column in columns:
        is_categorical = column in declared or table.is_categorical(column)
        if not is_categorical and (numbers := table.numbers(column)):
            is_wide = is_wide or numbers.needs_float64()
            if numbers.kind != "number":
                kinds[column] = numbers.kind
        elif found := table.levels(column).counts(counted):
            if not is_categorical:
                _refuse_text_among_numbers(found, outline.describe(column))
            kinds[column], counts[column] = "category", found
        else:
            kinds[column] = "empty"
    dtype = "float64" if is_wide else "float32"
    return TableSummary(replace(outline, kinds=kinds, dtype=dtype), counts)


def merge(summaries: Iterable[TableSummary]) -> TableSummary:
    """The summary of all these rows. Every chunk needs the same columns, in the same order."""
    outline: Schema | None = None
    counts: dict[int, Counter[Level]] = {}
    for summary in summaries:
        outline = summary.outline if outline is None else _common(outline, summary.outline)
        for column, more in summary.counts.items():
            counts.setdefault(column, Counter()).update(more)
    if outline is None:
        raise ValueError("X has no rows.")
    return TableSummary(outline, counts)


def _common(one: Schema, other: Schema) -> Schema:
    if (one.n_features, one.names) != (other.n_features, other.names):
        raise ValueError(
            f"The chunks of X differ in their columns: {one.names or one.n_features} and "
            f"{other.names or other.n_features}."
        )
    kinds = {}
    for column in one.kinds.keys() | other.kinds.keys():
        found = {one.kind(column), other.kind(column)} - {"empty"} or {"empty"}
        if len(found) > 1:
            raise ValueError(
                f"X's {one.describe(column)} is of the kind {one.kind(column)!r} in some rows, "
                f"and {other.kind(column)!r} in others."
            )
        if found != {"number"}:
            kinds[column] = found.pop()
    return replace(one, kinds=kinds, dtype=max(one.dtype, other.dtype))


def declared_columns(categorical_features: Any, outline: Schema) -> set[int]:
    """The columns that the parameter names."""
    if categorical_features is None:
        return set()
    if isinstance(categorical_features, str) and categorical_features == "from_dtype":
        return set()
    keys = np.asarray(categorical_features, object)
    if keys.ndim != 1:
        raise ValueError(
            "The 'categorical_features' parameter must be None, or a list of column names, column "
            f"numbers or booleans. Got {categorical_features!r} instead."
        )
    if not any(isinstance(key, bool | np.bool_) for key in keys):
        return set(outline.columns(keys, "categorical_features"))
    if len(keys) != outline.n_features:
        raise ValueError(
            f"categorical_features is a mask of {len(keys):,} columns, and X has "
            f"{outline.n_features:,}."
        )
    return set(np.flatnonzero(keys).tolist())


def _refuse_text_among_numbers(counts: Counter[Level], column: str) -> None:
    """One dirty cell must not turn a column of numbers into a category."""
    if len(types := set(map(type, counts))) > 1 and str in types:
        text = max((level for level in counts if isinstance(level, str)), key=counts.__getitem__)
        raise ValueError(
            f"X's {column} holds both numbers and text, such as {text!r}. Replace the text, or "
            "name the column in categorical_features."
        )


def _most_frequent(counts: Counter[Level], n_kept: int) -> Collection[Level]:
    """Among levels with equally many rows, those that come first in order are kept."""
    if len(counts) <= n_kept:
        return counts
    n_rows = np.fromiter(counts.values(), np.int64)
    least = np.partition(n_rows, -n_kept)[-n_kept]
    kept = list(compress(counts, (n_rows > least).tolist()))
    tied = list(compress(counts, (n_rows == least).tolist()))
    return kept + _first_in_order(tied, n_kept - len(kept))


def _first_in_order(levels: Collection[Level], n_most: int) -> list[Level]:
    """Numbers ascending, then text."""
    numbers = heapq.nsmallest(n_most, [level for level in levels if not isinstance(level, str)])
    texts = [level for level in levels if isinstance(level, str)]
    return [*numbers, *heapq.nsmallest(n_most - len(numbers), texts)]
