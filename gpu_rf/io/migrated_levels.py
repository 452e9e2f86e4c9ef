"""Carry the trees of a format 1 checkpoint over to the levels that a fit finds today.

Such a checkpoint does not store its levels. They were every value of the column, in order, with
words such as `NA` and the values that only one row has. Codes such as `007` were numbers.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.data.columns import Level, level_order
from gpu_rf.data.markers import are_marked
from gpu_rf.data.schema import Schema
from gpu_rf.data.spelling import tidied
from gpu_rf.data.summary import TableSummary
from gpu_rf.forest import Forest
from gpu_rf.io.errors import require


def check_still_categories(trees: Forest, schema: Schema) -> None:
    """Refuse to go on if a column that the trees split by levels is now read as quantities."""
    for column, _ in trees.categorical:
        if schema.kind(column) not in ("category", "empty"):
            name = schema.names[column] if schema.names else column
            raise ValueError(
                f"The checkpoint's trees read {schema.describe(column)} as categories. To keep "
                f"them, pass --categorical {name!r}. Or give another folder."
            )


def on_present_levels(trees: Forest, schema: Schema, summary: TableSummary) -> Forest:
    """The trees send each of `schema`'s levels where they did. Other values are now missing."""
    stored, thresholds = trees.ranks(), trees.threshold.copy()
    tables: list[NDArray[Any]] = [np.empty((trees.n_trees, 0), np.uint16)]
    for column, levels in schema.levels.items():
        if column in stored:
            place = {level: at for at, level in enumerate(_every_level(column, summary))}
            require(len(place) == stored[column].shape[1], "its trees are for other levels")
            tables.append(stored[column][:, [place[level] for level in levels]])
            continue
        # Rank the levels by their numbers. A threshold becomes the count of those below it.
        numbers, own = np.array(levels, np.float64), trees.feature == column
        thresholds[own] = np.searchsorted(np.sort(numbers), thresholds[own])
        tables.append(np.tile(numbers.argsort().argsort().astype(np.uint16), (trees.n_trees, 1)))
    ranks = np.hstack(tables).ravel()
    return replace(trees, categorical=schema.categorical, level_rank=ranks, threshold=thresholds)


def _every_level(column: int, summary: TableSummary) -> list[Level]:
    counted = [*summary.counts.get(column, ()), *summary.texts.get(column, ())]
    values = list(set(map(tidied, counted)) - {""})
    outline = summary.outline
    marked = are_marked(values, outline.missing_values.get(column, ()), outline.spelling)
    levels = [value for value, is_marked in zip(values, marked, strict=True) if not is_marked]
    return sorted(levels, key=level_order)
