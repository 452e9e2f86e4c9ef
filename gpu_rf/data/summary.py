"""Learn a `Schema` from chunks of a table. Summaries merge exactly, in any order."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.values import value_dtype
from gpu_rf.data.columns import Kind, Level, Numbers, Order
from gpu_rf.data.markers import present_levels
from gpu_rf.data.orders import common_order
from gpu_rf.data.schema import Schema
from gpu_rf.data.spelling import Spelling
from gpu_rf.data.tables import ArrayTable, Table, arrow_numbers
from gpu_rf.limits import MAX_LEVELS

# A column with more levels than this keeps none that under two rows have. Those are ids, names and
# addresses: they teach a tree nothing, and do not belong in a model file.
MANY_LEVELS = 64

Counts = dict[int, Counter[Level]]  # by column: the rows of each value


@dataclass(frozen=True)
class Reading:
    """The estimator's parameters that say how to read X."""

    categorical_features: Any = None
    missing_values: Any = None
    spelling: Spelling = field(default_factory=Spelling)

    @classmethod
    def checked(cls, parameters: Mapping[str, Any]) -> Self:
        declared, markers = parameters["categorical_features"], parameters["missing_values"]
        return cls(declared, markers, Spelling.checked(parameters))

    @property
    def expects_text(self) -> bool:
        """Whether an array may hold text. Otherwise that is a mistake, as in scikit-learn."""
        is_given = self.categorical_features is not None or self.missing_values is not None
        return is_given or self.spelling != Spelling()

    def outline(self, n_features: int, names: tuple[str, ...] | None) -> Schema:
        """The schema of these columns, if they are all numbers."""
        outline = Schema(n_features, names, spelling=self.spelling)
        return replace(outline, missing_values=outline.markers(self.missing_values))


@dataclass(frozen=True)
class TableSummary:
    outline: Schema  # with no levels yet, and with the kinds of the cells that are not in `texts`
    counts: Counts  # of the categorical columns
    texts: Counts = field(default_factory=dict)  # What text holds depends on all chunks.
    # By categorical column: each order that a chunk declares, and None if one has levels in none.
    orders: dict[int, set[Order | None]] = field(default_factory=dict)

    def only(self, columns: Collection[int]) -> "TableSummary":
        """Without the values of the other columns."""
        counts, texts = ({c: by[c] for c in by if c in columns} for by in (self.counts, self.texts))
        return replace(self, counts=counts, texts=texts)

    def finish(self, max_levels: int = MAX_LEVELS) -> Schema:
        outline = self.outline
        kinds, formats, dtype = dict(outline.kinds), dict(outline.date_formats), outline.dtype
        levels, rare, ordered = {}, {}, []
        for column in sorted(self.counts.keys() | self.texts.keys()):
            counts = self.counts.get(column) or self.texts.get(column, Counter())
            if self.counts.get(column) and column in self.texts:
                counts = counts + self.texts[column]
            present = self._present(column, counts)
            if (typed := outline.kind(column)) != "category":
                numbers, date_format = outline.text_reader(column).infer(present, typed)
                if numbers:
                    kinds[column] = _common_kind(outline, column, typed, numbers.kind)
                    dtype = "float64" if numbers.needs_float64() else dtype
                    formats |= {column: date_format} if date_format else {}
                    continue
            order = self._order(column) if present else []
            kept = _kept_levels(dict.fromkeys(order, 0) | present, max_levels)
            kinds[column] = "category" if kept else "empty"
            if kept:
                levels[column] = tuple(filter(set(kept).__contains__, order) if order else kept)
                ordered += [column] if order else []
                if (n_kept := sum(present.get(level, 0) for level in kept)) < sum(present.values()):
                    rare[column] = 1 - n_kept / sum(present.values())
        return replace(
            outline,
            kinds={column: kind for column, kind in sorted(kinds.items()) if kind != "number"},
            levels=levels,
            dtype=dtype,
            date_formats=dict(sorted(formats.items())),
            rare_levels=rare,
            ordered=tuple(ordered),
        )

    def _order(self, column: int) -> list[Level]:
        """The declared levels that are not missing. Empty if a chunk has values in no order."""
        orders, outline = self.orders.get(column, set()), self.outline
        if not orders or None in orders or self._present(column, self.texts.get(column, {})):
            return []
        tidy = [list(self._present(column, dict.fromkeys(order or (), 0))) for order in orders]
        return common_order(tidy, outline.describe(column))

    def _present(self, column: int, counts: Mapping[Level, int]) -> dict[Any, int]:
        outline = self.outline
        return present_levels(counts, outline.missing_values.get(column, ()), outline.spelling)


