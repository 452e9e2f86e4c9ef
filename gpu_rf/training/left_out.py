"""Tell, before any tree grows, whether the bags will leave out rows to score."""

import numpy as np

from gpu_rf.core.sampler import Sampler
from gpu_rf.training.plan import Plan

# A class counts as never out of bag if no row of it has this chance to be left out of a tree, and
# the whole forest is not expected to leave out even one.
LEAST_CHANCE = 0.05


def why_none_left_out(plan: Plan, sampler: Sampler, n_trees: int) -> str | None:
    """A message if the bags will leave out no row of some class, or no row at all."""
    rules, chances = plan.rules, sampler.left_out_chances()
    counted = True if plan.weights is None else plan.weights > 0
    if chances.min(initial=1, where=counted) >= LEAST_CHANCE:
        return None
    with np.errstate(divide="ignore", under="ignore"):
        ever = -np.expm1(n_trees * np.log1p(-chances))
    if sampler.groups is not None:  # A group's rows are left out together.
        ever /= np.bincount(sampler.groups)[sampler.groups]
    if chances.max() < LEAST_CHANCE and ever.sum() < 1:
        units = f"{rules.n_groups:,} group(s)" if rules.n_groups else f"{plan.n_rows:,} sample(s)"
        return (
            f"With {rules.n_draws:,} draws a tree from {units}, no row is ever out of bag. Use a "
            "smaller max_samples."
        )
    if not draws_depend_on_class(plan):
        return None
    for labels, own in zip(plan.classes, plan.targets.reshape(plan.n_rows, -1).T, strict=True):
        n_rows, expected, likely = (
            np.bincount(own, np.broadcast_to(by_row, len(own)), len(labels))
            for by_row in (counted, ever, chances >= LEAST_CHANCE)
        )
        if (is_lost := (n_rows > 0) & (expected < 1) & (likely == 0)).any():
            cure = "Use a smaller max_samples" if rules.rests_heavy_rows else "Fit afresh"
            return (
                f"No row of class {labels.tolist()[is_lost.argmax()]!r} is ever out of bag: every "
                f"tree draws them all, so out-of-bag results would ignore the class. {cure}."
            )
    return None


def draws_depend_on_class(plan: Plan) -> bool:
    """Whether they may. Only then do this file and the sampler need the plan's targets."""
    return bool(plan.classes) and (plan.weights is not None or bool(plan.rules.class_draws))
