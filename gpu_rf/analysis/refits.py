"""Forests grown on shuffled targets, which show what importance chance alone gives."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpu_rf.analysis.training_data import TrainingData
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, starts_of
from gpu_rf.core.held_out import HeldOut
from gpu_rf.estimators.base import BaseForest
from gpu_rf.estimators.fitting import recipe_of
from gpu_rf.training.plan import Plan
from gpu_rf.training.sources import LocalSource
from gpu_rf.training.trainer import train
from gpu_rf.training.validation import Validation

REFIT_STREAM = 64  # of the seed


def refits_on_shuffled_targets(
    model: BaseForest, data: TrainingData, n_refits: int
) -> Iterator[TrainingData]:
    """Each has the model's codes, rules and number of trees."""
    for number in range(n_refits):
        recipe = replace(
            recipe_of(model), n_trees=data.forest.n_trees, validation=Validation(), verbose=False
        )
        plan = shuffled_targets(data.plan, number)
        forest = train(recipe, LocalSource(recipe, plan, data.codes, model.device_)).forest
        held_out = HeldOut(data.codes, plan.targets, plan.weights, plan.rules, plan.groups)
        yield TrainingData(forest, data.codes, held_out, plan)


def shuffled_targets(plan: Plan, number: int) -> Plan:
    """Each row, or each group of rows, takes another's targets. Rows of weight 0 keep theirs.

    A group's targets are alike, and a shuffle that parted them would give too small a spread. A
    row's weight may follow from its class, so it moves too.
    """
    sources = np.arange(plan.n_rows)
    rows = sources.copy() if plan.weights is None else np.flatnonzero(plan.weights)
    sizes: Ints = np.ones(len(rows), np.int64)
    if plan.groups is not None:
        rows = rows[plan.groups[rows].argsort(kind="stable")]
        sizes = np.unique(plan.groups[rows], return_counts=True)[1]
    key = streams.stream(streams.stream(plan.rules.seed, REFIT_STREAM), number)
    donors: Ints = (
        streams.permute(key, np.arange(len(sizes)), len(sizes)).astype(np.int64).repeat(sizes)
    )
    # A group's rows are spread evenly over those of its donor.
    starts: Ints = starts_of(sizes)
    places: Ints = np.arange(len(rows)) - starts.repeat(sizes)
    sources[rows] = rows[starts[donors] + places * sizes[donors] // sizes.repeat(sizes)]
    weights = None if plan.weights is None else plan.weights[sources]
    return replace(plan, targets=plan.targets[sources], weights=weights)