def summarise(
    table: Table,
    reading: Reading | None = None,
    counted: NDArray[np.bool_] | None = None,
    is_whole: bool = False,
) -> TableSummary:
    """Only the rows that are `counted`, or else all, add to the levels.

    If the table `is_whole`, and no chunk of one, text that is all numbers need not be counted.
    """
    reading = reading or Reading()
    outline = reading.outline(table.shape[1], table.names)
    declared = declared_columns(reading.categorical_features, outline)
    kinds: dict[int, Kind] = {}
    counts: Counts = {}
    texts: Counts = {}
    formats: dict[int, str] = {}
    columns: Iterable[int] = range(outline.n_features)
    is_wide = False
    if isinstance(table, ArrayTable) and table.is_numeric:
        is_wide = value_dtype(table.array.dtype) == np.float64
        # A chunk of a frame may have nothing but NaN where other chunks have text.
        perhaps_empty = np.flatnonzero(np.isnan(table.array[0])).tolist() if table.names else []
        columns = declared.union(perhaps_empty)
    for column in columns:
        if column in declared or table.is_categorical(column):
            counts[column] = table.levels(column).counts(counted)
            kinds[column] = "category" if counts[column] else "empty"
            continue
        numbers = _parsed(table, column, outline, formats) if is_whole and counted is None else None
        if not (numbers := numbers or table.numbers(column)):
            text, others = table.levels(column).split()
            if numbers := others.as_numbers():
                texts[column] = text.counts(counted)
            else:  # Other objects are levels.
                counts[column] = table.levels(column).counts(counted)
                _refuse_mixed(counts[column], outline.describe(column))
                kinds[column] = "category"
                continue
        is_wide = is_wide or numbers.needs_float64()
        if numbers.kind != "number":
            kinds[column] = numbers.kind
    dtype = "float64" if is_wide else "float32"
    outline = replace(outline, kinds=kinds, dtype=dtype, date_formats=formats)
    orders: dict[int, set[Order | None]] = {
        column: {*(table.orders(column) or ([None] if counts[column] else []))} for column in counts
    }
    return TableSummary(outline, counts, texts, orders)


def merge(summaries: Iterable[TableSummary]) -> TableSummary:
    """The summary of all these rows. Every chunk needs the same columns, in the same order."""
    outline: Schema | None = None
    counts: Counts = {}
    texts: Counts = {}
    orders: dict[int, set[Order | None]] = {}
    for summary in summaries:
        outline = summary.outline if outline is None else _common(outline, summary.outline)
        for total, more in (counts, summary.counts), (texts, summary.texts):
            for column in more:
                total.setdefault(column, Counter()).update(more[column])
        for column, declared in summary.orders.items():
            orders.setdefault(column, set()).update(declared)
    if outline is None:
        raise ValueError("X has no rows.")
    return TableSummary(outline, counts, texts, orders)


def _parsed(table: Table, column: int, outline: Schema, formats: dict[int, str]) -> Numbers | None:
    """A column of Arrow text, if Arrow can parse it. Its date format goes into `formats`."""
    if (text := table.arrow_text(column)) is None:
        return None
    from gpu_rf.data import arrow_text  # It needs pyarrow.

    found = arrow_text.inferred(text, outline.spelling, outline.missing_values.get(column, ()))
    if found and found[1]:
        formats[column] = found[1]
    return found and arrow_numbers(found[0])


def _common(one: Schema, other: Schema) -> Schema:
    if (one.n_features, one.names) != (other.n_features, other.names):
        raise ValueError(
            f"The chunks of X differ in their columns: {one.names or one.n_features} and "
            f"{other.names or other.n_features}."
        )
    kinds = {}
    for column in one.kinds.keys() | other.kinds.keys():
        if (kind := _common_kind(one, column, one.kind(column), other.kind(column))) != "number":
            kinds[column] = kind
    return replace(one, kinds=kinds, dtype=max(one.dtype, other.dtype))


def _common_kind(outline: Schema, column: int, one: Kind, other: Kind) -> Kind:
    if len({one, other} - {"empty"}) > 1:
        raise ValueError(
            f"X's {outline.describe(column)} is of the kind {one!r} in some rows, and {other!r} in "
            "others."
        )
    return other if one == "empty" else one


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


def _refuse_mixed(counts: Counter[Level], column: str) -> None:
    """One dirty cell must not turn a column of numbers into a category."""
    if len(types := set(map(type, counts))) > 1 and str in types:
        text = max((level for level in counts if isinstance(level, str)), key=counts.__getitem__)
        raise ValueError(
            f"X's {column} holds both numbers and text, such as {text!r}. Replace the text, or "
            "name the column in categorical_features."
        )


def _kept_levels(counts: Mapping[Level, int], max_levels: int) -> list[Level]:
    if len(counts) > MANY_LEVELS:
        counts = {level: n_rows for level, n_rows in counts.items() if n_rows > 1}
    return _first_in_order(_most_frequent(counts, max_levels), max_levels)


def _most_frequent(counts: Mapping[Level, int], n_kept: int) -> Collection[Level]:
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
