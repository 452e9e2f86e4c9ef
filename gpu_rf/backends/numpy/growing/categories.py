"""Rank each tree's levels from its bag, and read codes as those ranks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Ints
from gpu_rf.core.categories import LevelRanker
from gpu_rf.core.host_codes import HostCodes

_N_CODES = 2**16


class RowScorer:
    """The scores that the trees of a batch give their rows."""

    def __init__(self, ranker: LevelRanker, trees: range) -> None:
        self._values, self._class_scores = ranker.row_values, ranker.class_scores(trees)
        self._first_value = ranker.outputs(trees).astype(np.int64) * self._values.shape[1]

    def scores(self, tree: NDArray[np.integer[Any]], rows: Ints) -> NDArray[Any]:
        """Of rows in the trees at these places of the batch. The two broadcast."""
        values = self._values.take(self._first_value.take(tree) + rows, mode="wrap")
        if self._class_scores is None:
            return values
        first_class = tree * np.int64(self._class_scores.shape[1])
        return self._class_scores.take(first_class + values, mode="wrap")


@dataclass(frozen=True)
class CodeRanks:
    """What the trees of a batch see in place of each code."""

    by_tree: NDArray[np.uint16]  # see `LevelRanker.ranks`
    # Every code as itself, for numeric features. Then `by_tree`, with cells for missing values.
    table: NDArray[np.uint16]
    first_cell: Ints  # per feature, in the first tree; 0 for a numeric one
    cells_per_tree: int
    scorer: RowScorer

    def starts(self, trees: NDArray[np.integer[Any]], features: NDArray[np.integer[Any]]) -> Ints:
        """Where in `table` these trees' ranks of these features start."""
        first = self.first_cell.take(features)
        return first + (first > 0) * self.cells_per_tree * trees


def rank_levels(
    ranker: LevelRanker, codes: HostCodes, trees: range, rows: Ints, bag_size: Ints
) -> CodeRanks:
    """Rank the levels for each of these trees. `rows` has their bags end to end."""
    tree = np.arange(len(trees)).repeat(bag_size)
    scorer = RowScorer(ranker, trees)
    scores = scorer.scores(tree, rows).astype(np.float64)
    powers = None, scores, np.square(scores)
    sums = np.empty((len(trees), ranker.table_size, len(powers)))
    n_levels = np.diff(ranker.starts)
    for feature, start, n in zip(ranker.features, ranker.starts, n_levels, strict=False):
        cells = tree * (n + 1)
        cells += codes.columns[feature].take(rows, mode="wrap")
        for index, power in enumerate(powers):
            totals = np.bincount(cells, power, len(trees) * (n + 1))
            sums[:, start : start + n, index] = totals.reshape(len(trees), -1)[:, :-1]

    by_tree = ranker.ranks(trees, sums)
    with_missing = np.insert(by_tree, ranker.starts[1:], n_levels, axis=1)
    first_cell = np.zeros(codes.n_features, np.int64)
    first_cell[ranker.features] = _N_CODES + ranker.starts[:-1] + np.arange(len(n_levels))
    table = np.append(np.arange(_N_CODES, dtype=np.uint16), with_missing)
    return CodeRanks(by_tree, table, first_cell, with_missing.shape[1], scorer)
