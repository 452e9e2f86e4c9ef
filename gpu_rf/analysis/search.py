"""Tune a forest by its out-of-bag score."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import joblib
import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.selection import gives_back_memory
from gpu_rf.core.arrays import Floats
from gpu_rf.estimators.base import BaseForest, require_forest
from gpu_rf.estimators.fitting import adopt_fit, open_source, recipe_of
from gpu_rf.training.placement import Placement
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.prunings import Pruning
from gpu_rf.training.scorers import Scoring
from gpu_rf.training.sources import TreeSource
from gpu_rf.training.trainer import Fit, train

Setting = Mapping[str, Any]

# These may change the codes, or need the estimator's own checks. Each value starts from X again.
READING = ("categorical_features", "missing_values", "decimal", "thousands", "date_format")
STARTS_AFRESH = (*READING, "class_weight", "monotonic_cst")
# These change no prediction, or only by chance.
NOT_TUNED = (*Placement._fields, "verbose", "warm_start", "oob_score", "scoring", "random_state")
NO_SCORE = (
    "No setting has an out-of-bag score. From {n_rows:,} sample(s), the trees left out no row, or "
    "none of a class that the scorer needs. Grow more trees, or use a smaller max_samples."
)
N_FEATURE_COUNTS, N_TREE_SIZES = 4, 8


def _of_best(name: str) -> Any:
    """A method that calls the best forest's, if this kind of forest has it."""

    def method(self: "OOBSearch", *args: Any, **kwargs: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"Call `best_estimator_.{name}`."
    return available_if(lambda self: hasattr(self.forest, name))(method)


class OOBSearch(MetaEstimatorMixin, BaseEstimator):
    """Find the forest's parameters with the best out-of-bag score, and fit it with them.

    It needs no folds, and X is binned once. Settings that differ only in `n_estimators`,
    `max_depth`, `min_samples_split`, `min_impurity_decrease`, `max_leaf_nodes` and `ccp_alpha`
    are all scored from one growth.

    Parameters
    ----------
    forest : forest with `bootstrap=True`
        It gives the parameters that the grid leaves alone.
    param_grid : dict or list of dicts, default=None
        The values to try, as for `GridSearchCV`. By default, four doublings of `max_features`
        around the forest's own, eight of `min_samples_split` from its own and, with the default
        `scoring` and bags, `max_samples=2.0`.
    scoring : str or scorer, default=None
        A scikit-learn scorer or its name. By default the forest's `scoring`, or else the squared
        error, less the part that comes of a row being left out of only some trees.

    Attributes
    ----------
    best_params_ : dict
        The setting with the highest score, and the first on a tie.
    best_estimator_ : forest
        What a plain fit with `best_params_` gives. It has no `oob_score_`.
    best_index_ : int
        That setting's place in `results_`.
    score_name_ : str
        What the scores are.
    results_ : dict of ndarray
        For each setting: its `params`, each as `param_<name>` too, its `score` and its `rank`.
        The best score is optimistic, since the same rows chose the setting.
    """

    def __init__(self, forest: BaseForest, param_grid: Any = None, scoring: Any = None) -> None:
        self.forest = forest
        self.param_grid = param_grid
        self.scoring = scoring

    @gives_back_memory
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sample_group: Any = None) -> Self:
        """Score every setting, and fit the best. The arguments are those of the forest's `fit`."""
        require_forest(self.forest)
        asked = self.forest.scoring if self.scoring is None else self.scoring
        checked = Scoring.checked(asked, is_classifier(self.forest))
        scoring, data = None if asked is None else checked, (X, y, sample_weight, sample_group)
        base = clone(self.forest).set_params(oob_score=False, warm_start=False)
        base.set_params(random_state=recipe_of(base).seed)
        settings = [{}] if self.param_grid is None else _checked_settings(base, self.param_grid)

        scores: dict[int, float] = {}
        scored_rows: set[str] = set()
        starts = [joblib.hash([own.get(name, ...) for name in STARTS_AFRESH]) for own in settings]
        for places in _grouped(range(len(settings)), starts.__getitem__):
            first = _with(base, settings[places[0]])
            with open_source(first, recipe_of(first), *data) as (source, matrix):
                plan = source.plan
                scored_rows.add(joblib.hash(_weightless_rows(plan)))
                if len(scored_rows) > 1:
                    raise ValueError(
                        "param_grid gives a class the weight 0 in only some settings. Its rows "
                        "would then be left out of their scores, so those can't be compared."
                    )
                if self.param_grid is None:
                    settings = _checked_settings(base, _default_grid(base, plan, scoring))
                    places = list(range(len(settings)))
                recipes = {place: recipe_of(_with(base, settings[place])) for place in places}
                grown = None
                for found, fit in _grow_and_score(source, recipes, scoring):
                    scores |= found
                    if (best := _best(scores)) in found:
                        grown = fit
                    del fit  # So that only the leader's trees stay while the next ones grow.
                if grown:
                    winner = _with(base, settings[best])
                    adopt_fit(winner, _plain_fit(source, recipes[best], grown), matrix)
        if np.isnan(scores[best]):
            raise ValueError(NO_SCORE.format(n_rows=plan.n_rows))

        self.best_index_, self.best_params_ = best, dict(settings[best])
        self.best_estimator_, self.score_name_ = winner, checked.name
        self.results_ = _results(settings, np.array([scores[at] for at in sorted(scores)]))
        return self

    predict = _of_best("predict")
    predict_proba = _of_best("predict_proba")
    predict_log_proba = _of_best("predict_log_proba")
    apply = _of_best("apply")
    save = _of_best("save")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best forest's accuracy or R²."""
        check_is_fitted(self)
        return float(self.best_estimator_.score(X, y, sample_weight))

    @property
    def classes_(self) -> Any:
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        return deepcopy(get_tags(self.forest))


