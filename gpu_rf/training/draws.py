"""Check the parameters of sampling against the data, and count a tree's draws."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.sampler import RowGroups, Weights
from gpu_rf.data.targets import Labels
from gpu_rf.limits import MAX_DRAWS, MAX_DRAWS_PER_ROW
from gpu_rf.training.parameters import Draws, flag, is_integer, is_number, refuse

# The share of the rows that a bootstrap sample holds.
SHARE_WITHOUT_REPLACEMENT = 0.632


def count_draws(
    parameters: Mapping[str, Any],
    classes: Sequence[Labels],
    targets: NDArray[Any],
    weights: Weights,
    groups: RowGroups,
) -> Draws:
    """Rows of weight 0 count for nothing, and nor do groups that have only those."""
    max_samples, replace = parameters["max_samples"], flag(parameters, "replace")
    if not flag(parameters, "bootstrap"):
        if max_samples is not None:
            refuse("max_samples", max_samples, "None when bootstrap=False")
        if groups is not None or not replace:
            setting = "sample_group (--group)" if replace else "replace=False"
            raise ValueError(
                f"{setting} says how trees draw their rows, and with bootstrap=False every tree "
                "takes them all. Set bootstrap=True."
            )
        return Draws(None)
    counted: Any = slice(None) if weights is None else weights > 0
    n_groups = None if groups is None else int(np.count_nonzero(np.bincount(groups[counted])))
    noun = "row" if groups is None else "group"
    if not isinstance(max_samples, Mapping):
        n_units = n_groups or (len(targets) if weights is None else int(counted.sum()))
        default = 1.0 if replace else SHARE_WITHOUT_REPLACEMENT
        asked = default if max_samples is None else max_samples
        return Draws(_n_draws(asked, n_units, replace, noun), replace, (), n_groups)

    _check_by_class(parameters, classes)
    labels, own = classes[0].tolist(), targets[counted]
    if groups is not None:
        own = _group_classes(groups[counted], own, labels)
    by_class = []
    for label, n_units in zip(labels, np.bincount(own, None, len(labels)).tolist(), strict=True):
        if n_units and label not in max_samples:
            raise ValueError(f"max_samples must give every class its draws, and lacks {label!r}.")
        whose = f" of class {label!r}"
        by_class.append(n_units and _n_draws(max_samples[label], n_units, replace, noun, whose))
    if sum(by_class) > MAX_DRAWS:
        raise ValueError(f"max_samples asks for too many draws. The limit is {MAX_DRAWS:,} in all.")
    return Draws(sum(by_class), replace, tuple(by_class), n_groups)


def _n_draws(asked: Any, n_units: int, replace: bool, noun: str, whose: str = "") -> int:
    if not (is_number(asked) and 0 < asked < inf):
        amount = "an integer of at least 1 or a float above 0"
        expected = f"{amount} for the {noun}s{whose}" if whose else f"None, {amount}, or a dict"
        refuse("max_samples", asked, expected)
    n_draws = int(asked) if is_integer(asked) else float(asked) * n_units
    fault = f"max_samples={asked!r} asks for too many draws from {n_units:,} {noun}s{whose}."
    if n_draws > n_units and not replace:
        raise ValueError(f"{fault} With replace=False, a tree takes each once at most.")
    if n_draws > min(MAX_DRAWS, MAX_DRAWS_PER_ROW * n_units):
        raise ValueError(
            f"{fault} The limit is {MAX_DRAWS_PER_ROW:,} draws for each {noun}, and "
            f"{MAX_DRAWS:,} in all."
        )
    return max(int(n_draws), 1)


def _check_by_class(parameters: Mapping[str, Any], classes: Sequence[Labels]) -> None:
    if len(classes) != 1:
        raise ValueError(
            "max_samples is a dict of each class's draws, which needs a classifier with one output."
        )
    if parameters["class_weight"] is not None:
        raise ValueError(
            "class_weight and a dict in max_samples both set each class's share of a bag. Give "
            "only one of them."
        )


def _group_classes(
    groups: NDArray[np.uint32], targets: NDArray[Any], labels: Sequence[Any]
) -> NDArray[Any]:
    """The class of each group that occurs."""
    of_group = np.full(int(groups.max()) + 1, -1)
    of_group[groups] = targets
    if (is_other := of_group[groups] != targets).any():
        first, second = np.unique(targets[groups == groups[is_other.argmax()]])[:2]
        raise ValueError(
            f"A dict in max_samples draws each class's groups, and a group has both "
            f"{labels[first]!r} and {labels[second]!r}. For mixed groups, use class_weight."
        )
    return of_group[of_group >= 0]
