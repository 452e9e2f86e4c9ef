"""Export to scikit-learn."""

import copy
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy.special import entr
from sklearn import ensemble
from sklearn.tree import DecisionTreeRegressor

from gpu_rf.forest import Forest
from gpu_rf.inspection.model import Model
from gpu_rf.io.export import sklearn_private
from gpu_rf.io.export.leaves import by_output, check_averaged, leaf_values
from gpu_rf.io.export.markers import check_no_markers

_MAX_LEVELS = 255
# How a schema spells a level that is a time.
_TIME_LEVEL = re.compile(r"((zoned )?datetime|duration|time) -?\d+")


def to_sklearn(
    estimator: Any,
    *,
    float32_rows: bool = False,
    markers_as_nan: bool = False,
    as_tree: bool = False,
) -> Any:
    """What an estimator's `to_sklearn` does. `as_tree` gives a forest's only tree."""
    model = Model.of(estimator)
    forest = model.forest
    check_averaged(model, "scikit-learn")
    _check_columns(model, estimator.schema_.kinds)
    if not markers_as_nan:
        check_no_markers(model, estimator.schema_, "scikit-learn")
    with np.errstate(over="ignore"):
        if not float32_rows and (forest.threshold.astype(np.float32) != forest.threshold).any():
            raise ValueError(
                "This forest has float64 thresholds, and scikit-learn rounds X to float32, which "
                "can move a row across one. Fit on float32, or pass float32_rows=True (on the "
                "command line, --float32) if you will predict only on float32."
            )

    kind = next(c.__name__ for c in type(estimator).__mro__ if hasattr(ensemble, c.__name__))
    exported = _fitted_shell(getattr(ensemble, kind)(n_estimators=1), model)
    shell_tree = exported.estimators_[0]
    if as_tree:
        shell_tree = exported = _fitted_shell(sklearn.clone(shell_tree), model)
    shared = (exported.get_params().keys() & estimator.get_params()) - {"categorical_features"}
    if isinstance(estimator.max_samples, Mapping):  # scikit-learn has no draws by class.
        shared -= {"max_samples"}
    vars(exported).update({name: copy.copy(getattr(estimator, name)) for name in shared})
    vars(shell_tree).update(criterion=estimator.criterion, monotonic_cst=None)
    _set_outputs(shell_tree, [np.arange(float(len(labels))) for labels in model.labels], forest)

    bits = _level_bits(exported, model)
    trees = []
    for tree in forest.each_tree():
        trees.append(copy.copy(shell_tree))
        trees[-1].tree_ = sklearn_tree(
            replace(model, forest=tree), estimator.criterion, shell_tree.tree_, bits
        )
    if as_tree:
        return trees[0]
    exported.estimators_, exported.n_estimators = trees, len(trees)
    _set_outputs(exported, [labels.copy() for labels in model.labels], forest)
    sklearn_private.forget_bags(exported)
    return exported


def sklearn_tree(
    model: Model, criterion: str, like: Any = None, bits: NDArray[np.intp] | None = None
) -> Any:
    """scikit-learn's `tree_` for `model`'s only tree, with the same node numbers.

    `like` is another `tree_` on the same features, and `bits` is from `_level_bits`.
    """
    tree, is_leaf = model.forest, ~model.forest.is_split
    if tree.n_classes:
        values = by_output(tree, tree.node_class_weights())
    else:
        values = tree.node_means()[:, :, None].copy()
    impurities = _impurities(tree, values[is_leaf], criterion)
    if model.voting == "hard":
        values[is_leaf] = leaf_values(tree, "hard")
    like = like or DecisionTreeRegressor().fit(np.zeros((1, tree.n_features)), [0]).tree_
    return sklearn_private.build_tree(tree, impurities, values, like, bits)


def _impurities(tree: Forest, leaves: NDArray[np.float64], criterion: str) -> NDArray[np.float64]:
    """Each node's impurity. A forest keeps no variances, so regression leaves count as pure."""
    weighted = np.zeros(tree.n_nodes)
    if tree.n_classes:
        terms = leaves * (1 - leaves) if criterion == "gini" else entr(leaves) / np.log(2)
        weighted[~tree.is_split] = terms.sum(axis=2).mean(axis=1) * tree.weight[~tree.is_split]
    for splits, nodes, left in reversed(tree.splits_by_depth()):
        weighted[nodes] = weighted[left] + weighted[left + 1] + tree.gain[splits]
    return weighted / tree.weight


def _fitted_shell(shell: Any, model: Model) -> Any:
    """Fit on a few made-up rows, so that scikit-learn itself sets up how it reads X."""
    names, n_features = model.feature_names, model.forest.n_features
    if not model.levels:
        shell.fit(np.zeros((1, n_features)), [0])
        if names is not None:
            shell.feature_names_in_ = names.copy()
        return shell
    n_rows = max(2, *map(len, model.levels.values()))
    X = np.zeros((n_rows, n_features), object)
    for feature, levels in model.levels.items():
        X[:, feature] = np.resize(levels, n_rows)
    if all(levels.dtype.kind == "f" for levels in model.levels.values()):
        X = X.astype(np.float64)
    if names is not None:
        import pandas as pd

        X = pd.DataFrame(X, columns=names).infer_objects()
    shell.set_params(categorical_features=list(model.levels))
    # scikit-learn 1.10.0 warns of lost column names in every fit on a frame with categories.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return shell.fit(X, np.arange(n_rows) % 2)


def _set_outputs(shell: Any, labels: list[NDArray[Any]], forest: Forest) -> None:
    shell.n_outputs_ = forest.n_outputs
    if len(labels) == 1:
        shell.classes_, shell.n_classes_ = labels[0], len(labels[0])
    elif labels:
        shell.classes_, shell.n_classes_ = labels, list(map(len, labels))


def _check_columns(model: Model, kinds: Mapping[int, str]) -> None:
    for feature, kind in kinds.items():
        levels = model.levels.get(feature, ())
        texts = [level for level in levels if isinstance(level, str)]
        has_times = kind not in ("category", "empty") or any(map(_TIME_LEVEL.fullmatch, texts))
        if has_times or 0 < len(texts) < len(levels):
            raise ValueError(
                f"{model.feature_name(feature)} holds times, or both text and numbers, which "
                "scikit-learn would not read alike. Fit on plain numbers or text, or use to_onnx()."
            )
    for feature, levels in model.levels.items():
        if not sklearn_private.has_set_splits() or not 0 < len(levels) <= _MAX_LEVELS:
            raise ValueError(
                f"{model.feature_name(feature)} is a category with {len(levels):,} levels. "
                f"scikit-learn splits on 1 to {_MAX_LEVELS} levels from version 1.10, and this is "
                f"{sklearn.__version__}. Use to_onnx() or to_treelite()."
            )


def _level_bits(shell: Any, model: Model) -> NDArray[np.intp] | None:
    """(categorical features, levels): scikit-learn's number for each level."""
    if not model.levels:
        return None
    bits = np.zeros((len(model.levels), _MAX_LEVELS), np.intp)
    theirs = sklearn_private.sorted_levels(shell)
    for row, levels, ascending in zip(bits, model.levels.values(), theirs, strict=True):
        row[: len(levels)] = np.searchsorted(ascending, levels.astype(ascending.dtype))
    return bits
