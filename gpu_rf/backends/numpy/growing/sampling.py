"""Draw each tree's bag."""

import numpy as np

from gpu_rf.backends.numpy.growing.level import Level, Problem, Ranges, pack_entries, starts_of
from gpu_rf.core import streams

ROWS_AT_ONCE = 2**16


def draw_bags(problem: Problem, trees: range) -> Level:
    """The roots of these trees."""
    codes, rules = problem.codes, problem.rules
    parts, sizes, totals = [], [], []
    for bag_key in problem.sampler.bag_keys(trees):
        counts = problem.sampler.row_weights(bag_key)
        if problem.balancer:
            counts = problem.balancer.balance(counts)
        sizes.append(np.count_nonzero(counts))
        totals.append(counts.sum(dtype=np.int64))
        for first in range(0, codes.n_rows, ROWS_AT_ONCE):
            weights = counts.take(problem.original_row[first : first + ROWS_AT_ONCE])
            rows = np.arange(first, first + len(weights))
            parts.append(pack_entries(rows, weights).compress(weights > 0))
    size, weight = np.array(sizes, np.int64), np.array(totals, np.int64)
    whole_range = np.zeros((1, codes.n_features, 2), np.int32)
    whole_range[0, :, 1] = codes.n_codes - 1
    return Level(
        depth=0,
        entries=np.concatenate(parts),
        start=starts_of(size),
        size=size,
        weight=weight,
        key=streams.stream(streams.tree_keys(rules.seed, trees), streams.ROOT_STREAM),
        tree=np.arange(len(trees), dtype=np.min_scalar_type(len(trees))),
        root_weight=weight,
        ranges=Ranges(np.zeros(len(trees), np.int64), whole_range),
    )
