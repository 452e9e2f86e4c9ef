"""Move the rows of a frontier to its children.

The children of the frontier's j-th split are nodes j and n_splits + j of the next. So one stable
pass picks every left row, and another every right row:

    frontier     [a b c] [d e] [f g h]     a, c and h go left, and [d e] is a leaf
    children  [a c] [h] [b] [f g]
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing import criteria
from gpu_rf.backends.numpy.growing.frontier import Frontier, Ranges, rows_of, weights_of
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.backends.numpy.growing.search import RANK_SHIFT, BestSplits
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, starts_of


@dataclass(frozen=True)
class SplitRecords:
    """What the forest keeps of each split of a frontier."""

    feature: NDArray[np.int32]
    left_code: NDArray[np.uint16]
    right_code: NDArray[np.uint16]
    missing_left: NDArray[np.bool_]
    gain: NDArray[np.float64]


def partition(
    inputs: GrowthInputs, frontier: Frontier, best: BestSplits
) -> tuple[Ints, SplitRecords, Frontier]:
    """The nodes that split, their records, and their children."""
    nodes, gain = _worthwhile(inputs, frontier, best)
    feature, size, n_splits = best.feature[nodes], frontier.size[nodes], len(nodes)
    is_split = np.zeros(len(frontier.size), np.bool_)
    is_split[nodes] = True
    splitting = is_split.repeat(frontier.size)

    positions = (best.feature * inputs.codes.n_rows).repeat(frontier.size)
    positions += rows_of(frontier.entries)
    codes = inputs.codes_at(positions).astype(np.uint16, copy=False)
    if inputs.ranks:
        positions = inputs.ranks.starts(frontier.tree, best.feature).repeat(frontier.size)
        positions += codes
        codes = inputs.ranks.table.take(positions, mode="wrap")
    del positions
    goes_right = codes >= best.cut.repeat(frontier.size)
    # Missing rows on the right have the highest code, so they hide no other.
    left_code = np.maximum.reduceat(codes * ~goes_right, frontier.start)[nodes]
    right_code = ~np.maximum.reduceat(~codes * goes_right, frontier.start)[nodes]
    had_missing = np.zeros(n_splits, np.bool_)
    if inputs.codes.has_missing[feature].any():
        missing_code = inputs.codes.n_codes[best.feature]
        had_missing = (np.maximum.reduceat(codes, frontier.start) == missing_code)[nodes]
        moved = np.where(best.missing_left, missing_code, -1)
        goes_right &= codes != moved.repeat(frontier.size)

    lefts = np.flatnonzero(splitting > goes_right)
    rights = np.flatnonzero(splitting & goes_right)
    entries = np.empty(len(lefts) + len(rights), np.int64)
    frontier.entries.take(lefts, out=entries[: len(lefts)], mode="wrap")
    frontier.entries.take(rights, out=entries[len(lefts) :], mode="wrap")
    left_start = lefts.searchsorted(frontier.start[nodes])
    left_size = np.diff(left_start, append=len(lefts))
    left_weight = np.add.reduceat(weights_of(entries[: len(lefts)]), left_start)
    right_weight = frontier.weight[nodes] - left_weight

    missing_left = np.where(had_missing, best.missing_left[nodes], left_weight > right_weight)
    records = SplitRecords(feature.astype(np.int32), left_code, right_code, missing_left, gain)
    child_size = np.concatenate([left_size, size - left_size])
    children = Frontier(
        depth=frontier.depth + 1,
        entries=entries,
        start=starts_of(child_size),
        size=child_size,
        weight=np.concatenate([left_weight, right_weight]),
        key=streams.stream(frontier.key[nodes], [[0], [1]]).reshape(-1),
        tree=np.tile(frontier.tree[nodes], 2),
        root_weight=frontier.root_weight,
        ranges=_inherit(frontier.ranges, nodes, records, child_size > inputs.rules.measured_rows),
    )
    return nodes, records, children


def _worthwhile(
    inputs: GrowthInputs, frontier: Frontier, best: BestSplits
) -> tuple[Ints, NDArray[np.float64]]:
    """The nodes whose best candidate gains enough, and those gains."""
    rules = inputs.rules
    nodes = np.flatnonzero(best.packed >= 0)
    step: NDArray[np.float64] | float = 1.0
    if rules.is_regression:
        step = criteria.split_step(rules.criterion, *frontier.target_range(inputs, nodes))
    ranks = best.packed[nodes] >> RANK_SHIFT
    gain = criteria.gains(rules.criterion, ranks, frontier.weight[nodes], step) / rules.n_outputs
    enough = gain >= (rules.min_gain_per_weight * frontier.root_weight)[frontier.tree[nodes]]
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
