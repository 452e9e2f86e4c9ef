"""The classifiers."""

from collections.abc import Callable, Mapping
from functools import partialmethod
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.selection import as_matrix, as_result, to_host
from gpu_rf.core.outputs import class_starts
from gpu_rf.core.votes import Voting
from gpu_rf.data.targets import encode_outputs
from gpu_rf.estimators.base import BaseForest
from gpu_rf.estimators.prediction import Walk
from gpu_rf.inspection.model import output_classes
from gpu_rf.training.parameters import checked_voting


class RandomForestClassifier(ClassifierMixin, BaseForest):
    """A random forest of classification trees, the same on a GPU as on a CPU.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The impurity that splits lower. The last two are the same.
    max_depth : int or None, default=None
        The most splits on a path from the root.
    min_samples_split : int or float, default=2
        The fewest distinct rows in a node that splits. A float is a share of all rows.
    min_samples_leaf : int or float, default=1
        The fewest distinct rows in a leaf. A float is a share of all rows.
    min_weight_fraction_leaf : float, default=0.0
        The least share of a tree's weight in a leaf.
    max_features : {"sqrt", "half_sqrt", "double_sqrt", "log2"}, int, float or None, default="sqrt"
        How many features each node tries. A float is a share of them, and None is all.
    max_leaf_nodes : int or None, default=None
        The most leaves of a tree. The splits that gain most are kept.
    min_impurity_decrease : float, default=0.0
        The least fall in impurity, weighted by the node's share of the draws, worth a split.
    ccp_alpha : float, default=0.0
        What each leaf costs, in minimal cost-complexity pruning.
    monotonic_cst : array-like of shape (n_features,), dict or None, default=None
        1 where the second class's probability may only rise with a feature, -1 where it may only
        fall, and 0 elsewhere. A dict is by column name or number.
    categorical_features : array-like or None, default=None
        The names, numbers or mask of more columns to read as categories. A frame's categorical
        columns always are, and so is text that is neither numbers nor times.
    missing_values : number, str, list, dict or None, default=None
        Values of the features that mean no value, such as -999 or "unknown". A dict is by column
        name or number.
    decimal : str, default="."
        The decimal mark of numbers that come as text.
    thousands : str or None, default=None
        The mark between groups of three digits, in numbers that come as text.
    date_format : str, list of str or None, default=None
        The format of times that come as text other than ISO 8601, such as "%d/%m/%Y". Each column
        takes the first that fits it.
    bootstrap : bool, default=True
        Whether each tree draws its rows, or takes every row once.
    replace : bool, default=True
        Whether a tree may draw a row again.
    max_samples : int, float, dict or None, default=None
        The draws for each tree. A float is a multiple of the rows. None is 1.0, or 0.632 without
        replacement. A dict gives each class its own draws. With groups, it counts groups.
    class_weight : {"balanced", "balanced_subsample"}, dict, list of dicts or None, default=None
        A factor on the weight of each class's rows. The presets give all classes the same weight,
        in the data or in each tree's bag. Several outputs take a dict each.
    oob_score : bool, str or callable, default=False
        Whether to score each row with the trees that did not draw it. True gives accuracy or R².
        In Python, it may be a scorer name such as "roc_auc", a scorer, or `metric(y_true, y_pred)`.
    early_stopping : bool, default=False
        Whether to stop growing once the out-of-bag score levels off.
    scoring : str, scorer or None, default=None
        What early stopping, importance and feature selection go by: one of scikit-learn's scorers,
        such as "accuracy" or "roc_auc". None is squared error, of the probabilities for classes.
    n_iter_no_change : int, default=50
        The trees in a window. Growth stops when a window's mean score is no better than the last.
    tol : float, default=1e-4
        The least rise that counts as a better score. For squared error, it is a share of the
        target's variance.
    warm_start : bool, default=False
        Whether `fit` keeps the trees that it has, and adds more up to `n_estimators`.
    voting : {"soft", "hard", "confidence"}, default="soft"
        What a tree casts: its leaf's class shares, one vote for the leaf's top class, or that
        vote weighted by the class's share.
    random_state : int, RandomState or None, default=None
        An integer fixes the forest, bit for bit, on every device.
    device : str or list of str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N". "cuda:all", or a list of "cuda:N", shares out the work.
    max_device_memory : int, str or None, default=None
        The most GPU memory to use, as bytes or text such as "4GiB". None is all that is free.
    n_jobs : int or None, default=None
        The threads of the CPU backend. None is one, and -1 is all cores.
    verbose : int or bool, default=0
        Whether to show a progress bar on stderr.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, ascending. With several outputs, a list of these.
    n_classes_ : int or list of int
    n_outputs_ : int
    n_estimators_ : int
        The number of trees that were kept.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if X was a data frame with text column names.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the fall in impurity.
    oob_score_, oob_curve_, oob_decision_function_
        The out-of-bag score, that score after each tree, and each row's class shares. Present
        with `oob_score` or `early_stopping`.
    is_categorical_ : ndarray of shape (n_features,) or None
    schema_ : Schema
        The kind of each column, and the levels of the categorical ones.
    forest_ : Forest
        The trees, as flat arrays on the host.
    seed_ : int
        The `random_state` that grows this forest again.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    """

    _predicts_classes: ClassVar = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        missing_values: Any = None,
        decimal: str = ".",
        thousands: str | None = None,
        date_format: str | list[str] | None = None,
        bootstrap: bool = True,
        replace: bool = True,
        max_samples: float | Mapping[Any, float] | None = None,
        class_weight: Any = None,
        oob_score: bool | str | Callable[..., float] = False,
        early_stopping: bool = False,
        scoring: str | Callable[..., float] | None = None,
        n_iter_no_change: int = 50,
        tol: float = 1e-4,
        warm_start: bool = False,
        voting: Voting = "soft",
        random_state: int | np.random.RandomState | None = None,
        device: str | list[str] = "auto",
        max_device_memory: int | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Any) -> Any:
        """(rows,) or (rows, outputs): the label with most votes, the first in `classes_` on a tie.

        Numeric and boolean labels come back where X lies, and others on the host.
        """
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        # A walk may be sent to a cluster, so it holds no estimator.
        voting, labels = checked_voting(self.voting), self.classes_
        labels = np.concatenate(labels) if self.n_outputs_ > 1 else labels
        return self._predict(
            X, lambda predictor, matrix: predictor.predict_class(matrix, voting, labels)
        )

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes) float64, where X lies: each class's share of the vote.

        With several outputs, a list of these.
        """
        voting = checked_voting(self.voting)
        return self._by_output(X, lambda predictor, matrix: predictor.predict_proba(matrix, voting))

    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of `predict_proba(X)`, with -inf for a class that has no vote."""
        shares = self.predict_proba(X)
        return (
            list(map(self._logarithm, shares)) if self.n_outputs_ > 1 else self._logarithm(shares)
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose every output `predict(X)` gets right.

        Each argument may lie on the host or on a GPU.
        """
        y, predicted, weights = self._scoring_vectors(X, y, sample_weight)
        for given, fitted in zip(encode_outputs(y)[0], output_classes(self), strict=True):
            if isinstance(given[0], str) != isinstance(fitted[0], str):
                raise ValueError(
                    f"y has labels such as {given[0]!r}, and the forest was fitted on labels such "
                    f"as {fitted[0]!r}. Text never equals a label that is not text."
                )
        is_right = (predicted == y).reshape(len(y), -1).all(axis=1)
        return float(np.average(is_right, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @staticmethod
    def _logarithm(shares: Any) -> Any:
        """Take the logarithm on the host, since a GPU's may differ in the last bit."""
        with np.errstate(divide="ignore"):
            return as_result(np.log(to_host(shares)), shares)

    def _by_output(self, X: Any, walk: Walk) -> Any:
        """Run `walk`, which gives (rows, classes). With several outputs, split that into a list."""
        by_class = self._predict(X, walk)
        if self.n_outputs_ == 1:
            return by_class
        columns, starts = as_matrix(by_class), class_starts(self.forest_).tolist()
        return [as_result(columns[:, start:end], X) for start, end in pairwise(starts)]


class ExtraTreesClassifier(RandomForestClassifier):
    """A `RandomForestClassifier` that draws each feature's threshold at random, in every node.

    The threshold is uniform between the node's least and greatest value. The parameters and
    attributes are the same, except that `bootstrap` is False by default.
    """

    _random_thresholds: ClassVar = True
    __init__ = partialmethod(RandomForestClassifier.__init__, bootstrap=False)  # type: ignore[assignment]
