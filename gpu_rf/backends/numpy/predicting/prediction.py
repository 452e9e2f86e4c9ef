"""Predictions from the leaves that rows reach. docs/algorithm.md defines the sums."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.predicting.traversal import BlockReader, pack_nodes, walk
from gpu_rf.backends.numpy.predicting.voting import LeafVotes
from gpu_rf.backends.numpy.threads import for_each
from gpu_rf.core.arrays import divide_up, even_size, slices
from gpu_rf.core.outputs import class_starts, output_axis
from gpu_rf.core.votes import Voting, share_votes
from gpu_rf.forest import Forest

# The pairs of a row and a tree that walk together: few enough to stay in cache, and enough that
# threads seldom wait for the GIL.
WALKERS = 2**16
# A block of rows, and its votes, take at most about this much.
BLOCK_BYTES = 2**23
VOTE_BYTES = 2**23


class NumpyPredictor:
    """Threads take blocks of rows, and walk each down a few trees at a time."""

    def __init__(self, forest: Forest, n_threads: int) -> None:
        self._forest = forest
        self._n_threads = n_threads
        self._roots = forest.roots()
        self._nodes = pack_nodes(forest)
        self._leaf_votes: dict[Voting, LeafVotes] = {}
        self._output_axis, self._class_starts = output_axis(forest), class_starts(forest)
        if not forest.n_classes:
            self._node_mean = np.zeros((forest.n_nodes, *self._output_axis))
            self._node_mean[~forest.is_split] = forest.leaf_mean.reshape(-1, *self._output_axis)

    def apply(self, X: NDArray[Any]) -> NDArray[np.int64]:
        def find_leaves(block: NDArray[Any], out: NDArray[np.int64]) -> None:
            for trees, leaves in self._walk_trees(block):
                np.subtract(leaves.T, self._roots[trees], out[:, trees])

        return self._fill(np.empty((len(X), len(self._roots)), np.int64), X, find_leaves)

    def predict_mean(self, X: NDArray[Any]) -> NDArray[np.float64]:
        def average_leaves(block: NDArray[Any], out: NDArray[np.float64]) -> None:
            total, least, most = empty_sums(out.shape)
            for _, leaves in self._walk_trees(block):
                means = self._node_mean.take(leaves, 0, mode="wrap")
                np.minimum(least, means.min(axis=0), out=least)
                np.maximum(most, means.max(axis=0), out=most)
                for own in means:  # `sum` promises no order.
                    total += own
            out[:] = mean_of(total, least, most, len(self._roots))

        return self._fill(np.empty((len(X), *self._output_axis)), X, average_leaves)

    def predict_proba(self, X: NDArray[Any], voting: Voting) -> NDArray[np.float64]:
        count_votes = self._vote_counter(voting)

        def find_shares(block: NDArray[Any], out: NDArray[np.float64]) -> None:
            share_votes(count_votes(block), self._class_starts, out)

        return self._fill(np.empty((len(X), self._forest.n_classes)), X, find_shares)

    def predict_class(self, X: NDArray[Any], voting: Voting, labels: NDArray[Any]) -> NDArray[Any]:
        count_votes = self._vote_counter(voting)

        def pick_labels(block: NDArray[Any], out: NDArray[Any]) -> None:
            totals, columns = count_votes(block), out.reshape(len(out), -1)
            for output, (start, end) in enumerate(pairwise(self._class_starts)):
                columns[:, output] = labels[start:end][totals[:, start:end].argmax(axis=1)]

        return self._fill(np.empty((len(X), *self._output_axis), labels.dtype), X, pick_labels)

    def predict_trees(self, X: NDArray[Any]) -> NDArray[np.float64]:
        n_classes = self._forest.n_classes
        votes = self._votes("soft") if n_classes else None

        def read_leaves(block: NDArray[Any], out: NDArray[np.float64]) -> None:
            for trees, leaves in self._walk_trees(block):
                if votes is None:
                    out[:, trees] = self._node_mean[leaves.T]
                    continue
                totals = np.zeros((leaves.size, n_classes), np.int64)
                votes.add_votes(totals, leaves.T.reshape(1, -1))
                shares = np.empty(totals.shape)
                share_votes(totals, self._class_starts, shares)
                out[:, trees] = shares.reshape(len(block), -1, n_classes)

        last_axis = (n_classes,) if n_classes else self._output_axis
        return self._fill(np.empty((len(X), len(self._roots), *last_axis)), X, read_leaves)

    def _votes(self, voting: Voting) -> LeafVotes:
        if voting not in self._leaf_votes:
            self._leaf_votes[voting] = LeafVotes(self._forest, voting)
        return self._leaf_votes[voting]

    def _vote_counter(self, voting: Voting) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        votes = self._votes(voting)

        def count_votes(block: NDArray[Any]) -> NDArray[np.int64]:
            totals = np.zeros((len(block), self._forest.n_classes), np.int64)
            for _, leaves in self._walk_trees(block):
                votes.add_votes(totals, leaves)
            return totals

        return count_votes

    def _walk_trees(self, block: NDArray[Any]) -> Iterator[tuple[slice, NDArray[np.int64]]]:
        """Yield the trees in order, some at a time, with the leaves reached: (trees, rows)."""
        reader = BlockReader(block)
        n_trees = even_size(len(self._roots), WALKERS // (len(block) * self._forest.n_outputs))
        rows = np.tile(reader.rows, n_trees)
        for trees in slices(len(self._roots), n_trees):
            starts = self._roots[trees].repeat(len(block))
            leaves = walk(self._nodes, starts, rows[: len(starts)], reader)
            yield trees, leaves.reshape(-1, len(block))

    def _fill(
        self, out: NDArray[Any], X: NDArray[Any], fill_block: Callable[[Any, Any], None]
    ) -> NDArray[Any]:
        n_threads = max(1, min(self._n_threads, len(X) * len(self._roots) // WALKERS))
        most_rows = min(
            WALKERS,
            BLOCK_BYTES // (X.shape[1] * X.itemsize),
            VOTE_BYTES // (8 * (self._forest.n_classes + self._forest.n_outputs)),
        )
        blocks = slices(len(X), even_size(divide_up(len(X), n_threads), most_rows))
        for_each(lambda rows: fill_block(X[rows], out[rows]), blocks, n_threads)
        return out


def empty_sums(shape: tuple[int, ...]) -> tuple[NDArray[np.float64], ...]:
    """The total, the least and the most of no leaf means."""
    return np.zeros(shape), np.full(shape, np.inf), np.full(shape, -np.inf)


def mean_of(
    total: NDArray[np.float64], least: NDArray[np.float64], most: NDArray[np.float64], n_leaves: Any
) -> NDArray[np.float64]:
    """The mean of leaf means, held within their range."""
    # Adding zero leaves no -0.0, whose sign `minimum` and `maximum` may settle either way.
    return np.asarray(np.minimum(np.maximum(total / n_leaves, least), most) + 0.0)
