"""Each row's prediction by the trees that left it out. The twin of kernels/out_of_bag/tally.cu."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.out_of_bag.held_out import CodeTrees, map_trees
from gpu_rf.backends.numpy.predicting.prediction import WALKERS, empty_sums, mean_of
from gpu_rf.core.arrays import Ints, slices
from gpu_rf.core.held_out import STEP_BITS, HeldOut, limbs
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.votes import Voting, cast_votes, share_votes
from gpu_rf.forest import Forest

VOTES_AT_ONCE = 2**20

# Adds one tree, given its left-out rows and their leaves. Returns how the terms change.
AddTree = Callable[[Ints, Ints], list[Any]]


class NumpyTally(ABC):
    """A `Tally` on the CPU. Threads walk the trees, and the caller's thread adds them in order."""

    def __init__(self, codes: HostCodes, held_out: HeldOut, n_threads: int) -> None:
        self._codes, self._held_out, self._n_threads = codes, held_out, n_threads
        self._n_votes = np.zeros(held_out.n_rows, np.uint32)

    def add(self, part: Forest, first_tree: int) -> Ints:
        n_trees = max(1, 3 * WALKERS // self._codes.n_rows)
        walks = map_trees(
            self._walk, self._codes, self._held_out, part, first_tree, self._n_threads, n_trees
        )
        return np.array([add(*tree) for add, trees in walks for tree in trees], np.int64)

    def share_error(self) -> int:
        raise NotImplementedError("A regressor's squared errors are among its terms.")

    @abstractmethod
    def _adder(self, trees: Forest) -> AddTree: ...

    def _walk(self, trees: CodeTrees) -> tuple[AddTree, list[tuple[Ints, Ints]]]:
        rows = [np.flatnonzero(is_out) for is_out in trees.left_out()]
        sizes = [len(own) for own in rows]
        walkers = np.concatenate(rows) + self._held_out.rows.start
        nodes = trees.walk(trees.forest.roots().repeat(sizes), walkers)
        leaves = np.split(trees.leaf_of_node.take(nodes), np.cumsum(sizes)[:-1])
        return self._adder(trees.forest), list(zip(rows, leaves, strict=True))

    def _count(self, rows: Ints) -> NDArray[np.uint32]:
        self._n_votes[rows] = n_votes = self._n_votes.take(rows) + 1
        return n_votes

    def _scored(self, rows: Ints, values: NDArray[Any]) -> NDArray[Any]:
        is_scored = self._held_out.is_scored
        return values if is_scored is None else values[is_scored.take(rows)]


class VoteTally(NumpyTally):
    def __init__(self, codes: HostCodes, held_out: HeldOut, n_threads: int, voting: Voting) -> None:
        super().__init__(codes, held_out, n_threads)
        self._voting = voting
        n_rows, starts = held_out.n_rows, held_out.class_starts
        self._output_of_class = np.arange(held_out.n_outputs).repeat(np.diff(starts))
        self._totals = np.zeros((n_rows, held_out.n_classes), np.int64)
        # Per row and output: the leading class, and its votes.
        self._top = np.zeros((n_rows, held_out.n_outputs), np.int32)
        self._most = np.zeros(self._top.size, np.int64)
        self._is_right = np.zeros(n_rows, np.int8)

    def predictions(self) -> NDArray[np.float64]:
        held_out = self._held_out
        shares = np.empty((held_out.n_rows, held_out.n_classes))
        with np.errstate(invalid="ignore"):
            for rows in slices(held_out.n_rows, VOTES_AT_ONCE // held_out.n_classes or 1):
                share_votes(self._totals[rows], held_out.class_starts, shares[rows])
        return shares

    def share_error(self) -> int:
        held_out, total = self._held_out, 0
        seen = np.flatnonzero(self._n_votes)
        seen = self._scored(seen, seen)
        for some in slices(len(seen), VOTES_AT_ONCE // 16 // held_out.n_classes or 1):
            rows = seen[some]
            misses = np.empty((len(rows), held_out.n_classes))
            share_votes(self._totals.take(rows, 0), held_out.class_starts, misses)
            misses[np.arange(len(rows))[:, None], held_out.row_values.take(rows, 0)] -= 1
            misses *= misses
            misses *= 2.0 ** (STEP_BITS - 1)
            # These are whole numbers, and so few that their sum is exact in any order.
            total += int(np.rint(misses, out=misses).sum())
        return total

    def _adder(self, trees: Forest) -> AddTree:
        counts, voted_for, votes = cast_votes(trees, self._voting)
        firsts, classes = np.cumsum(counts) - counts, voted_for.astype(np.int32)

        def cast(rows: Ints, leaves: Ints) -> None:
            voters, entries = rows, leaves
            if len(votes) > len(counts):
                n_cast = counts.take(leaves)
                voters = rows.repeat(n_cast)
                entries = (firsts.take(leaves) + n_cast - np.cumsum(n_cast)).repeat(n_cast)
                entries += np.arange(len(entries))
            self._add_votes(voters, classes.take(entries), votes.take(entries))

        def add_tree(rows: Ints, leaves: Ints) -> list[Any]:
            # A large leaf votes for many classes, so a tree's votes may outnumber its rows by far.
            n_votes = int(counts.take(leaves).sum()) if len(votes) > len(counts) else 0
            n_pieces = n_votes // VOTES_AT_ONCE + 1
            pieces = np.array_split(rows, n_pieces), np.array_split(leaves, n_pieces)
            for piece in zip(*pieces, strict=True):
                cast(*piece)
            is_right = self._top.take(rows, 0) == self._held_out.row_values.take(rows, 0)
            is_right = is_right.all(axis=1) if trees.n_outputs > 1 else is_right[:, 0]
            change = is_right - self._is_right.take(rows)
            self._is_right[rows] = is_right
            return [self._scored(rows, term).sum() for term in (self._count(rows) == 1, change)]

        return add_tree

    def _add_votes(self, rows: Ints, classes: NDArray[np.int32], votes: NDArray[np.uint32]) -> None:
        """Add votes and update each top class. Totals only grow, so only one that gains can win."""
        n_outputs, top = self._held_out.n_outputs, self._top.ravel()
        totals, cells = self._totals.ravel(), rows * self._held_out.n_classes + classes
        totals[cells] = new = totals.take(cells) + votes
        outputs = rows * n_outputs + self._output_of_class[classes] if n_outputs > 1 else rows
        before = self._most.take(outputs)
        np.maximum.at(self._most, outputs, new)
        leading = np.flatnonzero(new == self._most.take(outputs))
        top[outputs.take(leading[new.take(leading) > before.take(leading)])] = 2**16
        np.minimum.at(top, outputs.take(leading), classes.take(leading))


class MeanTally(NumpyTally):
    def __init__(self, codes: HostCodes, held_out: HeldOut, n_threads: int) -> None:
        super().__init__(codes, held_out, n_threads)
        # Per row and output: the leaf means' total, least and most, and the error squared.
        self._total, self._least, self._most = empty_sums(held_out.row_values.shape)
        self._squares = np.zeros(held_out.row_values.shape, np.int64)

    def predictions(self) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore"):
            return mean_of(self._total, self._least, self._most, self._n_votes[:, None])

    def _adder(self, trees: Forest) -> AddTree:
        held_out, leaf_means = self._held_out, trees.leaf_mean.reshape(-1, trees.n_outputs)

        def add_tree(rows: Ints, leaves: Ints) -> list[Any]:
            means, n_votes = leaf_means.take(leaves, 0), self._count(rows)
            new = np.flatnonzero(n_votes == 1)
            self._total[rows] = total = self._total.take(rows, 0) + means
            self._least[rows] = least = np.minimum(self._least.take(rows, 0), means)
            self._most[rows] = most = np.maximum(self._most.take(rows, 0), means)
            targets = held_out.row_values.take(rows, 0)
            errors = held_out.steps(mean_of(total, least, most, n_votes[:, None])) - targets
            squares = np.square(errors, dtype=np.int64)
            change = self._scored(rows, squares - self._squares.take(rows, 0))
            self._squares[rows] = squares
            joining = self._scored(rows[new], targets[new]).astype(np.int64)
            terms = [term.sum(axis=0) for term in (joining, *limbs(joining**2), *limbs(change))]
            return [len(joining), *np.transpose(terms).ravel()]

        return add_tree
