"""Quantiles of the targets that share a row's leaves. The twin of kernels/analysis/quantiles.cu.

Rows with small leaves sort their members. The others bisect the ranks, as the kernel does, so that
neither time nor memory follows the size of a leaf. Both ways give the same rank.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Ints

# Sorting is quicker up to about this many members for each tree and quantile.
SORTED_LEAF_SIZE = 24
# The members, or the windows, that are held at once: few enough to stay in cache.
AT_ONCE = 2**16
MOST_SORTED = 2**22
RANK_BITS = 31

Shares = NDArray[np.uint64]


class Ranking(NamedTuple):
    """One output's part of the index."""

    starts: Ints  # per node, and then the end: its first place in `members`
    members: NDArray[np.int32]
    running: NDArray[np.uint32] | None  # of the members' weights, with a 0 before each tree
    values: NDArray[np.float64]
    tree_share: int

    def weight(self, low: Ints, high: Ints, trees: Any) -> Shares:
        """The total weight of the members from `low` up to `high`."""
        if self.running is None:
            return (high - low).view(np.uint64)
        return (self.running.take(high + trees) - self.running.take(low + trees)).astype(np.uint64)

    def cut(self, low: Ints, high: Ints, rank: NDArray[np.int32]) -> Ints:
        """The place of the first member above `rank`, from `low` up to `high`."""
        return _first_not(lambda at: self.members.take(at, mode="clip") <= rank, low, high)


class OwnTargets(NamedTuple):
    """What training rows must skip: their own targets, and the trees that drew them."""

    is_out: NDArray[np.bool_]  # (rows, trees)
    rank: NDArray[np.uint32]
    weight: NDArray[np.uint32]


class _Leaves(NamedTuple):
    """Some rows' leaves. Sums that hold a row's own share may wrap until it is taken off."""

    low: Ints  # (rows, trees), like the next two: places in `members`
    high: Ints
    unit: Shares  # the share of a weight of 1
    needed: Shares  # (rows, quantiles)
    own_rank: NDArray[np.uint32]  # (rows, 1), like the next
    own_share: Shares

    def of(self, rows: Any) -> "_Leaves":
        return _Leaves(*(by_row[rows] for by_row in self))


def find_quantiles(
    ranking: Ranking, nodes: Ints, quantiles: NDArray[np.float64], own: OwnTargets | None = None
) -> NDArray[np.float64]:
    """(rows, quantiles) values, from the (rows, trees) nodes reached. NaN if no tree counts."""
    leaves = _open_leaves(ranking, nodes, quantiles, own)
    n_windows, sizes = nodes.shape[1] * len(quantiles), (leaves.high - leaves.low).sum(axis=1)
    has_any = leaves.needed[:, 0] > 0
    is_small = sizes <= min(SORTED_LEAF_SIZE * n_windows, MOST_SORTED)
    found = np.full((len(nodes), len(quantiles)), np.nan)
    for search, is_taken, costs in (
        (_sort_members, is_small, sizes + nodes.shape[1] + len(quantiles)),
        (_bisect_ranks, ~is_small, np.full(len(nodes), n_windows)),
    ):
        rows = np.flatnonzero(has_any & is_taken)
        for some in runs(costs[rows], AT_ONCE):
            found[rows[some]] = ranking.values[search(ranking, leaves.of(rows[some]))]
    return found


def runs(costs: Ints, most: int) -> Iterator[slice]:
    """Consecutive items that cost no more than `most` together, or one that does alone."""
    so_far, start = np.cumsum(costs), 0
    while start < len(costs):
        end = int(np.searchsorted(so_far, so_far[start] - costs[start] + most, "right"))
        yield slice(start, start := max(end, start + 1))