def _default_grid(forest: BaseForest, plan: Plan, scoring: Scoring | None) -> dict[str, list[Any]]:
    """Doublings from the forest's own settings. No growth tries over four times its features."""
    own, n_features = plan.rules.max_features, plan.schema.n_features
    counts = {min(max(round(own * 2.0**step), 1), n_features) for step in range(-3, 3)}
    sizes = [plan.rules.min_samples_split * 2**step for step in range(N_TREE_SIZES)]
    grid: dict[str, list[Any]] = {"max_features": sorted(counts)[-N_FEATURE_COUNTS:]}
    # Only the default score allows for a larger bag leaving each row out of fewer trees.
    if scoring is None and forest.max_samples is None and forest.replace:
        grid["max_samples"] = [None, 2.0]
    return grid | {"min_samples_split": sizes}


def _checked_settings(base: BaseForest, param_grid: Any) -> list[Setting]:
    settings = list(ParameterGrid(param_grid))
    if not settings:
        raise ValueError("param_grid is empty. Pass None for the default grid.")
    for setting in settings:
        if idle := [name for name in NOT_TUNED if name in setting]:
            raise ValueError(f"param_grid has {idle[0]}, which is not a setting to tune.")
        if not recipe_of(_with(base, setting)).parameters["bootstrap"]:
            raise ValueError("OOBSearch needs bootstrap=True, so that each tree leaves rows out.")
    return settings


def _grow_and_score(
    source: TreeSource, recipes: Mapping[int, Recipe], scoring: Scoring | None
) -> Iterator[tuple[dict[int, float], Fit]]:
    """Grow once for the recipes that differ only by a pruning. Yields their scores and the fit."""
    rules = {place: source.replanned(recipe).plan.rules for place, recipe in recipes.items()}

    def growth_of(place: int) -> Any:
        # Clipped leaves, and the tree at which a fit stops, depend on the pruning.
        if rules[place].monotonic or recipes[place].validation.window:
            return place
        return Pruning().on(rules[place]), recipes[place].voting

    for places in _grouped(recipes, growth_of):
        recipe, prunings = recipes[places[0]], [Pruning()]
        if len(places) > 1:
            prunings = [Pruning.of(rules[place]) for place in places]
            parameters = {**recipe.parameters, **vars(Pruning.loosest(prunings))}
            n_trees = max(recipes[place].n_trees for place in places)
            recipe = replace(recipe, parameters=parameters, n_trees=n_trees)
        own = source.replanned(recipe)
        fit = train(recipe, own, by_row=False)
        counts = [min(recipes[place].n_trees, fit.forest.n_trees) for place in places]
        found = own.score_prunings(fit.forest, list(zip(prunings, counts, strict=True)), scoring)
        yield dict(zip(places, found, strict=True)), fit
        del fit


def _plain_fit(source: TreeSource, recipe: Recipe, grown: Fit) -> Fit:
    """The recipe's own fit, with no scores. Pruning `grown` would round its means another way."""
    own = source.replanned(recipe)
    has_all_trees = recipe.validation.window or recipe.n_trees == grown.forest.n_trees
    if own.plan.rules != grown.plan.rules or not has_all_trees:
        grown = train(recipe, own, by_row=False)
    return replace(grown, scores=None)


def _weightless_rows(plan: Plan) -> list[int]:
    return [] if plan.weights is None else np.flatnonzero(plan.weights == 0).tolist()


def _best(scores: Mapping[int, float]) -> int:
    return max(sorted(scores), key=lambda place: np.fmax(scores[place], -np.inf))


def _with(forest: BaseForest, setting: Setting) -> BaseForest:
    other: BaseForest = clone(forest).set_params(**setting)
    return other


def _grouped(places: Iterable[int], key: Callable[[int], Any]) -> list[list[int]]:
    groups = defaultdict(list)
    for place in places:
        groups[key(place)].append(place)
    return list(groups.values())


def _results(settings: Sequence[Setting], scores: Floats) -> dict[str, Any]:
    results: dict[str, Any] = {"params": [dict(setting) for setting in settings]}
    for name in dict.fromkeys(name for setting in settings for name in setting):
        values = np.fromiter((setting.get(name) for setting in settings), object)
        results[f"param_{name}"] = np.ma.array(values, mask=[name not in s for s in settings])
    ranks = rankdata(-np.fmax(scores, -np.inf), "min").astype(np.int64)
    return results | {"score": scores, "rank": ranks}
