"""Permutation importance on each tree's left-out rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from gpu_rf.analysis.refits import refits_on_shuffled_targets
from gpu_rf.analysis.training_data import (
    NO_ROW_LEFT_OUT,
    TrainingData,
    feature_names,
    training_data,
)
from gpu_rf.backends.selection import gives_back_memory
from gpu_rf.core.held_out import STEP_BITS, Groups, Loss
from gpu_rf.core.votes import Voting
from gpu_rf.estimators.base import BaseForest, require_forest
from gpu_rf.training.parameters import checked_voting, is_integer, refuse
from gpu_rf.training.scorers import ACCURACY, Scoring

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
    scoring: Any = None,
    n_refits: int = 0,
) -> Bunch:
    """How much each tree's out-of-bag error rises when a feature is shuffled among those rows.

    The forest's seed fixes the shuffles.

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
    scoring : str, scorer or None, default=None
        None is the forest's `scoring`, and by default squared error: half that of the class
        shares, or that of the means. "accuracy" is the share of wrong labels. Both are averaged
        over outputs. Any other scorer is asked about the whole forest, and not each tree.
    n_refits : int, default=0
        How many forests to grow on shuffled targets, for p-values. The least is 1 / (1 + this).

    Returns
    -------
    Bunch
        `importances` is (features or groups, trees), without any tree that left out no row.
        For a scorer of the whole forest, it has one column. `importances_mean` and
        `importances_std` are over the columns. `feature_names` names the rows. With `n_refits`,
        there are `p_values`, and the refits' means as `null_importances`: (features, refits).
    """
    require_forest(forest)
    check_is_fitted(forest)
    names, shuffled = _named_groups(forest, groups)
    checked = scoring_for(forest, scoring)
    voting = checked_voting(forest.voting) if forest.forest_.n_classes else "soft"
    if not (is_integer(n_refits) and n_refits >= 0):
        refuse("n_refits", n_refits, "an integer of at least 0")
    with training_data(forest, X, y, sample_weight, sample_group) as data:
        checked.require_scorable(data.plan)
        rises = error_rises(data, shuffled, checked, voting)
        refits = refits_on_shuffled_targets(forest, data, n_refits)
        nulls = [error_rises(own, shuffled, checked, voting).mean(axis=1) for own in refits]
    result = Bunch(
        importances_mean=rises.mean(axis=1),
        importances_std=_std(rises),
        importances=rises,
        feature_names=names,
    )
    if nulls:
        result.null_importances = np.transpose(nulls)
        n_lower = (result.null_importances < result.importances_mean[:, None]).sum(axis=1)
        result.p_values = (1 + n_refits - n_lower) / (1 + n_refits)
    return result


def scoring_for(forest: BaseForest, scoring: Any) -> Scoring:
    """An analysis's `scoring`, or else the forest's."""
    asked = forest.scoring if scoring is None else scoring
    return Scoring.checked(asked, forest._predicts_classes)  # noqa: SLF001


def mean_importances(
    data: TrainingData, scoring: Scoring | None = None, voting: Voting = "soft"
) -> NDArray[np.float64]:
    """Each feature's. Without a `scoring`, it is by squared error."""
    n_features = data.forest.n_features
    groups = Groups.alone(np.arange(n_features), n_features)
    scoring = scoring or Scoring.checked(None, bool(data.plan.classes))
    return error_rises(data, groups, scoring, voting).mean(axis=1)


def error_rises(
    data: TrainingData, groups: Groups, scoring: Scoring, voting: Voting
) -> NDArray[np.float64]:
    """The rise in error when a group is shuffled: (groups, trees that left out a row, or 1)."""
    if scoring.is_on_host:
        return _score_falls(data, groups, scoring, voting)[:, None]
    if not data.plan.classes:
        return _loss_rises(data, groups, Loss.SQUARED_ERROR)
    if scoring.name == ACCURACY:
        return _loss_rises(data, groups, Loss.MISMATCH)
    return np.ldexp(_loss_rises(data, groups, Loss.SHARE_ERROR), -STEP_BITS)


def _score_falls(
    data: TrainingData, groups: Groups, scoring: Scoring, voting: Voting
) -> NDArray[np.float64]:
    """Score the whole forest: a ranking or a log loss says little of one tree's pure leaves."""
    predictions = data.codes.shuffled_predictions(data.held_out, data.forest, voting, groups)
    plain = next(predictions)
    if np.isnan(plain[:, 0]).all():
        raise ValueError(NO_ROW_LEFT_OUT)
    if np.isnan(score := scoring.score(data.plan, plain)):
        raise ValueError(no_score(scoring))
    return score - np.array([scoring.score(data.plan, shuffled) for shuffled in predictions])


def no_score(scoring: Scoring) -> str:
    return (
        f"scoring={scoring.name!r} has no value on the rows that the trees left out, which may "
        "lack a class. Grow more trees, or use another scorer."
    )


def _loss_rises(data: TrainingData, groups: Groups, loss: Loss) -> NDArray[np.float64]:
    held_out, shuffler = data.held_out, data.shuffler(groups, loss)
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
