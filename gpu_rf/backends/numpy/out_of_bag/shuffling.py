"""What trees lose when features are shuffled. The twin of kernels/out_of_bag/shuffling.cu."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.out_of_bag.held_out import CodeTrees, map_trees
from gpu_rf.backends.numpy.out_of_bag.share_errors import ShareErrors
from gpu_rf.backends.numpy.predicting.prediction import WALKERS
from gpu_rf.backends.numpy.predicting.traversal import Reader
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints
from gpu_rf.core.held_out import MOST_DONORS, SHUFFLE_STREAM, Groups, HeldOut, Loss, limbs
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.votes import cast_votes
from gpu_rf.forest import Forest

# Groups, and the rows that their values are read from: one of each for every walker.
Swap = tuple[NDArray[np.int32], Ints]


class NumpyShuffler:
    def __init__(
        self,
        codes: HostCodes,
        held_out: HeldOut,
        n_threads: int,
        groups: Groups,
        loss: Loss,
        row_values: NDArray[np.int32],
    ) -> None:
        self._codes, self._n_threads = codes, n_threads
        self.held_out, self.groups, self.loss, self.row_values = held_out, groups, loss, row_values

    def shuffle_groups(self, part: Forest, first_tree: int) -> tuple[Ints, Ints]:
        results = self._map(ShuffledTrees.shuffle_groups, part, first_tree)
        sums, sizes = zip(*results, strict=True)
        return np.concatenate(sums), np.concatenate(sizes)

    def shuffle_pairs(self, part: Forest, first_tree: int) -> tuple[Ints, Ints]:
        total, sizes = 0, []
        for sums, own_sizes in self._map(ShuffledTrees.shuffle_pairs, part, first_tree):
            total += sums
            sizes.append(own_sizes)
        return np.asarray(total), np.concatenate(sizes)

    def _map(self, work: Any, part: Forest, first_tree: int) -> Iterator[Any]:
        n_trees = max(1, 3 * WALKERS // self.held_out.n_rows)
        return map_trees(
            lambda trees: work(ShuffledTrees(self, trees)),
            *(self._codes, self.held_out, part, first_tree, self._n_threads, n_trees),
        )


class SwappingReader:
    """Reads some groups' values from other rows. It knows a row by its place in `rows`."""

    def __init__(self, reader: Reader, groups: Groups, rows: Ints, swaps: tuple[Swap, ...]) -> None:
        self._reader, self._group_of, self._rows = reader, groups.of_feature, rows
        self._swaps = [(group, donors - rows) for group, donors in swaps]
        self.dtype, self.has_missing = reader.dtype, reader.has_missing

    def read(self, rows: Ints, features: Ints, out: NDArray[Any]) -> None:
        tested = self._group_of.take(features, mode="wrap")
        sources = self._rows.take(rows, mode="wrap")
        for group, distance in self._swaps:
            swapped = np.flatnonzero(tested == group.take(rows, mode="wrap"))
            sources[swapped] += distance.take(rows.take(swapped), mode="wrap")
        self._reader.read(sources, features, out)


