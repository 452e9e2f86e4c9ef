"""TreeSHAP a depth at a time, the twin of kernels/analysis/shapley.cu. See docs/shap.md.

Each point of the integral takes one pass down the trees and one up, over (splits, rows) arrays.
On the way down, all channels share a split's chances. On the way up, a split has a pair for each
channel that any leaf below it has a value in.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.backends.numpy.predicting.traversal import BlockReader, pack_nodes, route
from gpu_rf.core.arrays import Floats, divide_up, slices
from gpu_rf.core.shapley import CUT_OFF, POINTS, ShapColumns, ShapPlan
from gpu_rf.core.values import value_dtype

# Trees go together until their leaves hold about this many values, or more if rows are few.
BATCH_VALUES = 2**11
# A block of rows has about this many cells at a depth, which then stays in cache. NumPy's loops
# want this many rows, though, and get them up to so many cells in the whole batch.
LAYER_CELLS = 2**15
LOOP_ROWS = 64
BATCH_CELLS = 2**20
# The entries of X, and of the result, that are read or finished at once.
CHUNK_ENTRIES = 2**21


class _Layer(NamedTuple):
    """The splits at one depth of a batch."""

    splits: slice  # in the batch's order
    links: NDArray[np.int64]  # per split: its place among the left, then the right, sides above
    pairs: slice
    pair_splits: NDArray[np.int64] | slice  # places in the layer
    # The two children of each pair, as places in: a zero, `leaf_values`, the layer below's pairs.
    pair_children: NDArray[np.int64]
    leaf_values: Floats  # with that zero


class NumpyExplainer:
    """Threads take a batch of trees and some rows each, and add to integer totals."""

    def __init__(self, plan: ShapPlan, n_threads: int) -> None:
        self._plan, self._n_threads, forest = plan, n_threads, plan.forest
        self._nodes, self._split_nodes = pack_nodes(forest), np.flatnonzero(forest.is_split)
        n_splits = forest.tree_size // 2
        self._roots = (np.cumsum(n_splits) - n_splits)[n_splits > 0]

    def shap_values(self, X: NDArray[Any], out: Floats | None = None) -> Floats:
        plan, (n_rows, n_features) = self._plan, X.shape
        out = np.empty((n_rows, n_features, len(plan.columns.unit))) if out is None else out
        step = max(CHUNK_ENTRIES // (n_features * out.shape[2]), LOOP_ROWS)
        with ThreadPoolExecutor(self._n_threads) as pool:
            for rows in slices(n_rows, step):
                write_values(self._totals(X[rows], pool), plan.columns, out[rows])
        return out

    def _totals(self, block: NDArray[Any], pool: ThreadPoolExecutor) -> NDArray[np.int64]:
        """The integer totals over all trees, (features, channels, rows)."""
        (n_rows, n_features), plan, lock = block.shape, self._plan, threading.Lock()
        has_missing = BlockReader(block).has_missing
        by_feature = np.ascontiguousarray(block.T, value_dtype(block.dtype))
        totals = np.zeros((n_features * plan.n_channels, n_rows), np.int64)

        def explain(task: tuple[NDArray[np.int64], slice]) -> None:
            batch, own = _Batch(plan, task[0]), task[1]
            nodes, features = self._split_nodes[batch.order], plan.forest.feature[batch.order]
            for start in range(own.start, own.stop, batch.block_rows):
                rows = slice(start, min(start + batch.block_rows, own.stop))
                goes_right = route(self._nodes, nodes, by_feature[features, rows], has_missing)
                sums = batch.explain_trees(goes_right)
                with lock:
                    totals[batch.cells, rows] += sums

        values_before = plan.leaves.indptr[plan.splits.bounds[self._roots, 0]]
        batch_of = values_before // (BATCH_VALUES * max(LOOP_ROWS // n_rows, 1))
        batches = np.split(self._roots, np.flatnonzero(np.diff(batch_of, prepend=-1)))[1:]
        n_parts = min(divide_up(self._n_threads, max(len(batches), 1)), n_rows)
        parts = [slice(*ends) for ends in pairwise(np.arange(n_parts + 1) * n_rows // n_parts)]
        list(pool.map(explain, [(roots, part) for roots in batches for part in parts]))
        return totals.reshape(n_features, plan.n_channels, n_rows)


class _Batch:
    """Some trees' splits in order of depth, and their pairs."""

    def __init__(self, plan: ShapPlan, roots: NDArray[np.int64]) -> None:
        self._plan, splits, n_channels = plan, plan.splits, plan.n_channels
        by_depth, links = [roots], [np.arange(len(roots))]
        while len(link := np.flatnonzero((below := splits.children[by_depth[-1]].T.ravel()) >= 0)):
            by_depth.append(below[link])
            links.append(link)
        self.order = order = np.concatenate(by_depth)
        place = np.empty(len(order), np.int64)
        place[order - roots[0]] = np.arange(len(order))
        earlier = splits.earlier[order]
        # One more row of ways, all left, stands for no earlier split.
        earlier_split = np.where(earlier < 0, -1, (earlier >> 1) - roots[0])
        self._earlier = np.append(place, len(order))[earlier_split]
        self._earlier_side = (np.maximum(earlier, 0) & 1).astype(np.uint8)[:, None]
        self._right_share = splits.right_share[order, None]
        self._inverse_cover = splits.inverse_cover[order, None]

        self._layers: list[_Layer] = []
        pair_splits, pair_cells, n_pairs, end = [], [], 0, len(order)
        lower_links = lower_channels = np.empty(0, np.int64)
        for at, link in zip(reversed(by_depth), reversed(links), strict=True):
            leaf_links = np.flatnonzero(splits.children[at].T < 0)
            values, channels, counts = _rows_of(plan.leaves, splits.bounds[at].T.flat[leaf_links])
            side, split = np.divmod(np.append(leaf_links.repeat(counts), lower_links), len(at))
            keys = split * n_channels + np.append(channels, lower_channels)
            keys, pair = np.unique(keys, return_inverse=True)
            children = np.zeros((2, len(keys)), np.int64)
            children[side, pair] = np.arange(1, len(pair) + 1)
            split, lower_channels = np.divmod(keys, n_channels)
            lower_links, first = link[split], end - len(at)
            own = slice(None) if n_channels == 1 and len(split) == len(at) else split
            pairs, values = slice(n_pairs, n_pairs := n_pairs + len(keys)), np.append(0.0, values)
            self._layers.append(_Layer(slice(first, end), link, pairs, own, children, values))
            pair_splits.append(first + split)
            features = plan.forest.feature[at[split]]
            pair_cells.append(features * np.int64(n_channels) + lower_channels)
            end = first
        self._layers.reverse()
        self._pair_splits = np.concatenate(pair_splits)
        self.cells, cell = np.unique(np.concatenate(pair_cells), return_inverse=True)
        ones = np.ones(n_pairs, np.int64), cell, np.arange(n_pairs + 1)
        self._sum_cells = sparse.csc_array(ones, shape=(len(self.cells), n_pairs))
        size = max(n_pairs, len(order))
        wanted = max(LAYER_CELLS * len(by_depth) // size, LOOP_ROWS)
        self.block_rows = max(min(wanted, BATCH_CELLS // size), 1)

    def explain_trees(self, goes_right: NDArray[np.bool_]) -> NDArray[np.int64]:
        """(cells, rows) totals, from the way that each split would send each row."""
        ways = self._ways(goes_right)
        sure = np.where(ways == CUT_OFF, self._right_share, ways)
        pull = self._right_share - sure
        factor = (pull * -self._inverse_cover).take(self._pair_splits, 0)
        totals = np.zeros((len(self.cells), ways.shape[1]), np.int64)
        points = list(zip(self._plan.odds, self._plan.point_weights, strict=True))
        for first in range(0, len(points), POINTS):
            terms = np.zeros(factor.shape)
            for odds, weight in points[first : first + POINTS]:
                unknown = 1 / (1 + odds * self._inverse_cover)
                self._ascend(self._descend(sure, pull, unknown, weight * unknown * unknown), terms)
            terms *= factor
            totals += self._sum_cells @ np.rint(terms, terms).astype(np.int64)
        return totals

    def _ways(self, goes_right: NDArray[np.bool_]) -> NDArray[np.uint8]:
        ways = np.zeros((len(goes_right) + 1, goes_right.shape[1]), np.uint8)
        for at, *_ in self._layers:
            is_reached = ways.take(self._earlier[at], 0) == self._earlier_side[at]
            ways[at] = goes_right[at] & is_reached
            ways[at] += ~is_reached * np.uint8(CUT_OFF)
        return ways[:-1]

    def _descend(
        self, sure: Floats, pull: Floats, unknown: Floats, weights: Floats
    ) -> list[tuple[Floats, Floats]]:
        """Per depth: the chance of going right, and the weighted chance of getting there."""
        steps, n_rows = [], sure.shape[1]
        sides = np.ones((len(self._layers[0].links), n_rows))
        for at, links, *_ in self._layers:
            reach = sides.take(links, 0, mode="wrap")
            right = pull[at] * unknown[at]
            right += sure[at]
            sides = np.empty((2 * len(links), n_rows))
            np.subtract(reach, np.multiply(reach, right, sides[len(links) :]), sides[: len(links)])
            reach *= weights[at]
            steps.append((right, reach))
        return steps

    def _ascend(self, steps: list[tuple[Floats, Floats]], terms: Floats) -> None:
        """Carry expected values up from the leaves, and add each pair's share to `terms`."""
        below = self._layers[-1].leaf_values[:, None]
        for depth, layer in reversed(list(enumerate(self._layers))):
            right, reach = steps.pop()
            if not isinstance(own := layer.pair_splits, slice):
                right, reach = right.take(own, 0, mode="wrap"), reach.take(own, 0, mode="wrap")
            left, rise = (below.take(child, 0, mode="wrap") for child in layer.pair_children)
            rise -= left
            reach *= rise
            terms[layer.pairs] += reach
            if depth:
                leaves = self._layers[depth - 1].leaf_values
                below = np.empty((len(leaves) + len(right), terms.shape[1]))
                below[: len(leaves)] = leaves[:, None]
                right *= rise
                np.add(left, right, below[len(leaves) :])


def write_values(totals: NDArray[np.int64], columns: ShapColumns, out: Floats) -> None:
    """Turn (features, channels, rows) totals into (rows, features, columns) values."""
    by_row = totals.transpose(2, 0, 1)
    if columns.class_starts is None:
        np.divide(by_row.take(columns.channel, 2), columns.divisor, out)
        out *= columns.unit
        out += 0.0  # An unused feature has 0, not -0.
        return
    for start, end in pairwise(columns.class_starts):
        own = slice(start, end)
        all_classes = totals[:, own].sum(axis=1).T
        all_votes = columns.divisor[start] + all_classes.sum(axis=1)
        moved = by_row[..., own] - columns.base_values[own] * all_classes[..., None]
        np.divide(moved, all_votes[:, None, None], out[..., own])


def _rows_of(matrix: sparse.csr_array, rows: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
    """The values and columns of these rows, and how many each has. SciPy's indexing is slower."""
    ends = matrix.indptr[rows + 1]
    counts = ends - matrix.indptr[rows]
    entries = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
    return matrix.data[entries], matrix.indices[entries], counts
