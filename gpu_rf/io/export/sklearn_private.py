"""Every use of scikit-learn's private parts. Each is looked up only when an export needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray

from gpu_rf.forest import Forest
from gpu_rf.inspection.level_sets import LevelSets

Floats = NDArray[np.float64]

# From scikit-learn 1.10, a node says what kind of split it is, and has a bit for each level.
_LEAF, _ON_NUMBER, _ON_SET = -1, 0, 1


@contextmanager
def _explaining_changes() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ImportError(
            f"to_sklearn() and tree_ need private parts of scikit-learn that {sklearn.__version__} "
            f"has changed ({error}). Use an earlier scikit-learn, to_onnx() or to_treelite()."
        ) from error


@_explaining_changes()
def has_set_splits() -> bool:
    """Whether scikit-learn's trees can split on a set of levels."""
    from sklearn.tree._tree import NODE_DTYPE

    return "split_kind" in NODE_DTYPE.names


@_explaining_changes()
def build_tree(
    tree: Forest, impurities: Floats, values: Floats, like: Any, bits: NDArray[np.intp] | None
) -> Any:
    """scikit-learn's `Tree`, with an impurity and values for each node. See `sklearn_tree`."""
    from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree

    nodes, left = np.zeros(tree.n_nodes, NODE_DTYPE), tree.left_children()
    # scikit-learn sends `x <= threshold` left.
    just_below = np.nextafter(tree.threshold.astype(np.float64), -np.inf)
    for name, at_splits, at_leaves in (
        ("left_child", left, TREE_LEAF),
        ("right_child", left + 1, TREE_LEAF),
        ("feature", tree.feature, TREE_UNDEFINED),
        ("threshold", np.where(tree.threshold == np.inf, np.inf, just_below), TREE_UNDEFINED),
        ("missing_go_to_left", tree.missing_left, 0),
    ):
        nodes[name] = at_leaves
        nodes[name][tree.is_split] = at_splits
    nodes["n_node_samples"] = nodes["weighted_n_node_samples"] = tree.weight
    nodes["impurity"] = impurities
    if has_set_splits():
        nodes["split_kind"] = np.where(tree.is_split, _ON_NUMBER, _LEAF)
    if bits is not None:
        _add_set_splits(nodes, tree, bits)

    widths = np.maximum(tree.output_classes or [tree.n_classes] * tree.n_outputs, 1)
    built = Tree(tree.n_features, widths, tree.n_outputs, *like.__reduce__()[1][3:])
    depth = int(tree.depths()[0])
    built.__setstate__(
        {"max_depth": depth, "node_count": tree.n_nodes, "nodes": nodes, "values": values}
    )
    return built


@_explaining_changes()
def sorted_levels(shell: Any) -> list[NDArray[Any]]:
    """Each categorical feature's levels, as a fitted scikit-learn estimator numbers them."""
    return shell._categorical_encoder.categories_


@_explaining_changes()
def forget_bags(shell: Any) -> None:
    """Make `estimators_samples_` raise. It would give the bags of the shell's made-up rows."""
    del shell._n_samples


def _add_set_splits(nodes: NDArray[Any], tree: Forest, bits: NDArray[np.intp]) -> None:
    sets, split_nodes = LevelSets(tree), np.flatnonzero(tree.is_split)
    # Mark the side that missing values don't take, so that levels in neither set go with them.
    side = ~tree.missing_left
    rows = np.searchsorted([feature for feature, _ in tree.categorical], tree.feature)
    splits = np.repeat(np.arange(len(side)), sets.sizes(side))
    word, bit = np.divmod(bits[rows[splits], sets.members(side)], 32)
    words = nodes["left_cat_bitset"]
    np.bitwise_or.at(words, (split_nodes[splits], word), (1 << bit).astype(np.uint32))
    words[split_nodes[sets.is_categorical & tree.missing_left]] ^= np.uint32(2**32 - 1)
    nodes["split_kind"][split_nodes[sets.is_categorical]] = _ON_SET
