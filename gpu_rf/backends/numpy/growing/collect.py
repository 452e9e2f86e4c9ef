"""Keep what each frontier leaves behind, and put it in the order of a `Forest`."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.frontier import Frontier, Trees
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.backends.numpy.growing.leaves import describe_leaves, rows_and_weights
from gpu_rf.backends.numpy.growing.partition import SplitRecords
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, slices, starts_of
from gpu_rf.core.outputs import NO_LEAVES, class_starts
from gpu_rf.forest import Forest

Columns = dict[str, NDArray[Any]]

THRESHOLDS_AT_ONCE = 2**15


class _Table:
    """Columns that grow a depth at a time, and the tree of each of their lines."""

    def __init__(self) -> None:
        self._trees: list[Trees] = []
        self._columns: dict[str, list[NDArray[Any]]] = defaultdict(list)

    def add(self, tree: Trees, /, **columns: NDArray[Any]) -> None:
        self._trees.append(tree)
        for name, values in columns.items():
            self._columns[name].append(values)

    def by_tree(self) -> Columns:
        """Empty the table into columns that have each tree's lines together, in their order."""
        if not self._trees:
            return {}
        order = np.argsort(np.concatenate(self._trees), kind="stable")
        return {name: np.concatenate(self._columns.pop(name))[order] for name in [*self._columns]}


class Collector:
    """The finished frontiers of a batch."""

    def __init__(self, inputs: GrowthInputs, trees: range) -> None:
        self._inputs, self._trees = inputs, trees
        self._nodes, self._splits = _Table(), _Table()
        self._leaves, self._leaf_classes, self._impure_leaves = _Table(), _Table(), _Table()
        # The next frontier's nodes in breadth-first order.
        self._order = np.arange(len(trees))

    def add(self, frontier: Frontier, split_nodes: Ints, records: SplitRecords) -> None:
        n_splits = len(split_nodes)
        split_of_node = np.full(len(frontier.size), -1)
        split_of_node[split_nodes] = np.arange(n_splits)
        split, tree = split_of_node[self._order], frontier.tree[self._order]
        is_split = split >= 0
        weight = frontier.weight[self._order].astype(np.uint32)
        self._nodes.add(tree, tree=tree, is_split=is_split, weight=weight)
        self._add_leaves(frontier, self._order.compress(~is_split), tree.compress(~is_split))
        split, tree = split.compress(is_split), tree.compress(is_split)
        self._splits.add(tree, **{name: values[split] for name, values in vars(records).items()})
        self._order = np.stack([split, split + n_splits], axis=1).reshape(-1)

    def collect(self) -> Forest:
        inputs, rules = self._inputs, self._inputs.rules
        arrays: Columns = dict(NO_LEAVES)
        for table in (self._nodes, self._splits, self._leaves, self._leaf_classes):
            arrays |= table.by_tree()
        arrays["leaf_mean"] = arrays["leaf_mean"].reshape(-1)
        arrays["threshold"] = self._thresholds(arrays)
        arrays["tree_size"] = np.bincount(arrays.pop("tree"))
        sets = arrays.pop("sets")
        is_impure = arrays.pop("is_impure", None)
        forest = Forest(
            n_features=inputs.codes.n_features,
            n_classes=rules.n_classes,
            n_outputs=rules.n_outputs,
            output_classes=rules.output_classes,
            categorical=(),
            **arrays,
        )
        if is_impure is not None:
            impurities = self._impure_leaves.by_tree()["impurity"]
            forest = forest.with_impure_leaves(np.flatnonzero(is_impure), impurities)
        if inputs.ranker and inputs.ranks:
            return inputs.ranker.with_levels(forest, inputs.ranks.by_tree, sets)
        return forest

    def _thresholds(self, arrays: Columns) -> NDArray[Any]:
        """Each split's threshold, from its two codes, which it removes from `arrays`."""
        codes, rules = self._inputs.codes, self._inputs.rules
        sides = arrays["feature"], arrays.pop("left_code"), arrays.pop("right_code")
        if rules.random_thresholds:
            keys = streams.tree_keys(rules.seed, self._trees)
            keys = streams.stream(keys, streams.THRESHOLD_STREAM)
            is_split = arrays["is_split"]
            tree, weight = arrays["tree"].compress(is_split), arrays["weight"].compress(is_split)
        thresholds = np.empty(len(arrays["feature"]), codes.summary.representatives.dtype)
        share = None
        for part in slices(len(thresholds), THRESHOLDS_AT_ONCE):
            feature, left, right = (side[part].astype(np.int64) for side in sides)
            if rules.random_thresholds:
                gap = weight[part].astype(np.int64) << 32 | left << 16 | right
                share = streams.unit_interval(streams.stream(keys[tree[part]], gap))
            thresholds[part] = codes.summary.thresholds(feature, left, right, share)
        return thresholds

    def _add_leaves(self, frontier: Frontier, nodes: Ints, tree: Trees) -> None:
        inputs = self._inputs
        if inputs.rules.is_regression:
            means, impurities = describe_leaves(inputs, frontier, nodes)
            self._leaves.add(tree, leaf_mean=means, is_impure=(is_impure := impurities > 0))
            self._impure_leaves.add(tree[is_impure], impurity=impurities[is_impure])
            return
        size = frontier.size[nodes]
        start, (rows, weights) = starts_of(size), rows_and_weights(frontier, nodes)
        targets = inputs.targets.take(rows, axis=1)
        labels = targets[0]
        if len(targets) > 1:
            labels = (targets.T + class_starts(inputs.rules)[:-1].astype(np.uint16)).reshape(-1)
            leaf = np.arange(len(nodes)).repeat(size * len(targets))
            order = np.argsort(leaf << 16 | labels, kind="stable")
            labels, weights = labels[order], weights[order // len(targets)]
            start *= len(targets)
        starts_class = np.empty(len(labels), np.bool_)
        np.not_equal(labels[1:], labels[:-1], out=starts_class[1:])
        starts_class[start] = True
        runs = np.flatnonzero(starts_class)
        n_classes = np.diff(runs.searchsorted(start), append=len(runs))
        self._leaves.add(tree, leaf_n_classes=n_classes.astype(np.uint16))
        self._leaf_classes.add(
            tree.repeat(n_classes),
            leaf_class=labels[runs],
            leaf_class_weight=np.add.reduceat(weights, runs).astype(np.uint32),
        )
