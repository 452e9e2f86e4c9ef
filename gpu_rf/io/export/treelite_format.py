"""Export to Treelite. Fields are set as whole arrays, under the names of its format, version 4."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.forest import Forest
from gpu_rf.inspection.level_sets import LevelSets
from gpu_rf.inspection.model import Model
from gpu_rf.io.export.leaves import MAX_CELLS, check_averaged, leaf_values, library
from gpu_rf.io.export.markers import check_no_markers

_ON_NUMBER, _ON_SET = 1, 2
_LESS_THAN = 2
# Treelite's runtimes may hold a level in a float32.
_LEVEL_LIMIT = 2**24


def to_treelite(estimator: Any, *, markers_as_nan: bool = False) -> Any:
    """A float64 `treelite.Model`. It predicts (rows, outputs, classes), or 1 for the classes."""
    library("treelite")
    model = Model.of(estimator)
    check_averaged(model, "Treelite")
    if not markers_as_nan:
        check_no_markers(model, estimator.schema_, "Treelite")
    forest, numbers = model.forest, _level_numbers(model)
    if model.levels:
        _check_set_sizes(forest)
    exported = _single_leaves(forest)
    for index, tree in enumerate(forest.each_tree()):
        fields = _node_fields(tree) | _leaf_fields(tree, leaf_values(tree, model.voting))
        accessor = exported.get_tree_accessor(index)
        for name, array in (fields | _set_fields(tree, numbers)).items():
            accessor.set_field(name, array)
    return exported


def _single_leaves(forest: Forest) -> Any:
    """A model with the forest's header, and a leaf in place of each tree."""
    from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

    widths = list(forest.classes_per_output) if forest.n_classes else [1] * forest.n_outputs
    n_values, has_classes = forest.n_outputs * max(widths), max(widths) > 1
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(
            num_feature=forest.n_features,
            task_type="kMultiClf" if has_classes else "kRegressor",
            average_tree_output=True,
            num_target=forest.n_outputs,
            num_class=widths,
            leaf_vector_shape=(forest.n_outputs, max(widths)),
        ),
        # -1 says that a tree gives every output, or every class.
        tree_annotation=TreeAnnotation(
            num_tree=forest.n_trees,
            target_id=[-1 if forest.n_outputs > 1 else 0] * forest.n_trees,
            class_id=[-1 if has_classes else 0] * forest.n_trees,
        ),
        postprocessor=PostProcessorFunc("identity_multiclass" if has_classes else "identity"),
        base_scores=[0.0] * n_values,
    )
    for _ in range(forest.n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * n_values if n_values > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _per_node(tree: Forest, at_splits: Any, dtype: type, at_leaves: int = 0) -> NDArray[Any]:
    values: NDArray[Any] = np.full(tree.n_nodes, at_leaves, dtype)
    values[tree.is_split] = at_splits
    return values


def _node_fields(tree: Forest) -> dict[str, NDArray[Any]]:
    left, everywhere = tree.left_children(), np.ones(tree.n_nodes, np.uint8)
    thresholds = np.where(np.isnan(tree.threshold), 0, tree.threshold)
    return {
        "num_nodes": np.array([tree.n_nodes], np.int32),
        "cleft": _per_node(tree, left, np.int32, -1),
        "cright": _per_node(tree, left + 1, np.int32, -1),
        "split_index": _per_node(tree, tree.feature, np.int32, -1),
        "threshold": _per_node(tree, thresholds, np.float64),
        "cmp": _per_node(tree, _LESS_THAN, np.int8),
        "default_left": _per_node(tree, tree.missing_left, np.uint8),
        "data_count": tree.weight.astype(np.uint64),
        "data_count_present": everywhere,
        "sum_hess": tree.weight.astype(np.float64),
        "sum_hess_present": everywhere,
        "gain": _per_node(tree, tree.gain, np.float64),
        "gain_present": tree.is_split.astype(np.uint8),
    }


def _leaf_fields(tree: Forest, values: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    scalars, vectors, width = np.zeros(tree.n_nodes), values.flatten(), values[0].size
    if width == 1:
        scalars[~tree.is_split], vectors, width = vectors, vectors[:0], 0
    return {"leaf_value": scalars} | _lists("leaf_vector", vectors, ~tree.is_split * width)


def _set_fields(tree: Forest, numbers: NDArray[np.uint32]) -> dict[str, NDArray[Any]]:
    # List the side that missing values don't take, so that all other levels go with them.
    sets, side = LevelSets(tree), ~tree.missing_left
    features, n_levels = np.array(tree.categorical, np.int64).reshape(-1, 2).T
    starts = np.concatenate([[0], np.cumsum(n_levels)])[np.searchsorted(features, tree.feature)]
    sizes = sets.sizes(side)
    members = numbers[np.repeat(starts, sizes) + sets.members(side)]
    # Treelite's own builder sorts each list, and its readers may rely on that.
    members = np.sort(np.repeat(np.arange(len(side)), sizes) << 32 | members).astype(np.uint32)
    return {
        "has_categorical_split": np.array([sets.is_categorical.any()], np.uint8),
        "node_type": _per_node(tree, np.where(sets.is_categorical, _ON_SET, _ON_NUMBER), np.int8),
        "category_list_right_child": _per_node(tree, sets.is_categorical & ~side, np.uint8),
    } | _lists("category_list", members, _per_node(tree, sizes, np.int64))


def _lists(name: str, items: NDArray[Any], sizes: NDArray[Any]) -> dict[str, NDArray[Any]]:
    ends = np.cumsum(sizes)
    return {
        name: items,
        f"{name}_begin": (ends - sizes).astype(np.uint64),
        f"{name}_end": ends.astype(np.uint64),
    }


def _level_numbers(model: Model) -> NDArray[np.uint32]:
    """What stands for each level in X, feature after feature."""
    parts = [np.empty(0)]
    for feature in model.levels:
        parts.append(numbers := model.level_numbers(feature))
        if (numbers != np.clip(np.floor(numbers), 0, _LEVEL_LIMIT)).any():
            raise ValueError(
                f"Treelite's levels are whole numbers from 0 to {_LEVEL_LIMIT:,}, and those of "
                f"{model.feature_name(feature)} are not. Fit with them as text, or use to_onnx()."
            )
    return np.concatenate(parts).astype(np.uint32)


def _check_set_sizes(forest: Forest) -> None:
    n_listed = 0
    for tree in forest.each_tree():
        n_listed += int(LevelSets(tree).sizes(~tree.missing_left).sum())
        if n_listed > MAX_CELLS:
            raise ValueError(
                f"Treelite lists the levels at each split, and here they number over "
                f"{MAX_CELLS:,}. Grow smaller trees, or use to_onnx()."
            )
