"""Each tree's order of each categorical feature's levels, for both backends.

A backend sums small scores of the tree's own rows by level. docs/algorithm-options.md says why the
order is then drawn at random around what those sums show.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.streams import Keys, stream, tree_keys
from gpu_rf.core.summary import BinnedFeatures
from gpu_rf.forest import NO_RANK

CATEGORY_STREAM = 3  # of a tree's key
TOP_SCORE = 255
# How many standard errors the levels must differ by before the targets count at all.
EVIDENCE = 2


class LevelRanker:
    """Orders the levels of each categorical feature, for each tree.

    A tree's *table* has a cell for each code of each such feature, from `starts[i]` on. In tree
    `t`, a row scores `class_scores[t, row_values[output[t], row]]`, or for regression its value.
    """

    def __init__(
        self,
        codes: BinnedFeatures,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self._rules = rules
        self.features = np.array([feature for feature, _ in rules.categorical], np.uint32)
        self._levels = [codes.representatives(int(f)).astype(np.intp) for f in self.features]
        self.starts = np.cumsum([0, *map(len, self._levels)])
        outputs = targets.reshape(len(targets), -1).T
        self.row_values: NDArray[np.uint16] = np.stack(
            [_quantile_scores(y, weights) if rules.is_regression else y for y in outputs]
        )

    @property
    def table_size(self) -> int:
        return int(self.starts[-1])

    def outputs(self, trees: range) -> NDArray[np.uint32]:
        """The output that each tree ranks by."""
        return (np.asarray(trees) % self._rules.n_outputs).astype(np.uint32)

    def class_scores(self, trees: range) -> NDArray[np.uint8] | None:
        """Each tree's score for each class: evenly spaced, in a random order of the tree's own."""
        rules = self._rules
        if rules.is_regression:
            return None
        n_classes = np.array(rules.output_classes or [rules.n_classes])[self.outputs(trees), None]
        classes = np.arange(max(rules.output_classes, default=rules.n_classes))
        lots = stream(stream(self._keys(trees), 0), classes)
        lots[classes >= n_classes] = np.iinfo(np.uint64).max
        places = np.minimum(_places(lots), n_classes - 1)
        return (places * TOP_SCORE // np.maximum(n_classes - 1, 1)).astype(np.uint8)

    def ranks(self, trees: range, sums: NDArray[Any]) -> NDArray[np.uint16]:
        """(trees, table): the code that takes each code's place.

        `sums` is (trees, table, 3): the bag's distinct rows with that code, and the sums of their
        scores and of their squared scores.
        """
        ranks, keys = np.empty(sums.shape[:2], np.uint16), self._keys(trees)
        for feature, (start, end) in zip(self.features, pairwise(self.starts), strict=True):
            if start < end:
                noise = _bell(stream(stream(keys, feature + 1), np.arange(end - start)))
                ranks[:, start:end] = _places(_drawn_effects(sums[:, start:end], noise))
        return ranks

    def level_rank(self, ranks: NDArray[np.uint16]) -> NDArray[np.uint16]:
        """Convert `ranks` from codes to level numbers, for `Forest.level_rank`."""
        parts = []
        for (_, n_levels), levels, (start, end) in zip(
            self._rules.categorical, self._levels, pairwise(self.starts), strict=True
        ):
            parts.append(np.full((len(ranks), n_levels), NO_RANK, np.uint16))
            parts[-1][:, levels] = levels[ranks[:, start:end]]
        return np.concatenate(parts, axis=1).ravel()

    def _keys(self, trees: range) -> Keys:
        return stream(tree_keys(self._rules.seed, trees), CATEGORY_STREAM)[:, None]


def _quantile_scores(
    y: NDArray[np.float64], weights: NDArray[np.float64] | None
) -> NDArray[np.uint16]:
    """Score each target by its middle rank among its equals, which no outlier can distort."""
    values, inverse = np.unique(y, return_inverse=True)
    counts = np.bincount(inverse if weights is None else inverse[weights > 0], None, len(values))
    twice_middle = 2 * np.cumsum(counts) - counts
    scores = np.minimum(twice_middle * (TOP_SCORE + 1) // (2 * counts.sum()), TOP_SCORE)
    return scores.astype(np.uint16)[inverse]


def _drawn_effects(sums: NDArray[Any], noise: NDArray[np.float64]) -> NDArray[np.float64]:
    """A draw from the posterior of each level's effect, in units of the effects' spread."""
    rows, scores, squares = np.moveaxis(sums.astype(np.float64), 2, 0)
    n_rows = np.maximum(_total(rows), 1)
    mean = _total(scores) / n_rows
    variance = np.maximum(_total(squares) / n_rows - mean * mean, 1e-9)
    excess = scores - rows * mean
    spread = squares - 2 * mean * scores + rows * mean * mean

    # Pairs of rows in one level covary by the variance of the levels' effects.
    n_others = np.maximum(rows - 1, 0)
    per_row = 1 / np.maximum(rows, 1)
    covariation = _total((excess * excess - spread) * per_row * (n_others > 0))
    chance = variance * np.sqrt(2 * _total(n_others * per_row))
    between = (covariation - EVIDENCE * chance) / np.maximum(_total(n_others), 1)
    between = np.clip(between, 0, variance * (1 - 2.0**-20))

    within = variance - between
    level_variance = rows * between + within
    return np.sqrt(between) * excess / level_variance + np.sqrt(within / level_variance) * noise


def _total(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each row's sum, in strict order, so that every platform rounds alike."""
    return np.cumsum(values, axis=1)[:, -1:]


def _bell(bits: Keys) -> NDArray[np.float64]:
    """A nearly standard normal number from each word: the sum of its four uniform quarters."""
    total = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48)
    return (total / 2.0**16 - 2) * np.sqrt(3)


def _places(values: NDArray[Any]) -> NDArray[np.intp]:
    """Each value's place in the order of its row."""
    order = np.argsort(values, axis=1, kind="stable")
    places = np.empty_like(order)
    np.put_along_axis(places, order, np.arange(values.shape[1]), axis=1)
    return places
