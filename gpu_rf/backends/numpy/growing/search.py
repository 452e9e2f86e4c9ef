"""Find each open node's best candidate."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.buckets import Tile, bucket_tiles
from gpu_rf.backends.numpy.growing.features import Trials, choose_features
from gpu_rf.backends.numpy.growing.frontier import Frontier
from gpu_rf.backends.numpy.growing.groups import NodeGroup, groups_of
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.backends.numpy.growing.search_binary import BinaryCuts
from gpu_rf.backends.numpy.growing.search_histogram import HistogramCuts
from gpu_rf.backends.numpy.growing.search_sorted import SortedCuts
from gpu_rf.backends.numpy.growing.segments import gathered_segments, listed_segments
from gpu_rf.backends.numpy.growing.sums import Cuts, RowSums, Trends
from gpu_rf.core.arrays import Ints

# Neither changes a result. A histogram beats a sort from this many rows per cell.
HISTOGRAM_ROWS_PER_CELL = 0.5
# For two buckets, plain sums beat both while a node's class weights take no more bits than this.
MOST_BINARY_BITS = 126

# A candidate packs into one word, so that the best is the greatest, as in the kernels:
# `score rank | slot | bucket | missing left`, the last three inverted.
RANK_SHIFT, _SLOT_SHIFT = 32, 10


@dataclass(frozen=True)
class BestSplits:
    """The best candidate so far of each node of a frontier."""

    packed: Ints  # negative if there is none
    feature: Ints
    cut: NDArray[np.uint16]  # the codes below it go left
    missing_left: NDArray[np.bool_]


def find_splits(
    inputs: GrowthInputs, frontier: Frontier, all_trials: Iterable[Trials]
) -> BestSplits:
    n_nodes = len(frontier.size)
    best = BestSplits(
        packed=np.full(n_nodes, -1),
        feature=np.zeros(n_nodes, np.int64),
        cut=np.zeros(n_nodes, np.uint16),
        missing_left=np.zeros(n_nodes, np.bool_),
    )
    wrong_guesses = [np.empty(0, np.int64)]
    for trials in all_trials:
        n_varying = _search(best, inputs, frontier, trials)
        if trials.is_guess:
            wrong_guesses.append(trials.nodes[n_varying < trials.features.shape[1]])
    again = np.concatenate(wrong_guesses)
    best.packed[again] = -1
    again = again[np.argsort(-frontier.size[again])]
    for trials in choose_features(inputs, frontier, again, may_guess=False) if len(again) else ():
        _search(best, inputs, frontier, trials)
    return best


def _search(best: BestSplits, inputs: GrowthInputs, frontier: Frontier, trials: Trials) -> Ints:
    """Improve `best` by these trials. Returns how many features varied in each of their nodes."""
    n_varying = np.zeros(len(trials.nodes), np.int64)
    is_gathered, is_listed = trials.is_tried, None
    if lists := inputs.sparse_columns:
        is_large = frontier.size[trials.nodes, None] > lists.break_even.take(trials.features)
        is_gathered, is_listed = trials.is_tried & ~is_large, trials.is_tried & is_large
    for members, group in groups_of(frontier, trials.nodes, is_gathered):
        sums = RowSums(inputs, frontier, group)
        features = trials.features[members]
        parts = gathered_segments(inputs, group, features, is_gathered[members])
        if is_listed is not None:
            listed = listed_segments(inputs, frontier, group, features, is_listed[members])
            parts = chain(parts, listed)
        for segments in parts:
            for tile in bucket_tiles(inputs, frontier, group, segments):
                _improve(best, inputs, group, tile, sums)
                if not tile.missing_left:
                    n_varying[members] += np.bincount(tile.member, minlength=len(group.nodes))
    return n_varying


def _improve(
    best: BestSplits, inputs: GrowthInputs, group: NodeGroup, tile: Tile, sums: RowSums
) -> None:
    """Keep the tile's best cut of each node, where it beats the best so far."""
    trends = None if inputs.trends is None else inputs.trends[tile.feature]
    segment, bucket, rank = _best_cuts(sums, group, tile, trends)
    ties = tile.slot[segment] << _SLOT_SHIFT | bucket << 1 | tile.missing_left
    packed = rank << RANK_SHIFT | 2**RANK_SHIFT - 1 - ties
    wins = np.flatnonzero(packed > best.packed[group.nodes[tile.member[segment]]])
    segment, bucket = segment[wins], bucket[wins]
    nodes, feature = group.nodes[tile.member[segment]], tile.feature[segment]
    cut = tile.low[segment] + (bucket << tile.shift[segment])
    best.packed[nodes] = packed[wins]
    best.feature[nodes] = feature
    best.cut[nodes] = np.minimum(cut, inputs.codes.n_codes[feature])
    best.missing_left[nodes] = tile.missing_left


def _best_cuts(
    sums: RowSums, group: NodeGroup, tile: Tile, trends: Trends
) -> tuple[Ints, Ints, Ints]:
    """The segment, bucket and score rank of the best cut of each node that has any."""
    n_buckets = int(tile.buckets.max()) + 1
    cuts: Cuts
    if tile.places is not None:
        # Only a histogram can stand in for rows that are left out, unless they are in bucket 0.
        search = HistogramCuts if tile.buckets[:, -1].any() else SortedCuts
        cuts = search(sums, group, tile, n_buckets)
    elif n_buckets == 2 and sums.n_planes * sums.weight_field.n_bits <= MOST_BINARY_BITS:
        cuts = BinaryCuts(sums, group, tile)
    elif group.width >= n_buckets * sums.n_planes * HISTOGRAM_ROWS_PER_CELL:
        cuts = HistogramCuts(sums, group, tile, n_buckets)
    else:
        cuts = SortedCuts(sums, group, tile, n_buckets)
    if trends is not None:
        trends = trends.repeat(np.diff(cuts.bounds))
    bounds = cuts.bounds[tile.member.searchsorted(np.arange(len(group.nodes) + 1))]
    counts = bounds[1:] - bounds[:-1]
    # With its place taken off, the first of equal scores is the greatest.
    ranks = sums.ranks(cuts, counts, trends).astype(np.int64)
    ranks <<= 32
    ranks -= np.arange(len(ranks))
    top = np.maximum.reduceat(ranks, bounds[:-1][counts > 0])
    place = -top & 0xFFFFFFFF
    segment, bucket = np.divmod(cuts.cell[place].astype(np.int64), cuts.cells_per_segment)
    return segment, bucket, (top + place) >> 32
