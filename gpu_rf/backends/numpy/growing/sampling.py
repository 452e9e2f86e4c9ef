"""Draw each tree's bag."""

import numpy as np

from gpu_rf.backends.numpy.growing.frontier import Frontier, Ranges, pack_entries
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.core import streams
from gpu_rf.core.arrays import starts_of

ROWS_AT_ONCE = 2**16


def draw_bags(inputs: GrowthInputs, trees: range) -> Frontier:
    """The roots of these trees."""
    codes, rules = inputs.codes, inputs.rules
    parts, sizes, totals = [], [], []
    for bag_key in inputs.sampler.bag_keys(trees):
        counts = inputs.sampler.row_weights(bag_key)
        if inputs.balancer:
            counts = inputs.balancer.balance(counts)
        sizes.append(np.count_nonzero(counts))
        totals.append(counts.sum(dtype=np.int64))
        for first in range(0, codes.n_rows, ROWS_AT_ONCE):
            weights = counts.take(inputs.original_row[first : first + ROWS_AT_ONCE])
            rows = np.arange(first, first + len(weights))
            parts.append(pack_entries(rows, weights).compress(weights > 0))
    size, weight = np.array(sizes, np.int64), np.array(totals, np.int64)
    whole_range = np.zeros((1, codes.n_features, 2), np.int32)
    whole_range[0, :, 1] = codes.n_codes - 1
    return Frontier(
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
