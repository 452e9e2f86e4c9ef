"""A forest's out-of-bag predictions with each group shuffled, for a scorer on the host.

It has no kernel: both backends run it on the host's copy of the codes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from threading import Lock

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.backends.numpy.out_of_bag.held_out import CodeTrees, map_trees
from gpu_rf.backends.numpy.out_of_bag.shuffling import NumpyShuffler, ShuffledTrees
from gpu_rf.backends.numpy.predicting.prediction import WALKERS
from gpu_rf.core.arrays import Ints, slices
from gpu_rf.core.held_out import Groups, HeldOut, Loss
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.votes import Voting, cast_votes, share_votes
from gpu_rf.forest import Forest

# The most totals, one for each group, row and class, in one pass over the trees.
TOTALS_AT_ONCE = 2**25
VOTES_AT_ONCE = 2**20


@dataclass(frozen=True)
class ShuffledPredictions:
    codes: HostCodes
    held_out: HeldOut
    forest: Forest
    voting: Voting
    n_threads: int

    def of(self, groups: Groups) -> Iterator[NDArray[np.float64]]:
        """As `Tally.predictions`: first with nothing shuffled, and then for each group."""
        for some in slices(len(groups), max(1, TOTALS_AT_ONCE // prod(self._shape()))):
            numbers = groups.of_feature - some.start
            numbers[(numbers < 0) | (groups.of_feature >= some.stop)] = -1
            own = replace(groups, of_feature=numbers, first_feature=groups.first_feature[some])
            n_votes, totals, changes = self._tally(own)
            if not some.start:
                yield self._predictions(n_votes, totals)
            for change in changes:
                yield self._predictions(n_votes, totals + change)

    def _shape(self) -> tuple[int, int]:
        return self.held_out.n_rows, self.held_out.n_classes or self.held_out.n_outputs

    def _tally(self, groups: Groups) -> tuple[Ints, Ints, Ints]:
        """Each row's trees and totals, and what each group's shuffle adds to the totals."""
        codes, held_out, lock = self.codes, self.held_out, Lock()
        shuffler = NumpyShuffler(codes, held_out, 1, groups, Loss.MISMATCH, held_out.row_values)
        n_votes, totals = np.zeros(held_out.n_rows, np.int64), np.zeros(self._shape(), np.int64)
        changes = np.zeros((len(groups), *totals.shape), np.int64)

        def add_trees(trees: CodeTrees) -> None:
            values, shuffled = self._leaf_values(trees.forest), ShuffledTrees(shuffler, trees)
            step = max(1, VOTES_AT_ONCE // max(1, np.diff(values.indptr).max()))

            def add(sums: Ints, cells: Ints, nodes: Ints, sign: int) -> None:
                for some in slices(len(cells), step):
                    cast = values[trees.leaf_of_node.take(nodes[some])].tocoo()
                    places = cells[some].take(cast.row) * sums.shape[-1] + cast.col
                    with lock:  # The sums are integers, so the threads' order changes nothing.
                        np.add.at(sums.ravel(), places, sign * cast.data)

            rows, leaves = shuffled.leaves()
            with lock:
                np.add.at(n_votes, rows, 1)
            add(totals, rows, leaves, 1)
            for places, group, moved in shuffled.moves():
                cells = group.astype(np.int64) * held_out.n_rows + rows.take(places)
                add(changes, cells, moved, 1)
                add(changes, cells, leaves.take(places), -1)

        n_trees = max(1, 3 * WALKERS // held_out.n_rows)
        list(map_trees(add_trees, codes, held_out, self.forest, 0, self.n_threads, n_trees))
        return n_votes, totals, changes

    def _leaf_values(self, trees: Forest) -> sparse.csr_array:
        """(leaves, classes) votes, or (leaves, outputs) means in steps."""
        if not trees.n_classes:
            steps = self.held_out.steps(trees.leaf_mean.reshape(-1, trees.n_outputs))
            return sparse.csr_array(steps, dtype=np.int64)
        counts, classes, votes = cast_votes(trees, self.voting)
        entries = votes.astype(np.int64), classes, np.append(0, np.cumsum(counts))
        return sparse.csr_array(entries, (len(counts), trees.n_classes))

    @np.errstate(invalid="ignore")
    def _predictions(self, n_votes: Ints, totals: Ints) -> NDArray[np.float64]:
        held_out = self.held_out
        if not held_out.n_classes:
            return np.asarray(held_out.lows + totals / n_votes[:, None] / held_out.scales)
        shares = np.empty(totals.shape)
        share_votes(totals, held_out.class_starts, shares)
        return shares
