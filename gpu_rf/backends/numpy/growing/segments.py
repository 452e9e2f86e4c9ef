"""Read the codes of a group's segments, from whole columns or from the lists of sparse ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.frontier import Frontier
from gpu_rf.backends.numpy.growing.groups import NodeGroup, like_sized, tile_parts
from gpu_rf.backends.numpy.growing.inputs import Features, GrowthInputs
from gpu_rf.core.arrays import Ints, Mask, Shorts, spans


class Segments(NamedTuple):
    """Some segments of one group, in order of node, then slot."""

    member: Ints  # per segment: its node's place in the group
    slot: Ints
    feature: Features
    codes: Shorts  # (segments, width)
    # Each element's place in its node, if the rows at a sparse column's usual code are left out.
    # Then padding has that code, and fills the last element at least.
    places: NDArray[np.uint32] | None = None

    def select(self, group: NodeGroup, chosen: Ints) -> "Segments":
        codes = group.select(self.codes, chosen)
        places = None if self.places is None else group.select(self.places, chosen)
        return Segments(self.member[chosen], self.slot[chosen], self.feature[chosen], codes, places)


def gathered_segments(
    inputs: GrowthInputs, group: NodeGroup, features: Features, wanted: Mask
) -> Iterator[Segments]:
    """Read the `wanted` (nodes, slots) segments from whole columns, with every row."""
    for member, slot in group.tiles(wanted):
        feature = features[member, slot]
        codes = group.gather(inputs, member, feature).astype(np.uint16, copy=False)
        yield Segments(member, slot, feature, codes)


def listed_segments(
    inputs: GrowthInputs,
    frontier: Frontier,
    group: NodeGroup,
    features: Features,
    wanted: Mask,
) -> Iterator[Segments]:
    """Read the `wanted` segments that vary from sparse lists, without rows at the usual code."""
    lists = inputs.sparse_columns
    assert lists is not None
    (all_members, all_slots), all_features = wanted.nonzero(), features[wanted]
    for part in tile_parts(lists.length.take(all_features)):
        member, slot, feature = all_members[part], all_slots[part], all_features[part]
        bounds, codes, places = listed_rows(inputs, frontier, group.nodes[member], feature)
        count = bounds[1:] - bounds[:-1]
        varying = count.nonzero()[0]
        cost = np.maximum(count, lists.least_cost.take(feature))
        by_cost = varying[np.argsort(-cost[varying])]
        for alike in like_sized(cost[by_cost], np.ones_like(by_cost)):
            chosen = np.sort(by_cost[alike])
            n_rows = count[chosen]
            width = n_rows.max() + 1
            source = spans(bounds[chosen], n_rows)
            target = spans(np.arange(len(chosen)) * width, n_rows)
            padded = lists.usual_code[feature[chosen], None].repeat(width, axis=1)
            padded_places = np.zeros(padded.shape, np.uint32)
            padded.reshape(-1)[target] = codes.take(source, mode="wrap")
            padded_places.reshape(-1)[target] = places.take(source, mode="wrap")
            yield Segments(member[chosen], slot[chosen], feature[chosen], padded, padded_places)


def listed_rows(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, feature: Features
) -> tuple[Ints, Shorts, NDArray[np.uint32]]:
    """The listed rows that are in their segment's node: each segment's bounds, codes and places."""
    lists = inputs.sparse_columns
    assert lists is not None and frontier.entry_of_row is not None
    length = lists.length.take(feature)
    listed = spans(lists.start.take(feature), length)
    cells = (frontier.tree[nodes].astype(np.int64) * inputs.codes.n_rows).repeat(length)
    cells += lists.rows.take(listed, mode="wrap")
    places = frontier.entry_of_row.take(cells, mode="wrap")
    # An entry before the node's first wraps around to a place beyond its last.
    places -= frontier.start[nodes].astype(np.uint32).repeat(length)
    own = np.flatnonzero(places < frontier.size[nodes].astype(np.uint32).repeat(length))
    bounds = own.searchsorted(np.append(0, np.cumsum(length)))
    codes = lists.codes.take(listed.take(own, mode="wrap"), mode="wrap")
    return bounds, codes, places.take(own, mode="wrap")
