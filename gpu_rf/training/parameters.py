"""Check an estimator's parameters, and turn them into the rules of one fit."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from math import ceil, inf, isqrt
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn, get_args

import numpy as np
from sklearn.utils import check_random_state

from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.votes import Voting
from gpu_rf.data.schema import Schema

CLASSIFIER_CRITERIA = {
    "gini": Criterion.GINI,
    "entropy": Criterion.ENTROPY,
    "log_loss": Criterion.ENTROPY,
}
REGRESSOR_CRITERIA = {
    "squared_error": Criterion.VARIANCE,
    "friedman_mse": Criterion.VARIANCE,
    "poisson": Criterion.POISSON,
}
FEATURE_COUNTS: dict[str, Callable[[int], int]] = {
    "sqrt": isqrt,
    "half_sqrt": lambda n_features: isqrt(n_features) // 2,
    "double_sqrt": lambda n_features: isqrt(4 * n_features),
    "log2": lambda n_features: n_features.bit_length() - 1,
}
BYTE_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
BYTE_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}


class Draws(NamedTuple):
    """The fields of `GrowthRules` that have these names. draws.py counts them."""

    n_draws: int | None
    with_replacement: bool = True
    class_draws: tuple[int, ...] = ()
    n_groups: int | None = None


def growth_rules(
    parameters: Mapping[str, Any],
    criterion: Criterion,
    seed: int,
    n_rows: int,
    schema: Schema,
    classes_per_output: Sequence[int],
    draws: Draws,
) -> GrowthRules:
    """Check the growth parameters for data of this shape. Sizes are clipped, so all fit 32 bits.

    `n_rows` leaves out the rows of weight 0. A regressor's outputs each have 0 classes.
    """
    n_outputs, n_classes = len(classes_per_output), sum(classes_per_output)
    if criterion is Criterion.GINI and list(classes_per_output) == [2]:
        criterion = Criterion.TWO_CLASS_GINI
    max_leaf_nodes = _max_leaf_nodes(parameters["max_leaf_nodes"], n_rows)
    return GrowthRules(
        criterion=criterion,
        n_classes=n_classes,
        max_features=_max_features(parameters["max_features"], schema),
        **draws._asdict(),
        max_depth=_max_depth(parameters["max_depth"], max_leaf_nodes, n_rows),
        min_samples_split=_min_samples_split(parameters["min_samples_split"], n_rows),
        min_samples_leaf=_min_samples_leaf(parameters["min_samples_leaf"], n_rows),
        min_impurity_decrease=not_negative(parameters, "min_impurity_decrease"),
        min_weight_fraction_leaf=_weight_fraction(parameters["min_weight_fraction_leaf"]),
        balance_bags=balances_bags(parameters),
        n_outputs=n_outputs,
        output_classes=tuple(classes_per_output) if n_classes and n_outputs > 1 else (),
        categorical=schema.level_counts(ordered=False),
        ordered=schema.level_counts(ordered=True),
        monotonic=_monotonic(parameters["monotonic_cst"], schema, classes_per_output),
        max_leaf_nodes=max_leaf_nodes,
        ccp_alpha=not_negative(parameters, "ccp_alpha"),
        seed=seed,
    )


def balances_bags(parameters: Mapping[str, Any]) -> bool:
    """Whether to balance classes in each bag. Without bootstrap, the rows' weights do it."""
    class_weight = parameters.get("class_weight")
    is_asked = isinstance(class_weight, str) and class_weight == "balanced_subsample"
    return is_asked and flag(parameters, "bootstrap")


def flag(parameters: Mapping[str, Any], name: str) -> bool:
    if not isinstance(parameters[name], bool | np.bool_):
        refuse(name, parameters[name], "True or False")
    return bool(parameters[name])


def not_negative(parameters: Mapping[str, Any], name: str) -> float:
    value = parameters[name]
    if not (is_number(value) and 0 <= value < inf):
        refuse(name, value, "a finite number of at least 0")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        refuse(name, value, "one of " + ", ".join(map(repr, choices)))


def checked_criterion(name: Any, is_classifier: bool) -> Criterion:
    if isinstance(name, str) and name == "absolute_error" and not is_classifier:
        raise ValueError(
            "criterion='absolute_error' is not supported: it needs the median of each side of "
            "every candidate split, which the sums in a histogram can't give. Use "
            "'squared_error', with a larger min_samples_leaf or a transformed y for outliers."
        )
    criteria = CLASSIFIER_CRITERIA if is_classifier else REGRESSOR_CRITERIA
    check_choice("criterion", name, criteria)
    return criteria[name]


def checked_voting(voting: Voting) -> Voting:
    check_choice("voting", voting, get_args(Voting))
    return voting


def tree_count(n_estimators: Any) -> int:
    if not (is_integer(n_estimators) and n_estimators >= 1):
        refuse("n_estimators", n_estimators, "an integer of at least 1")
    return int(n_estimators)


