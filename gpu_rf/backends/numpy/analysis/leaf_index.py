"""The index from leaves to their members. The twin of kernels/analysis/leaf_index.cu."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.backends.interface import Predictor
from gpu_rf.backends.numpy.analysis.neighbours import find_nearest
from gpu_rf.backends.numpy.analysis.quantiles import OwnTargets, Ranking, find_quantiles
from gpu_rf.backends.numpy.threads import for_each
from gpu_rf.core.arrays import divide_up, slices
from gpu_rf.core.leaf_index import LeafRows, row_chunks
from gpu_rf.core.sampler import Sampler

# The pairs of a row and a tree that walk at once, and that a thread then looks up at once.
WALKED_PAIRS = 2**22
PAIRS_AT_ONCE = 2**19


def find_leaves(predictor: Predictor, X: NDArray[Any], out: NDArray[Any]) -> None:
    for rows, chunk in row_chunks(X, max(1, WALKED_PAIRS // out.shape[1])):
        out[rows] = predictor.apply(chunk)


class NumpyLeafIndex:
    """Lists each leaf's members. Threads take trees to build it, and blocks of rows to look up."""

    def __init__(self, source: LeafRows, n_threads: int) -> None:
        self._source, self._n_threads = source, n_threads
        (n_outputs, n_members), n_trees = source.rows.shape, source.n_trees
        bounds = source.node_bounds()
        self._roots = bounds[:-1]
        self._starts = np.full(bounds[-1] + 1, n_trees * n_members)
        self._members = np.empty((n_outputs, n_trees, n_members), np.int32)
        self._running = None
        if source.weights is not None:
            self._running = np.zeros((n_outputs, n_trees, n_members + 1), np.uint32)
        for_each(self._index_tree, range(n_trees), n_threads)

    def quantiles(
        self, predictor: Predictor, X: NDArray[Any], quantiles: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        def find(leaves: NDArray[Any], out: NDArray[np.float64], _: slice) -> None:
            nodes, inverse = self._distinct_nodes(leaves)
            for output, ranking in enumerate(self._rankings):
                out[:, output] = find_quantiles(ranking, nodes, quantiles)[inverse]

        found = np.empty((len(X), len(self._members), len(quantiles)))
        for rows, chunk in row_chunks(X, max(1, WALKED_PAIRS // len(self._roots))):
            self._fill(found[rows], predictor.apply(chunk), find)
        return found

    def left_out_quantiles(
        self, sampler: Sampler, quantiles: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        source, (n_rows, n_trees) = self._source, self._source.leaves.shape
        trees = range(n_trees)
        left_out = ~np.stack([sampler.mark_bags(trees[at : at + 8], np.uint8) for at in trees[::8]])
        ranks = source.members_of_rows()
        weights = np.ones(n_rows, np.uint32) if source.weights is None else source.weights
        if source.homes is not None:  # No tree that left a row out lists it.
            weights = np.zeros_like(weights)

        def find(leaves: NDArray[Any], out: NDArray[np.float64], rows: slice) -> None:
            is_out = np.unpackbits(left_out[:, rows].T, 1, n_trees, "little").view(bool)
            for output, ranking in enumerate(self._rankings):
                own = OwnTargets(is_out, ranks[output, rows], weights[rows])
                out[:, output] = find_quantiles(ranking, leaves + self._roots, quantiles, own)

        return self._fill(np.empty((n_rows, len(ranks), len(quantiles))), source.leaves, find)

    def nearest(self, leaves: NDArray[Any], n_nearest: int) -> NDArray[np.uint64]:
        incidence, member_bits = self._incidence, self._source.member_bits

        def find(leaves: NDArray[Any], out: NDArray[np.uint64], _: slice) -> None:
            nodes, inverse = self._distinct_nodes(leaves)
            out[:] = find_nearest(incidence, nodes, n_nearest, member_bits)[inverse]

        return self._fill(np.empty((len(leaves), n_nearest), np.uint64), leaves, find)

    @cached_property
    def _rankings(self) -> list[Ranking]:
        source, running = self._source, self._running
        assert source.values is not None
        return [
            Ranking(
                self._starts,
                self._members[output].ravel(),
                None if running is None else running[output].ravel(),
                values,
                source.tree_share,
            )
            for output, values in enumerate(source.values)
        ]

    @cached_property
    def _incidence(self) -> sparse.csr_array:
        """A sparse (nodes, members) matrix of ones, in a dtype that can count the trees."""
        members, n_members = self._members[0].ravel(), self._source.n_members
        ones = np.ones(len(members), np.min_scalar_type(len(self._roots)))
        starts = self._starts.astype(np.int32 if len(members) < 2**31 else np.int64)
        return sparse.csr_array((ones, members, starts), shape=(len(starts) - 1, n_members))

    def _index_tree(self, tree: int) -> None:
        source, n_nodes = self._source, self._source.tree_size[tree]
        leaves = np.ascontiguousarray(source.listed_at[:, tree])
        for output, rows in enumerate(source.rows):
            nodes = leaves.take(rows)
            if nodes.itemsize <= 2:  # NumPy sorts these by radix.
                members = np.argsort(nodes, kind="stable")
            else:
                members = np.sort(nodes.astype(np.int64) << 32 | np.arange(len(nodes))) & 2**32 - 1
            self._members[output, tree] = members
            if self._running is not None and source.weights is not None:
                np.cumsum(source.weights[rows[members]], out=self._running[output, tree, 1:])
        sizes, root = np.bincount(nodes, minlength=n_nodes), self._roots[tree]
        self._starts[root : root + n_nodes] = np.cumsum(sizes) - sizes + tree * len(nodes)

    def _distinct_nodes(self, leaves: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        """The distinct rows of `leaves` as nodes, and each row's. Shallow trees give few."""
        narrow = np.ascontiguousarray(leaves, self._source.leaves.dtype)
        whole_rows = narrow.view(f"V{narrow[0].nbytes}").ravel()
        _, first, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
        return narrow[first] + self._roots, inverse

    def _fill(
        self, out: NDArray[Any], leaves: NDArray[Any], find: Callable[[Any, Any, slice], None]
    ) -> NDArray[Any]:
        n_threads = self._n_threads
        step = max(1, min(PAIRS_AT_ONCE // len(self._roots), divide_up(len(out), n_threads)))
        blocks = slices(len(out), step)
        for_each(lambda rows: find(leaves[rows], out[rows], rows), blocks, n_threads)
        return out
