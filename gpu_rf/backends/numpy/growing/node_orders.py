"""Order the levels of a categorical feature within a node, and make a split's set from that."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.frontier import Frontier
from gpu_rf.backends.numpy.growing.groups import NodeGroup, groups_of, take_elements, tile_parts
from gpu_rf.backends.numpy.growing.inputs import Features, GrowthInputs
from gpu_rf.core.arrays import Ints, Shorts, slices, spans, starts_of
from gpu_rf.core.categories import RANK_BITS, TOP_SCORE, level_keys

# A row's count, score and squared score share one word, which holds the sums of this many rows.
ROWS_AT_ONCE = 2**13 - 1
_SCORE_SHIFT = ROWS_AT_ONCE.bit_length()
_SQUARE_SHIFT = _SCORE_SHIFT + (ROWS_AT_ONCE * TOP_SCORE).bit_length()
_SCORES = np.arange(TOP_SCORE + 1)
_WORDS = 1 | _SCORES << _SCORE_SHIFT | _SCORES**2 << _SQUARE_SHIFT
# A cell takes as much memory as this many elements of a tile.
_CELL_COST = 4
_KEY_BITS = 32


class _Levels:
    """Some segments' sums by level. Each has a cell for each rank, and one for missing rows."""

    def __init__(
        self, group: NodeGroup, words: Ints, member: Ints, n_ranks: Ints, ranks: Shorts
    ) -> None:
        self.n_ranks, self.starts = n_ranks, starts_of(n_ranks + 1)
        self.cells = ranks + self.starts[:, None]
        n_cells, self.missing_cells = int(n_ranks.sum()) + len(n_ranks), self.starts + n_ranks
        self._totals = []
        for part in slices(group.width, ROWS_AT_ONCE):
            totals, own_words = np.zeros(n_cells, np.int64), group.spread(words[:, part], member)
            np.add.at(totals, self.cells[:, part].ravel(group.order), own_words.ravel(group.order))
            totals[self.missing_cells] = 0
            self._totals.append(totals)
        self.is_occupied = np.logical_or.reduce(self._totals)

    def keys(self, cells: Ints) -> tuple[Ints, Ints]:
        """The keys of these ascending cells, and how many of them each segment has."""
        totals = np.stack([part.take(cells, mode="wrap") for part in self._totals])
        fields = totals & 2**_SCORE_SHIFT - 1, (totals & 2**_SQUARE_SHIFT - 1) >> _SCORE_SHIFT
        sums = np.stack([*fields, totals >> _SQUARE_SHIFT]).sum(axis=1)
        sizes = np.diff(cells.searchsorted(self.starts), append=len(cells))
        rank, n_ranks = cells - self.starts.repeat(sizes), self.n_ranks.repeat(sizes)
        return level_keys(sums, sizes[sizes > 0], rank, n_ranks), sizes


def order_levels(
    inputs: GrowthInputs,
    frontier: Frontier,
    group: NodeGroup,
    member: Ints,
    feature: Features,
    codes: Shorts,
) -> None:
    """Replace the (segments, width) codes of categorical features by their places in an order.

    It is the node's own order, of the levels that it has, if the feature's splits have sets.
    """
    assert inputs.ranker is not None
    _to_tree_ranks(inputs, frontier, group, member, feature, codes)
    with_sets = np.flatnonzero(inputs.ranker.set_bytes.take(feature))
    for some, levels in _summed(inputs, frontier, group, member, feature, codes, with_sets):
        occupied = np.flatnonzero(levels.is_occupied)
        keys, sizes = levels.keys(occupied)
        first_cells = levels.starts.repeat(sizes)
        in_order = (np.sort(first_cells << _KEY_BITS | keys) & 2**RANK_BITS - 1) + first_cells
        places = np.empty(len(levels.is_occupied), np.uint16)
        places[in_order] = spans(np.zeros_like(sizes), sizes)
        places[levels.missing_cells] = levels.n_ranks
        codes[some] = take_elements(places, levels.cells)


def make_sets(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, feature: Ints, n_left: Shorts
) -> NDArray[np.uint8]:
    """(nodes, bytes): the ranks that go left, where the first `n_left` of a node's own levels do.

    A level that the node lacks goes with the nearest key that it has.
    """
    assert inputs.ranker is not None
    sets = np.zeros((len(nodes), inputs.ranker.set_bytes.max()), np.uint8)
    by_size = np.flatnonzero(inputs.ranker.set_bytes.take(feature))
    by_size = by_size[np.argsort(-frontier.size[nodes[by_size]])]
    for members, group in groups_of(frontier, nodes[by_size], np.ones((len(by_size), 1), np.bool_)):
        splits = by_size[members]
        member, own_feature = np.arange(len(splits)), feature[splits].astype(np.uint32)
        codes = group.gather(inputs, member, own_feature).astype(np.uint16, copy=False)
        _to_tree_ranks(inputs, frontier, group, member, own_feature, codes)
        for some, levels in _summed(inputs, frontier, group, member, own_feature, codes, member):
            goes_left = _left_ranks(levels, n_left[splits[some]])
            bits = np.zeros((len(some), 8 * sets.shape[1]), np.bool_)
            bits[np.arange(bits.shape[1]) < levels.n_ranks[:, None]] = goes_left
            sets[splits[some]] = np.packbits(bits, bitorder="little").reshape(len(some), -1)
    return sets


def _left_ranks(levels: _Levels, n_left: Shorts) -> NDArray[np.bool_]:
    """Whether each rank of each segment goes left."""
    cells = spans(levels.starts, levels.n_ranks)
    keys, sizes = levels.keys(cells)
    is_occupied, segment = levels.is_occupied[cells], np.arange(len(sizes)).repeat(sizes)
    in_order = np.sort((segment << _KEY_BITS | keys)[is_occupied]) & 2**_KEY_BITS - 1
    n_occupied = np.bincount(segment[is_occupied])
    last_left = starts_of(n_occupied) + np.minimum(n_left, n_occupied) - 1
    middle = (in_order[last_left] + in_order.take(last_left + 1, mode="clip")) // 2
    # Where only missing rows go right, no level does.
    return np.asarray(keys <= np.where(n_left < n_occupied, middle, 2**_KEY_BITS).repeat(sizes))


def _to_tree_ranks(
    inputs: GrowthInputs,
    frontier: Frontier,
    group: NodeGroup,
    member: Ints,
    feature: Features,
    codes: Shorts,
) -> None:
    assert inputs.ranks is not None
    starts = inputs.ranks.starts(frontier.tree[group.nodes[member]], feature)
    ranked = starts.nonzero()[0]
    cells = group.select(codes, ranked) + starts[ranked, None]
    codes[ranked] = take_elements(inputs.ranks.table, cells)


def _summed(
    inputs: GrowthInputs,
    frontier: Frontier,
    group: NodeGroup,
    member: Ints,
    feature: Features,
    ranks: Shorts,
    segments: Ints,
) -> Iterator[tuple[Ints, _Levels]]:
    """The sums of these segments, as many at a time as have about a tile of cells."""
    assert inputs.ranks is not None
    if not len(segments):
        return
    scores = inputs.ranks.scorer.scores(frontier.tree[group.nodes, None], group.rows)
    words = _WORDS.take(scores, mode="wrap")
    words *= group.weights > 0
    n_ranks = inputs.codes.n_codes.take(feature[segments]).astype(np.int64)
    for part in tile_parts(_CELL_COST * (n_ranks + 1)):
        some = segments[part]
        yield some, _Levels(group, words, member[some], n_ranks[part], group.select(ranks, some))
