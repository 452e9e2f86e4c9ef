"""A checkpoint of format 1 does not store its schema, so it is found again by 0.1.0's rules."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpu_rf.core.sampler import Weights
from gpu_rf.data.columns import Level, level_order
from gpu_rf.data.inputs import summarise_table, training_table
from gpu_rf.data.markers import are_marked
from gpu_rf.data.parquet import ParquetTable
from gpu_rf.data.schema import Schema
from gpu_rf.data.spelling import BOOLEANS, tidied
from gpu_rf.data.summary import Reading
from gpu_rf.data.tables import frame_table
from gpu_rf.forest import Forest
from gpu_rf.limits import MAX_LEVELS


def schema_1(trees: Forest, X: Any, weights: Weights, reading: Reading) -> Schema:
    """The schema that `trees` grew by. X is Arrow's, with their categories as the file has them.

    Every value of those was a level, even `NA` or one that a single row has. Any other column held
    quantities, even codes such as `007`.
    """
    categorical = [column for column, _ in trees.categorical]
    reading = replace(reading, categorical_features=categorical or None)
    summary = summarise_table(training_table(X, "cpu"), reading, weights)
    others = (summary.counts.keys() | summary.texts.keys()).difference(categorical)
    found = summary.only(others).finish()
    codes = {column for column in others if found.kind(column) in ("category", "empty")}

    outline = X.outline() if isinstance(X, ParquetTable) else X
    table, levels, markers = frame_table(outline), {}, dict(found.missing_values)
    for column, kind in enumerate(outline.schema.types):
        words = (str(text).strip().lower() for text in summary.texts.get(column, ()))
        if kind == "bool" or not BOOLEANS.keys().isdisjoint(words):  # 0 and 1 did not mark them.
            markers[column] = tuple(m for m in markers.get(column, ()) if m not in (0, 1))
    for column in categorical:
        counts = summary.counts[column]
        if table and table.is_categorical(column):  # A Parquet file's own levels were trusted.
            markers.pop(column, None)
        else:
            counts = _present(counts, found, column)
        by_rows = sorted(counts, key=lambda level: (-counts[level], level_order(level)))
        levels[column] = tuple(sorted(by_rows[:MAX_LEVELS], key=level_order))
    return replace(
        found,
        kinds={column: kind for column, kind in found.kinds.items() if column not in codes},
        levels=levels,
        dtype=trees.threshold.dtype.name,
        missing_values={column: own for column, own in markers.items() if own},
        rare_levels={},
    )


def _present(counts: Mapping[Level, int], schema: Schema, column: int) -> Counter[Level]:
    """The rows of each tidy value. Only markers and blanks were missing."""
    present: Counter[Level] = Counter()
    values = list(map(tidied, counts))
    marked = are_marked(values, schema.missing_values.get(column, ()), schema.spelling)
    for value, n_rows, is_marked in zip(values, counts.values(), marked, strict=True):
        if value != "" and not is_marked:
            present[value] += n_rows
    return present