def shows_progress(verbose: Any) -> bool:
    if not (isinstance(verbose, Integral | np.bool_) and int(verbose) >= 0):
        refuse("verbose", verbose, "a boolean or an integer of at least 0")
    return bool(verbose)


def job_count(n_jobs: Any) -> int | None:
    if not (n_jobs is None or (is_integer(n_jobs) and n_jobs != 0)):
        refuse("n_jobs", n_jobs, "None or an integer other than 0")
    return None if n_jobs is None else int(n_jobs)


def memory_budget(max_device_memory: Any) -> int | None:
    """`max_device_memory` in bytes."""
    if max_device_memory is None:
        return None
    size = max_device_memory
    if isinstance(size, str):
        parts = re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]+)\s*", size.lower())
        if parts and parts[2] in BYTE_UNITS:
            size = float(parts[1]) * BYTE_UNITS[parts[2]]
    if not (is_number(size) and 1 < size < inf):
        refuse("max_device_memory", max_device_memory, "None, bytes, or text such as '4GiB'")
    return int(size)


def _max_features(value: Any, schema: Schema) -> int:
    n_features = schema.n_features
    if value is None:
        count = n_features
    elif isinstance(value, str) and value in FEATURE_COUNTS:
        # A category counts as the two-valued features that could spell its levels.
        unordered = schema.level_counts(ordered=False)
        n_more = sum(max(n_levels - 1, 1).bit_length() - 1 for _, n_levels in unordered)
        count = FEATURE_COUNTS[value](n_features + n_more)
    elif is_integer(value) and value >= 1:
        count = int(value)
    elif _is_float(value) and 0 < value <= 1:
        count = int(value * n_features)
    else:
        names = ", ".join(map(repr, FEATURE_COUNTS))
        refuse(
            "max_features", value, f"{names}, None, an integer of at least 1 or a float in (0, 1]"
        )
    return min(max(count, 1), n_features)


def _max_depth(value: Any, max_leaf_nodes: int | None, n_rows: int) -> int | None:
    if not (value is None or (is_integer(value) and value >= 1)):
        refuse("max_depth", value, "None or an integer of at least 1")
    if max_leaf_nodes is not None:
        return min(int(value or n_rows), max_leaf_nodes - 1)
    return None if value is None else min(int(value), n_rows)


def _max_leaf_nodes(value: Any, n_rows: int) -> int | None:
    if value is None:
        return None
    if not (is_integer(value) and value >= 2):
        refuse("max_leaf_nodes", value, "None or an integer of at least 2")
    return min(int(value), n_rows + 1)


def _min_samples_split(value: Any, n_rows: int) -> int:
    if is_integer(value) and value >= 2:
        return min(int(value), n_rows + 1)
    if _is_float(value) and 0 < value <= 1:
        return max(ceil(value * n_rows), 2)
    refuse("min_samples_split", value, "an integer of at least 2 or a float in (0, 1]")


def _min_samples_leaf(value: Any, n_rows: int) -> int:
    if is_integer(value) and value >= 1:
        return min(int(value), n_rows)
    if _is_float(value) and 0 < value < 1:
        return ceil(value * n_rows)
    refuse("min_samples_leaf", value, "an integer of at least 1 or a float in (0, 1)")


def _weight_fraction(value: Any) -> float:
    if not (is_number(value) and 0 <= value <= 0.5):
        refuse("min_weight_fraction_leaf", value, "a number in [0, 0.5]")
    return float(value)


def _monotonic(value: Any, schema: Schema, classes_per_output: Sequence[int]) -> tuple[int, ...]:
    if value is None:
        return ()
    if len(classes_per_output) > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if classes_per_output[0] > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification."
        )
    if hasattr(value, "keys"):  # A pandas Series goes by its index, as a dict does.
        by_key, trends = dict(value), np.zeros(schema.n_features, object)
        trends[schema.columns(by_key, "monotonic_cst")] = list(by_key.values())
    else:
        trends = np.asarray(value, object)
    if trends.shape != (schema.n_features,):
        raise ValueError(
            f"monotonic_cst has shape {trends.shape} but the input data X has "
            f"{schema.n_features} features."
        )
    if not all(trend in (-1, 0, 1) for trend in trends):
        refuse("monotonic_cst", value, "None, or -1, 0 or 1 for each feature")
    for feature, _ in schema.level_counts(ordered=False):
        if trends[feature]:
            raise ValueError(
                f"monotonic_cst constrains {schema.describe(feature)}, which is categorical and "
                "has no order. Give it an ordered dtype, or pass numbers."
            )
    return tuple(map(int, trends)) if trends.any() else ()


def checked_seed(random_state: Any) -> int:
    if is_integer(random_state) and 0 <= random_state < 2**64:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**64, dtype=np.uint64))
    refuse("random_state", random_state, "None, a RandomState or an integer in [0, 2**64)")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def is_integer(value: Any) -> bool:
    return is_number(value) and isinstance(value, Integral)


def _is_float(value: Any) -> bool:
    return is_number(value) and not isinstance(value, Integral)


def refuse(name: str, value: Any, expected: str) -> NoReturn:
    raise ValueError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")
