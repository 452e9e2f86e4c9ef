"""Plots in the style of scikit-learn's displays. They need matplotlib: `gpu-rf[plot]`.

`plot` draws on `ax`, or on a new figure, sets `ax_` and `figure_`, and returns the display. Its
other keywords go to the matplotlib call that draws the data.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpu_rf.analysis.importance import oob_permutation_importance
from gpu_rf.analysis.interactions import interaction_strength
from gpu_rf.analysis.training_data import feature_names

# A map's colours reach at least this strength, so that one of pure noise looks blank.
LEAST_COLOUR_RANGE = 0.02


class _Display:
    def _axes(self, ax: Any, size: tuple[float, float] = (6.4, 4.0)) -> Any:
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError('Plots need matplotlib: pip install "gpu-rf[plot]".') from error
            _, ax = pyplot.subplots(figsize=size, layout="compressed")
        self.ax_, self.figure_ = ax, ax.figure
        return ax


class OOBCurveDisplay(_Display):
    """The out-of-bag score after each tree. Those that are NaN are left out."""

    def __init__(self, scores: ArrayLike, score_name: str = "score") -> None:
        self.scores, self.score_name = np.asarray(scores), score_name

    @classmethod
    def from_estimator(cls, forest: Any, *, ax: Any = None, **kwargs: Any) -> Self:
        check_is_fitted(forest, "oob_curve_", msg="Fit this %(name)s with oob_score=True first.")
        name = "accuracy" if is_classifier(forest) else "R²"
        if isinstance(forest.oob_score, str):
            name = forest.oob_score
        elif callable(forest.oob_score):
            name = getattr(forest.oob_score, "__name__", "score")
        return cls(forest.oob_curve_, name).plot(ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        ax = self._axes(ax)
        taken = np.flatnonzero(~np.isnan(self.scores))
        style = {"marker": "."} if 2 * len(taken) <= len(self.scores) else {}
        (self.line_,) = ax.plot(taken + 1, self.scores[taken], **style | kwargs)
        ax.set(xlabel="Trees", ylabel=f"Out-of-bag {self.score_name}")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.grid(alpha=0.3)
        return self


class OOBImportanceDisplay(_Display):
    """The highest importances as bars, with one standard deviation over the trees to each side."""

    def __init__(
        self, importances_mean: ArrayLike, importances_std: ArrayLike, feature_names: Sequence[str]
    ) -> None:
        self.importances_mean = np.asarray(importances_mean)
        self.importances_std = np.asarray(importances_std)
        self.feature_names = np.asarray(feature_names, object)

    @classmethod
    def from_estimator(
        cls,
        forest: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        sample_group: Any = None,
        groups: Any = None,
        scoring: Any = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        return cls.from_result(
            oob_permutation_importance(
                forest,
                X,
                y,
                sample_weight=sample_weight,
                sample_group=sample_group,
                groups=groups,
                scoring=scoring,
            ),
            ax=ax,
            **kwargs,
        )

    @classmethod
    def from_result(cls, result: Any, *, ax: Any = None, **kwargs: Any) -> Self:
        """From what `oob_permutation_importance` returned."""
        display = cls(result.importances_mean, result.importances_std, result.feature_names)
        return display.plot(ax, **kwargs)

    def plot(self, ax: Any = None, *, max_features: int = 20, **kwargs: Any) -> Self:
        shown = np.argsort(-self.importances_mean, kind="stable")[:max_features][::-1]
        ax = self._axes(ax, (6.4, 1.2 + 0.24 * len(shown)))
        style = {"xerr": self.importances_std[shown], "error_kw": {"linewidth": 1, "capsize": 2}}
        self.bars_ = ax.barh(np.arange(len(shown)), self.importances_mean[shown], **style | kwargs)
        ax.set_yticks(np.arange(len(shown)), self.feature_names[shown])
        ax.set_xlabel(
            "Rise in error" + " (mean ± SD over trees)" * bool(self.importances_std.any())
        )
        ax.axvline(0, color="black", linewidth=0.8)
        ax.margins(y=0.02)
        return self


class SelectionPathDisplay(_Display):
    """Each round's out-of-bag error against its number of features, with the winner marked."""

    def __init__(self, n_features: ArrayLike, errors: ArrayLike, best_round: int) -> None:
        self.n_features, self.errors = np.asarray(n_features), np.asarray(errors)
        self.best_round = best_round

    @classmethod
    def from_estimator(cls, selector: Any, *, ax: Any = None, **kwargs: Any) -> Self:
        check_is_fitted(selector)
        sizes = [len(subset) for subset in selector.subsets_]
        return cls(sizes, selector.oob_errors_, selector.best_round_).plot(ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        ax = self._axes(ax)
        (self.line_,) = ax.plot(self.n_features, self.errors, **{"marker": "."} | kwargs)
        size, error = self.n_features[self.best_round], self.errors[self.best_round]
        ring = {"s": 120, "facecolors": "none", "edgecolors": "C3", "linewidths": 1.5, "zorder": 3}
        ax.scatter(size, error, label=f"Kept: {size} of {self.n_features.max()}", **ring)
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:,g}")
        ax.set(xlabel="Features", ylabel="Selection error (optimistic)")
        ax.grid(alpha=0.3)
        ax.legend()
        return self


class InteractionDisplay(_Display):
    """A map of the features with the strongest interactions, in the order of the columns."""

    def __init__(self, strengths: ArrayLike, feature_names: Sequence[str]) -> None:
        self.strengths = np.asarray(strengths)
        self.feature_names = np.asarray(feature_names, object)

    @classmethod
    def from_estimator(
        cls,
        forest: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        sample_group: Any = None,
        top_k: int | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        strengths = interaction_strength(
            forest, X, y, sample_weight=sample_weight, sample_group=sample_group, top_k=top_k
        )
        display = cls(strengths, feature_names(forest).tolist())
        return display.plot(ax, **{"max_features": min(top_k or 20, 20)} | kwargs)

    def plot(self, ax: Any = None, *, max_features: int = 20, **kwargs: Any) -> Self:
        strongest = np.maximum(self.strengths.max(axis=1), -self.strengths.min(axis=1))
        shown = np.sort(np.argsort(-strongest, kind="stable")[:max_features])
        ax, reach = self._axes(ax, (7.2, 5.6)), max(strongest.max(), LEAST_COLOUR_RANGE)
        style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        self.image_ = ax.imshow(self.strengths[np.ix_(shown, shown)], **style | kwargs)
        places, names = np.arange(len(shown)), self.feature_names[shown]
        ax.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(places, names)
        self.figure_.colorbar(self.image_, ax=ax, label="Share of the target's variance")
        return self
