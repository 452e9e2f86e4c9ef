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
from gpu_rf.backends.numpy.growing.node_orders import make_sets
from gpu_rf.backends.numpy.growing.search import RANK_SHIFT, BestSplits
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, Mask, Shorts, spans, starts_of


@dataclass(frozen=True)
class SplitRecords:
    """What the forest keeps of each split of a frontier."""

    feature: NDArray[np.int32]
    left_code: NDArray[np.uint16]
    right_code: NDArray[np.uint16]
    missing_left: NDArray[np.bool_]
    gain: NDArray[np.float64]
    sets: NDArray[np.uint8]  # (splits, bytes): see `make_sets`


def partition(
    inputs: GrowthInputs, frontier: Frontier, best: BestSplits
) -> tuple[Ints, SplitRecords, Frontier]:
    """The nodes that split, their records, and their children."""
    nodes, gain = _worthwhile(inputs, frontier, best)
    feature, size, n_splits = best.feature[nodes], frontier.size[nodes], len(nodes)
    is_split = np.zeros(len(frontier.size), np.bool_)
    is_split[nodes] = True
    splitting = is_split.repeat(frontier.size)

    codes, cut = _split_codes(inputs, frontier, best.feature), best.cut
    has_set, sets = np.zeros(n_splits, np.bool_), np.empty((n_splits, 0), np.uint8)
    if inputs.ranker:
        has_set = inputs.ranker.set_bytes[feature] > 0
        sets, cut = make_sets(inputs, frontier, nodes, feature, cut[nodes]), cut.copy()
        _to_sides(inputs, frontier, nodes[has_set], feature[has_set], sets[has_set], codes)
        cut[nodes[has_set]] = 1
    goes_right = codes >= cut.repeat(frontier.size)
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

    leans_left = _leans_left(inputs, frontier, nodes, feature, left_weight)
    missing_left = np.where(had_missing, best.missing_left[nodes], leans_left)
    records = SplitRecords(
        feature.astype(np.int32), left_code, right_code, missing_left, gain, sets
    )
    child_size = np.concatenate([left_size, size - left_size])
    is_large = child_size > inputs.rules.measured_rows
    children = Frontier(
        depth=frontier.depth + 1,
        entries=entries,
        start=starts_of(child_size),
        size=child_size,
        weight=np.concatenate([left_weight, right_weight]),
        key=streams.stream(frontier.key[nodes], [[0], [1]]).reshape(-1),
        tree=np.tile(frontier.tree[nodes], 2),
        root_weight=frontier.root_weight,
        ranges=_inherit(frontier.ranges, nodes, records, has_set, is_large),
    )
    return nodes, records, children


def _split_codes(inputs: GrowthInputs, frontier: Frontier, feature: Ints) -> Shorts:
    """Per entry: its code of its node's `feature`, or for a category its rank in the tree."""
    positions = (feature * inputs.codes.n_rows).repeat(frontier.size)
    positions += rows_of(frontier.entries)
    codes = inputs.codes_at(positions).astype(np.uint16, copy=False)
    if not inputs.ranks:
        return codes
    del positions
    cells = inputs.ranks.starts(frontier.tree, feature).repeat(frontier.size)
    cells += codes
    return inputs.ranks.table.take(cells, mode="wrap")


def _leans_left(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, feature: Ints, left_weight: Ints
) -> Mask:
    """Whether missing values go left, where the node had none.

    An unseen level is like a row of the node drawn at random, so it takes each side by weight.
    """
    weight = frontier.weight[nodes]
    if not inputs.ranks:
        return 2 * left_weight > weight
    lots = streams.unit_interval(streams.stream(frontier.key[nodes], streams.MISSING_STREAM))
    is_categorical = inputs.ranks.first_cell[feature] > 0
    return np.where(is_categorical, lots * weight < left_weight, 2 * left_weight > weight)


def _to_sides(
    inputs: GrowthInputs,
    frontier: Frontier,
    nodes: Ints,
    feature: Ints,
    sets: NDArray[np.uint8],
    ranks: Shorts,
) -> None:
    """Replace the ranks of these nodes' rows by 0 in the set and 1 outside it, unless missing."""
    size = frontier.size[nodes]
    sides = np.pad(np.unpackbits(~sets, axis=1, bitorder="little"), ((0, 0), (0, 1)))
    sides, n_codes = sides.astype(np.uint16), inputs.codes.n_codes[feature]
    sides[np.arange(len(nodes)), n_codes] = n_codes
    positions = spans(frontier.start[nodes], size)
    cells = (np.arange(len(nodes)) * sides.shape[1]).repeat(size)
    cells += ranks.take(positions, mode="wrap")
    ranks[positions] = sides.take(cells, mode="wrap")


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
    ranges: Ranges, parents: Ints, records: SplitRecords, has_set: Mask, is_large: Mask
) -> Ranges:
    """The children's ranges: their parent's, cut at the split if it has a threshold."""
    large = np.flatnonzero(is_large)
    is_left = large < len(parents)
    split = np.where(is_left, large, large - len(parents))
    bounds = ranges.bounds[ranges.of_node[parents[split]]]
    cut = np.where(is_left, records.left_code[split], records.right_code[split])
    lines = np.flatnonzero(~has_set[split])
    bounds[lines, records.feature[split[lines]], is_left[lines].astype(np.int64)] = cut[lines]
    of_node = np.zeros(len(is_large), np.int64)
    of_node[large] = np.arange(len(large))
    return Ranges(of_node, bounds)
