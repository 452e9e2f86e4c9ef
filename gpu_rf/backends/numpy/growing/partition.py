"""Move the rows of a level to its children.

The children of the level's j-th split are nodes j and n_splits + j of the next. So one stable
pass picks every left row, and another every right row:

    level     [a b c] [d e] [f g h]     a, c and h go left, and [d e] is a leaf
    children  [a c] [h] [b] [f g]
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing import criteria
from gpu_rf.backends.numpy.growing.level import (
    Ints,
    Level,
    Problem,
    Ranges,
    rows_of,
    starts_of,
    weights_of,
)
from gpu_rf.backends.numpy.growing.search import RANK_SHIFT, Splits
from gpu_rf.core import streams


@dataclass(frozen=True)
class SplitRecords:
    """What the forest keeps of each split of a level."""

    feature: NDArray[np.int32]
    left_code: NDArray[np.uint16]
    right_code: NDArray[np.uint16]
    missing_left: NDArray[np.bool_]
    gain: NDArray[np.float64]


def partition(problem: Problem, level: Level, best: Splits) -> tuple[Ints, SplitRecords, Level]:
    """The nodes that split, their records, and their children."""
    nodes, gain = _worthwhile(problem, level, best)
    feature, size, n_splits = best.feature[nodes], level.size[nodes], len(nodes)
    is_split = np.zeros(len(level.size), np.bool_)
    is_split[nodes] = True
    splitting = is_split.repeat(level.size)

    positions = (best.feature * problem.codes.n_rows).repeat(level.size)
    positions += rows_of(level.entries)
    codes = problem.codes_at(positions).astype(np.uint16, copy=False)
    if problem.ranks:
        positions = problem.ranks.starts(level.tree, best.feature).repeat(level.size)
        positions += codes
        codes = problem.ranks.table.take(positions, mode="wrap")
    del positions
    goes_right = codes >= best.cut.repeat(level.size)
    # Missing rows on the right have the highest code, so they hide no other.
    left_code = np.maximum.reduceat(codes * ~goes_right, level.start)[nodes]
    right_code = ~np.maximum.reduceat(~codes * goes_right, level.start)[nodes]
    had_missing = np.zeros(n_splits, np.bool_)
    if problem.codes.has_missing[feature].any():
        missing_code = problem.codes.n_codes[best.feature]
        had_missing = (np.maximum.reduceat(codes, level.start) == missing_code)[nodes]
        moved = np.where(best.missing_left, missing_code, -1)
        goes_right &= codes != moved.repeat(level.size)

    lefts = np.flatnonzero(splitting > goes_right)
    rights = np.flatnonzero(splitting & goes_right)
    entries = np.empty(len(lefts) + len(rights), np.int64)
    level.entries.take(lefts, out=entries[: len(lefts)], mode="wrap")
    level.entries.take(rights, out=entries[len(lefts) :], mode="wrap")
    left_start = lefts.searchsorted(level.start[nodes])
    left_size = np.diff(left_start, append=len(lefts))
    left_weight = np.add.reduceat(weights_of(entries[: len(lefts)]), left_start)
    right_weight = level.weight[nodes] - left_weight

    missing_left = np.where(had_missing, best.missing_left[nodes], left_weight > right_weight)
    records = SplitRecords(feature.astype(np.int32), left_code, right_code, missing_left, gain)
    child_size = np.concatenate([left_size, size - left_size])
    children = Level(
        depth=level.depth + 1,
        entries=entries,
        start=starts_of(child_size),
        size=child_size,
        weight=np.concatenate([left_weight, right_weight]),
        key=streams.stream(level.key[nodes], [[0], [1]]).reshape(-1),
        tree=np.tile(level.tree[nodes], 2),
        root_weight=level.root_weight,
        ranges=_inherit(level.ranges, nodes, records, child_size > problem.rules.measured_rows),
    )
    return nodes, records, children


def _worthwhile(problem: Problem, level: Level, best: Splits) -> tuple[Ints, NDArray[np.float64]]:
    """The nodes whose best candidate gains enough, and those gains."""
    rules = problem.rules
    nodes = np.flatnonzero(best.merit >= 0)
    step: NDArray[np.float64] | float = 1.0
    if rules.is_regression:
        step = criteria.split_step(rules.criterion, *level.target_range(problem, nodes))
    ranks = best.merit[nodes] >> RANK_SHIFT
    gain = criteria.gains(rules.criterion, ranks, level.weight[nodes], step) / rules.n_outputs
    enough = gain >= (rules.min_gain_per_weight * level.root_weight)[level.tree[nodes]]
    return nodes[enough], gain[enough]


def _inherit(
    ranges: Ranges, parents: Ints, records: SplitRecords, is_large: NDArray[np.bool_]
) -> Ranges:
    """The children's ranges: their parent's, cut at the split."""
    large = np.flatnonzero(is_large)
    is_left = large < len(parents)
    split = np.where(is_left, large, large - len(parents))
    bounds = ranges.bounds[ranges.of_node[parents[split]]]
    lines = np.arange(len(large))
    cut = np.where(is_left, records.left_code[split], records.right_code[split])
    bounds[lines, records.feature[split], is_left.astype(np.int64)] = cut
    of_node = np.zeros(len(is_large), np.int64)
    of_node[large] = lines
    return Ranges(of_node, bounds)
