"""Hold stored growth rules to the bounds that a fit gives them."""

from math import inf
from numbers import Real

from gpu_rf.core.rules import GrowthRules
from gpu_rf.io.errors import require
from gpu_rf.io.forest_checks import is_count
from gpu_rf.limits import MAX_DRAWS, MAX_DRAWS_PER_ROW, MAX_ROWS


def check_rules(rules: GrowthRules, n_rows: int, n_features: int) -> None:
    """Raises `ModelFileError`. The classes, outputs and levels are checked against the trees."""
    counts = {
        "seed": (0, 2**64 - 1),
        "n_draws": (1, min(MAX_DRAWS, MAX_DRAWS_PER_ROW * n_rows)),
        "n_groups": (1, n_rows),
        "max_features": (1, n_features),
        "max_depth": (1, n_rows),
        "max_leaf_nodes": (2, n_rows + 1),
        "min_samples_split": (2, n_rows + 1),
        "min_samples_leaf": (1, n_rows),
        "measured_rows": (0, MAX_ROWS),
    }
    for name, bounds in counts.items():
        value = getattr(rules, name)
        is_unset = value is None and name in ("n_draws", "n_groups", "max_depth", "max_leaf_nodes")
        require(is_unset or is_count(value, *bounds), f"its {name} is out of range")
    by_class = rules.class_draws
    require(
        isinstance(rules.with_replacement, bool)
        and isinstance(rules.rests_heavy_rows, bool)
        and (rules.with_replacement or (rules.n_draws or inf) <= (rules.n_groups or n_rows))
        and all(is_count(n_draws, 0, MAX_DRAWS) for n_draws in by_class)
        and (not by_class or (len(by_class), sum(by_class)) == (rules.n_classes, rules.n_draws)),
        "its bags can't be drawn",
    )
    for name in ("min_weight_fraction_leaf", "min_impurity_decrease", "ccp_alpha"):
        value = getattr(rules, name)
        require(isinstance(value, Real) and 0 <= float(value) < inf, f"its {name} is out of range")
    require(
        len(rules.monotonic) in (0, n_features) and set(rules.monotonic) <= {-1, 0, 1},
        "its monotonic constraints don't match its columns",
    )
