"""One tree as indented rules."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gpu_rf.forest import Forest
from gpu_rf.inspection.level_sets import LevelSets
from gpu_rf.inspection.model import Model


def tree_text(model: Model, max_depth: int | None, max_levels: int | None) -> str:
    """The rules of `model`'s only tree, a line for each node. Each limit may be None."""
    tree, sets = model.forest, LevelSets(model.forest)
    split_of, describe = np.cumsum(tree.is_split) - 1, _node_describer(model, max_depth)
    sets_missing_apart = np.where(
        sets.is_categorical,
        sets.sizes(tree.missing_left) == 0,
        (tree.threshold == np.inf) & ~tree.missing_left,
    )

    def condition(split: int, left: bool) -> str:
        feature, threshold = int(tree.feature[split]), tree.threshold[split]
        name, takes_missing = model.feature_name(feature), tree.missing_left[split] == left
        if sets_missing_apart[split]:
            return f"{name} is {'missing' if takes_missing else 'not missing'}"
        if sets.is_categorical[split]:
            levels = np.sort(sets.side(split, left))
            shown = [repr(level) for level in model.levels[feature][levels[:max_levels]].tolist()]
            if len(shown) < len(levels):
                shown.append(f"... {len(levels) - len(shown):,} more")
            test = f"in {{{', '.join(shown)}}}"
        else:
            test = f"{'<' if left else '>='} {threshold!s}"
        return f"{name} {test}{' or missing' if takes_missing else ''}"

    lines, waiting = [], [(0, 0)]
    while waiting:
        node, depth = waiting.pop()
        ends = not tree.is_split[node] or (max_depth is not None and depth >= max_depth)
        parts = [condition((node - 1) // 2, node % 2 == 1)] if node else []
        if ends:
            parts.append(describe(node) + (" ..." if tree.is_split[node] else ""))
        else:
            waiting += [(2 * int(split_of[node]) + side, depth + 1) for side in (2, 1)]
        if parts:
            lines.append("|   " * (depth - 1) + ": ".join(parts))
    return "\n".join(lines)


def _node_describer(model: Model, max_depth: int | None) -> Callable[[int], str]:
    """A function that words the prediction of a node that ends a printed branch."""
    tree = model.forest
    values: Any = _class_weights_at_ends(tree, max_depth) if model.labels else tree.node_means()
    ends = np.cumsum(tree.classes_per_output)

    def describe(node: int) -> str:
        if model.labels:
            by_output = np.split(values[[node]].toarray()[0] / tree.weight[node], ends[:-1])
            outputs = [
                f"{labels[shares.argmax()]} {shares.max():.0%}"
                for labels, shares in zip(model.labels, by_output, strict=True)
            ]
        else:
            outputs = [f"{mean:.6g}" for mean in values[node]]
        return f"{', '.join(outputs)} (weight {tree.weight[node]:,})"

    return describe


def _class_weights_at_ends(tree: Forest, max_depth: int | None) -> sparse.csr_array:
    """(nodes, classes), with each leaf's weights in the row of the node that is printed for it."""
    end_above = np.arange(tree.n_nodes)
    for _, nodes, left in [] if max_depth is None else tree.splits_by_depth()[max(max_depth, 0) :]:
        end_above[left] = end_above[left + 1] = end_above[nodes]
    leaves = tree.scaled_class_weights().tocoo()
    cells = end_above[~tree.is_split][leaves.row], leaves.col
    return sparse.csr_array((leaves.data, cells), shape=(tree.n_nodes, tree.n_classes))