def _open_leaves(
    ranking: Ranking, nodes: Ints, quantiles: NDArray[np.float64], own: OwnTargets | None
) -> _Leaves:
    low, high = ranking.starts.take(nodes), ranking.starts[1:].take(nodes)
    weight = ranking.weight(low, high, np.arange(nodes.shape[1]))
    own_rank = own_weight = np.zeros((len(nodes), 1), np.uint32)
    if own is not None:
        own_rank, own_weight = own.rank[:, None], own.weight[:, None]
        weight, high = (weight - own_weight) * own.is_out, np.where(own.is_out, high, low)
    unit = np.uint64(ranking.tree_share) // np.maximum(weight, 1) * (weight > 0)
    total = (unit * weight).sum(axis=1, keepdims=True)
    # What rounding took from the units comes off the goal too, so that an exact tie reaches it.
    whole = (weight > 0).sum(axis=1, dtype=np.uint64, keepdims=True) * ranking.tree_share
    wanted, lost = np.ceil(whole * quantiles).astype(np.uint64), whole - total
    needed = np.minimum(np.maximum(wanted, lost + 1) - lost, total)
    own_share: NDArray[Any] = unit.sum(axis=1, keepdims=True) * own_weight
    return _Leaves(low, high, unit, needed, own_rank, own_share)


def _sort_members(ranking: Ranking, leaves: _Leaves) -> Ints:
    n_rows, n_trees = leaves.low.shape
    sizes = (leaves.high - leaves.low).ravel()
    ends, pairs = np.cumsum(sizes), np.arange(len(sizes))
    places = np.arange(ends[-1]) + (leaves.high.ravel() - ends).repeat(sizes)
    shares = leaves.unit.ravel().repeat(sizes)
    if ranking.running is not None:
        shares *= ranking.weight(places, places + 1, (pairs % n_trees).repeat(sizes))

    ranks, row_ends = ranking.members.take(places), ends[n_trees - 1 :: n_trees]
    row_sizes = np.diff(row_ends, prepend=0)
    if leaves.own_share.any():
        shares[ranks == leaves.own_rank.repeat(row_sizes)] = 0

    # A key is a row, a rank and the entry's number. `runs` keeps rows times entries within 32 bits.
    entry_bits = (len(ranks) - 1).bit_length()
    keys = ((np.arange(n_rows) << RANK_BITS).repeat(row_sizes) | ranks) << entry_bits
    keys |= np.arange(len(keys))
    keys.sort()
    so_far = np.zeros(len(keys) + 1, np.uint64)
    np.cumsum(shares.take(keys & (1 << entry_bits) - 1), out=so_far[1:])

    first = (row_ends - row_sizes)[:, None].repeat(leaves.needed.shape[1], 1)
    earlier, last = so_far[first], row_ends[:, None] - 1
    found = _first_not(lambda at: so_far[at + 1] - earlier < leaves.needed, first, last)
    return keys[found] >> entry_bits & (1 << RANK_BITS) - 1


def _bisect_ranks(ranking: Ranking, leaves: _Leaves) -> Ints:
    """Find each quantile's rank bit by bit. `low` and `high` bound each leaf's candidates."""
    trees, n_quantiles = np.arange(leaves.low.shape[1]), leaves.needed.shape[1]
    low, high = (edge[:, None].repeat(n_quantiles, 1) for edge in (leaves.low, leaves.high))
    rank, settled = np.zeros(leaves.needed.shape, np.int64), np.zeros_like(leaves.needed)
    for bit in reversed(range(len(ranking.values).bit_length())):
        middle = rank + (1 << bit) - 1
        cuts = ranking.cut(low, high, middle.astype(np.int32)[..., None])
        share = settled + (ranking.weight(low, cuts, trees) * leaves.unit[:, None]).sum(axis=2)
        is_short = share - leaves.own_share * (leaves.own_rank <= middle) < leaves.needed
        rank[is_short], settled[is_short] = middle[is_short] + 1, share[is_short]
        low[is_short], high[~is_short] = cuts[is_short], cuts[~is_short]
    return rank


def _first_not(holds: Callable[[Ints], NDArray[np.bool_]], low: Ints, high: Ints) -> Ints:
    """In each range, the first place where `holds` stops being true, or else `high`.

    `holds` may be asked about `high` too, and its answer is then not used.
    """
    low, span = low.copy(), high - low
    for _ in range(int(span.max()).bit_length()):
        half = span >> 1
        is_before = holds(low + half)
        low += (span - half) * is_before
        span = half
    return low
