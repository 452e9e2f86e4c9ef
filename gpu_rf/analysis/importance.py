"""Permutation importance, tree by tree on each tree's left-out rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from gpu_rf.analysis.training_data import (
    NO_ROW_LEFT_OUT,
    TrainingData,
    feature_names,
    training_data,
)
from gpu_rf.backends.selection import gives_back_memory
from gpu_rf.core.held_out import Groups, Loss
from gpu_rf.estimators.base import BaseForest, require_forest

# The most sums, one for each tree, group and output, to ask of a backend at once.
SUMS_AT_ONCE = 2**20


@gives_back_memory
def oob_permutation_importance(
    forest: BaseForest,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    sample_group: Any = None,
    groups: Mapping[str, Iterable[int | str]] | Iterable[Iterable[int | str]] | None = None,
) -> Bunch:
    """How much each tree's out-of-bag error rises when a feature is shuffled among those rows.

    The error is the share of wrong labels or the mean squared error, averaged over outputs. The
    forest's seed fixes the shuffles.

    Parameters
    ----------
    forest : fitted forest
    X, y : the data that it was fitted on
        Any other raises `ValueError`.
    sample_weight : the weights that it was fitted with, or None
        A forest needs them if it was saved without them. It adds `class_weight` itself.
    sample_group : the ids of the rows' groups that it was fitted with, or None
        A forest needs them if it was saved without them.
    groups : list of lists of columns, dict of them by name, or None
        Columns to shuffle together, by name or number. None shuffles each column alone.

    Returns
    -------
    Bunch
        `importances` is (features or groups, trees), without any tree that left out no row.
        `importances_mean` and `importances_std` are over those trees. `feature_names` names them.
    """
    require_forest(forest)
    check_is_fitted(forest)
    names, shuffled = _named_groups(forest, groups)
    with training_data(forest, X, y, sample_weight, sample_group) as data:
        rises = error_rises(data, shuffled)
    return Bunch(
        importances_mean=rises.mean(axis=1),
        importances_std=_std(rises),
        importances=rises,
        feature_names=names,
    )


def mean_importances(data: TrainingData) -> NDArray[np.float64]:
    n_features = data.forest.n_features
    return error_rises(data, Groups.alone(np.arange(n_features), n_features)).mean(axis=1)


def error_rises(data: TrainingData, groups: Groups) -> NDArray[np.float64]:
    """(groups, trees that left out a row): the rise in error when a group is shuffled."""
    held_out = data.held_out
    shuffler = data.shuffler(groups, Loss.MISMATCH if held_out.n_classes else Loss.SQUARED_ERROR)
    rises = []
    for part, first_tree in data.parts(max(1, SUMS_AT_ONCE // (len(groups) * held_out.n_outputs))):
        sums, n_rows = shuffler.shuffle_groups(part, first_tree)
        rises.append(held_out.mean_over_outputs(sums[n_rows > 0]) / n_rows[n_rows > 0, None])
    if not any(map(len, rises)):
        raise ValueError(NO_ROW_LEFT_OUT)
    return np.ascontiguousarray(np.concatenate(rises).T)


def _std(rises: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each row's standard deviation. It scales first, since squaring could overflow."""
    exponents = np.frexp(np.abs(rises).max(axis=1))[1]
    return np.ldexp(np.ldexp(rises, -exponents[:, None]).std(axis=1), exponents)


def _named_groups(forest: BaseForest, groups: Any) -> tuple[NDArray[np.object_], Groups]:
    names, n_features = feature_names(forest), forest.n_features_in_
    if groups is None:
        return names, Groups.alone(np.arange(n_features), n_features)
    listed = list(groups.values() if isinstance(groups, Mapping) else groups)
    members = [
        forest.schema_.columns([group] if np.isscalar(group) else group, "groups")
        for group in listed
    ]
    if not (members and all(members)):
        raise ValueError("groups must have at least one group, and each group at least one column.")
    of_feature = np.full(n_features, -1, np.int32)
    for number, columns in enumerate(members):
        if taken := [column for column in columns if of_feature[column] >= 0]:
            raise ValueError(f"groups has {forest.schema_.describe(taken[0])} in two groups.")
        of_feature[columns] = number
    labels = groups if isinstance(groups, Mapping) else (", ".join(names[own]) for own in members)
    first_features = np.array(list(map(min, members)), np.uint32)
    return np.fromiter(labels, object), Groups(of_feature, first_features)