class ShuffledTrees:
    """A few trees, with their left-out rows end to end. A *place* is an index in that list."""

    def __init__(self, shuffler: NumpyShuffler, trees: CodeTrees) -> None:
        self._shuffler, self._trees, self._groups = shuffler, trees, shuffler.groups
        held_out, forest = shuffler.held_out, trees.forest
        self._n_outputs = forest.n_outputs
        self._keys = streams.stream(trees.keys, SHUFFLE_STREAM)
        lists = []
        for key, is_out in zip(streams.stream(self._keys, 0), trees.left_out(), strict=True):
            order = streams.permute(key[None], np.arange(held_out.n_rows), held_out.n_rows)
            is_listed = is_out if held_out.is_scored is None else is_out & held_out.is_scored
            lists.append(order.compress(is_listed.take(order)))
        self._rows = np.concatenate(lists, dtype=np.int64)
        self._sizes = np.array([len(own) for own in lists])
        self._ends = np.cumsum(self._sizes)
        self._tree = np.arange(forest.n_trees).repeat(self._sizes)
        self._leaves = trees.walk(forest.roots()[self._tree], self._rows)

        self._group, self._test_above = mark_first_tests(forest, self._groups)
        self._offset = self._draw_offsets()
        values: NDArray[Any]
        if held_out.n_classes:
            values = cast_votes(forest, "hard")[1].reshape(-1, forest.n_outputs)
        else:
            values = held_out.steps(forest.leaf_mean.reshape(-1, forest.n_outputs))
        self._node_values = values.astype(np.int64).take(trees.leaf_of_node, 0)
        self._share_errors = ShareErrors(forest) if shuffler.loss == Loss.SHARE_ERROR else None

    def shuffle_groups(self) -> tuple[Ints, Ints]:
        sums = np.zeros((len(self._sizes), len(self._groups), self._n_outputs, 2), np.int64)
        for places, groups, moved in self.moves():
            cells = self._tree[places] * len(self._groups) + groups
            self._add_losses(sums, cells, places, self._leaves[places], moved)
        return sums, self._sizes

    def leaves(self) -> tuple[Ints, Ints]:
        """The row at each place, and its leaf as a node."""
        return self._rows, self._leaves

    def moves(self) -> Iterator[tuple[Ints, NDArray[np.int32], Ints]]:
        """Many at a time: a place, a group on its path, and its leaf with that group shuffled."""
        for places, tests in self._tests_above(self._leaves, np.full(len(self._rows), -1)):
            swap = self._swap(places, tests)
            yield places, swap[0], self._walk(places, tests, swap)

    def shuffle_pairs(self) -> tuple[Ints, Ints]:
        n_groups = len(self._groups)
        sums = np.zeros((n_groups, n_groups, self._n_outputs, 2), np.int64)
        for places, tests in self._tests_above(self._leaves, np.full(len(self._rows), -1)):
            groups, donors = swap = self._swap(places, tests)
            plain, moved = self._leaves[places], self._walk(places, tests, swap)
            # What a later group's shuffle loses with the first one shuffled, less that without.
            for which, later in self._tests_above(moved, tests):
                own = places[which]
                second = self._swap(own, later)
                both = self._walk(own, later, second, (groups[which], donors[which]))
                cells = groups[which] * n_groups + second[0]
                self._add_losses(sums, cells, own, moved[which], both)
            for which, later in self._tests_above(plain, tests):
                own = places[which]
                second = self._swap(own, later)
                alone = self._walk(own, later, second)
                cells = groups[which] * n_groups + second[0]
                self._add_losses(sums, cells, own, alone, plain[which])
        return sums, self._sizes

    def _draw_offsets(self) -> Ints:
        """Per first test: how far along its tree's list a row finds the group's values."""
        offsets = np.zeros(len(self._group), np.int64)
        tests = np.flatnonzero(self._group >= 0)
        tree = np.searchsorted(self._trees.forest.roots(), tests, "right") - 1
        features = self._groups.first_feature[self._group[tests]]
        bounds: Any = np.maximum(self._sizes[tree] - 1, 0).astype(np.uint64)
        offsets[tests] = 1 + streams.below(streams.stream(self._keys[tree], features + 1), bounds)
        return offsets

    def _tests_above(self, nodes: Ints, tops: Ints) -> Iterator[tuple[Ints, Ints]]:
        """The first tests between each node and its top, with the node's index, many at a time."""
        which = np.arange(len(nodes))
        found: list[tuple[Ints, Ints]] = []
        while len(which):
            nodes = self._test_above.take(nodes)
            below = np.flatnonzero(nodes > tops)
            which, nodes, tops = which.take(below), nodes.take(below), tops.take(below)
            found.append((which, nodes))
            if not len(which) or sum(len(own) for own, _ in found) >= WALKERS:
                indices, tests = zip(*found, strict=True)
                yield np.concatenate(indices), np.concatenate(tests)
                found = []

    def _swap(self, places: Ints, tests: Ints) -> Swap:
        tree, donors = self._tree.take(places), places + self._offset.take(tests)
        donors -= self._sizes.take(tree) * (donors >= self._ends.take(tree))
        if (units := self._shuffler.held_out.sampler.groups) is not None:
            self._pass_own_unit(units, places, donors)
        return self._group.take(tests), self._rows.take(donors)

    def _pass_own_unit(self, units: NDArray[np.uint32], places: Ints, donors: Ints) -> None:
        """Move each donor on to a row outside its taker's unit, whose values it may share."""
        which, own = np.arange(len(places)), units.take(self._rows.take(places))
        for _ in range(1, MOST_DONORS):
            which = which[units.take(self._rows.take(donors[which])) == own[which]]
            if not len(which):
                return
            tree, ahead = self._tree.take(places[which]), donors[which] + 1
            donors[which] = ahead - self._sizes.take(tree) * (ahead >= self._ends.take(tree))

    def _walk(self, places: Ints, starts: Ints, *swaps: Swap) -> Ints:
        reader = SwappingReader(self._trees.reader, self._groups, self._rows.take(places), swaps)
        return self._trees.walk(starts, np.arange(len(starts)), reader)

    def _add_losses(
        self, sums: Ints, cells: NDArray[Any], places: Ints, before: Ints, after: Ints
    ) -> None:
        """Add the rise in loss from the leaves `before` to the leaves `after`."""
        changed = np.flatnonzero(before != after)
        rows, values = self._rows.take(places.take(changed)), self._shuffler.row_values
        old, new = (self._node_values.take(nodes.take(changed), 0) for nodes in (before, after))
        if errors := self._share_errors:
            targets = values.take(rows, 0)
            rise = errors.steps(after.take(changed), new, targets)
            rise -= errors.steps(before.take(changed), old, targets)
        elif self._shuffler.loss == Loss.MISMATCH:
            targets = values.take(rows, 0)
            rise = (new != targets).astype(np.int64) - (old != targets)
        elif self._shuffler.loss == Loss.SQUARED_ERROR:
            targets = values.take(rows, 0)
            rise = (new - targets) ** 2 - (old - targets) ** 2
        elif self._shuffler.held_out.n_classes:
            firsts = rows[:, None] * values.shape[1]
            rise = values.take(firsts + old).astype(np.int64) - values.take(firsts + new)
        else:
            rise = (old - new) * values.take(rows, 0)
        # Each output's loss is in its own steps, so each has its own cells.
        cells = cells.take(changed)[:, None] * rise.shape[1] + np.arange(rise.shape[1])
        for limb, amounts in enumerate(limbs(rise.ravel())):
            np.add.at(sums.ravel(), 2 * cells.ravel() + limb, amounts)


def mark_first_tests(forest: Forest, groups: Groups) -> tuple[NDArray[np.int32], Ints]:
    """Per node: the group that it is the first on its path to test, and the nearest such node
    above it. Both are -1 where there is none.
    """
    tested = np.full(forest.n_nodes, -1, np.int32)
    tested[forest.is_split] = groups.of_feature[forest.feature]
    first, parents = tested.copy(), forest.parents()
    nodes = above = np.flatnonzero(tested >= 0)
    while len(nodes):
        above = parents.take(above)
        repeats = (above >= 0) & (tested.take(above) == tested.take(nodes))
        first[nodes[repeats]] = -1
        climbing = np.flatnonzero((above >= 0) & ~repeats)
        nodes, above = nodes.take(climbing), above.take(climbing)
    test_above = np.full(forest.n_nodes, -1)
    for _, nodes, left in forest.splits_by_depth():
        nearest = np.where(first[nodes] < 0, test_above[nodes], nodes)
        test_above[left] = test_above[left + 1] = nearest
    return first, test_above
