"""The order of a categorical feature's levels, for both backends.

A backend sums small scores of a tree's own rows by level. Each level's effect is then drawn from
its posterior: for a tree around pure noise, and for a node around its tree's order.
docs/algorithm-options.md says why.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Floats, Ints, divide_up, starts_of
from gpu_rf.core.rules import SET_LEVELS, GrowthRules
from gpu_rf.core.streams import Keys, stream, tree_keys
from gpu_rf.core.summary import BinnedFeatures
from gpu_rf.forest import NO_RANK, Forest
from gpu_rf.kernels import constant

_of_kernels = partial(constant, "growing/level_keys.cuh")

CATEGORY_STREAM = 3  # of a tree's key
TOP_SCORE = 255
RANK_BITS = _of_kernels("RANK_BITS")
# How many standard errors the levels must differ by before the targets count.
TREE_EVIDENCE, NODE_EVIDENCE = 2, _of_kernels("NODE_EVIDENCE")
# A node's k levels explain at least this over k squared: so few can't overfit much.
FEW_LEVELS_SHARE = _of_kernels("FEW_LEVELS_SHARE")
TERM_FRACTION_BITS = _of_kernels("TERM_FRACTION_BITS")
KEY_FRACTION_BITS, MOST_KEY_STEPS = _of_kernels("KEY_FRACTION_BITS"), _of_kernels("MOST_KEY_STEPS")


class LevelRanker:
    """Orders the levels of each categorical feature, for each tree.

    A tree's *table* has a cell for each code of each such feature, from `starts[i]` on. In tree
    `t`, a row scores `class_scores[t, row_values[output[t], row]]`, or for regression its value.
    """

    def __init__(
        self,
        codes: BinnedFeatures,
        n_features: int,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self._rules = rules
        self.features = np.array([feature for feature, _ in rules.categorical], np.uint32)
        self._levels = [codes.representatives(int(f)).astype(np.intp) for f in self.features]
        self.starts = np.cumsum([0, *map(len, self._levels)])
        # Per feature: the bytes of a split's set, or 0 if its splits have thresholds.
        self.set_bytes = np.zeros(n_features, np.uint8)
        for feature, n_levels in rules.categorical:
            self.set_bytes[feature] = divide_up(n_levels, 8) * (n_levels in SET_LEVELS)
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
        for feature, start, end in zip(self.features, self.starts, self.starts[1:], strict=False):
            if start < end:
                noise = _bell(stream(stream(keys, feature + 1), np.arange(end - start)))
                own = sums[:, start:end].reshape(-1, 3).T.astype(np.int64)
                sizes = np.full(len(trees), end - start)
                effects = _drawn_effects(own, sizes, noise.ravel(), TREE_EVIDENCE, 0)
                ranks[:, start:end] = _places(effects.reshape(noise.shape))
        return ranks

    def with_levels(
        self, forest: Forest, ranks: NDArray[np.uint16], sets: NDArray[np.uint8]
    ) -> Forest:
        """Add to grown trees their `ranks`, and `sets`: (splits, at least the bytes of any set)."""
        tables = []
        for (feature, n_levels), levels, start in zip(
            self._rules.categorical, self._levels, self.starts, strict=False
        ):
            own = ranks[:, start : start + len(levels)]
            tables.append(np.full((len(ranks), n_levels), NO_RANK, np.uint16))
            # A threshold lies between the values of two codes, and those are level numbers.
            tables[-1][:, levels] = own if self.set_bytes[feature] else levels[own]
        n_bytes = self.set_bytes[forest.feature]
        return replace(
            forest,
            threshold=np.where(n_bytes, np.nan, forest.threshold),
            categorical=self._rules.categorical,
            level_rank=np.hstack(tables).ravel(),
            rank_sets=sets[np.arange(sets.shape[1]) < n_bytes[:, None]],
        )

    def _keys(self, trees: range) -> Keys:
        return stream(tree_keys(self._rules.seed, trees), CATEGORY_STREAM)[:, None]


def level_keys(sums: Ints, sizes: Ints, rank: Ints, n_ranks: Ints) -> Ints:
    """A key for each level of some nodes, in the node's order. The twin of level_keys.cuh.

    The nodes' levels lie end to end, `sizes` of each. `sums` is (3, levels), `rank` is each level's
    among its tree's `n_ranks`, and a key ends in it.
    """
    # Evenly spread, with about the spread of a standard normal number.
    prior = (2 * rank + 1 - n_ranks) * (1.75 / n_ranks)
    effects = _drawn_effects(sums, sizes, prior, NODE_EVIDENCE, FEW_LEVELS_SHARE)
    steps = np.clip(np.rint(effects * 2**KEY_FRACTION_BITS), -MOST_KEY_STEPS, MOST_KEY_STEPS)
    return (steps.astype(np.int64) + MOST_KEY_STEPS) << RANK_BITS | rank


def _drawn_effects(
    sums: Ints, sizes: Ints, prior: Floats, evidence: int, few_levels_share: int
) -> Floats:
    """A draw from the posterior of each level's effect, in units of the effects' spread.

    Every sum over levels is of integers, so that their order can't matter.
    """
    rows, scores, _ = sums
    starts = starts_of(sizes)
    n_rows, total, squares = np.add.reduceat(sums, starts, axis=1).astype(np.float64)
    n_levels = np.maximum(np.add.reduceat(np.sign(rows), starts), 1).astype(np.float64)
    n_rows = np.maximum(n_rows, 1)
    mean = total / n_rows
    variance = np.maximum((squares - total * mean) / n_rows, 2.0**-40)
    excess = scores - rows * mean.repeat(sizes)

    # An analysis of variance gives the share that lies between levels, less its standard errors.
    terms = np.rint(excess * excess / np.maximum(rows, 1) * 2**TERM_FRACTION_BITS)
    between = np.add.reduceat(terms.astype(np.int64), starts) * 2.0**-TERM_FRACTION_BITS
    by_chance, spare_rows = n_levels - 1, n_rows - n_levels
    error = np.sqrt(2 * by_chance * spare_rows / n_rows)
    surplus = between / variance * (n_rows - 1) / n_rows - by_chance - evidence * error
    share = np.maximum(
        surplus / np.maximum(spare_rows, 1), few_levels_share / (n_levels * n_levels)
    )
    share = np.minimum(share, 1 - 2.0**-10)

    scale, share = np.sqrt(share / variance).repeat(sizes), share.repeat(sizes)
    level_variance = rows * share + (1 - share)
    return np.asarray(
        (scale * excess + np.sqrt((1 - share) * level_variance) * prior) / level_variance
    )


def _quantile_scores(
    y: NDArray[np.float64], weights: NDArray[np.float64] | None
) -> NDArray[np.uint16]:
    """Score each target by its middle rank among its equals, which no outlier can distort."""
    values, inverse = np.unique(y, return_inverse=True)
    counts = np.bincount(inverse if weights is None else inverse[weights > 0], None, len(values))
    twice_middle = 2 * np.cumsum(counts) - counts
    scores = np.minimum(twice_middle * (TOP_SCORE + 1) // (2 * counts.sum()), TOP_SCORE)
    return scores.astype(np.uint16)[inverse]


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
