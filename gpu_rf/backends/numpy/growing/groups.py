"""Nodes of about one size, padded to one width so that their arrays broadcast.

A segment is one slot of one node, and an element is one row of a segment.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.frontier import Frontier, rows_of, weights_of
from gpu_rf.backends.numpy.growing.inputs import CodeArray, GrowthInputs
from gpu_rf.core.arrays import Ints, even_slices, run_starts, slices

# No value here changes a result.
# Fewer elements at once stay in cache, and more hold the interpreter's lock for a smaller share.
TILE_ELEMENTS = 2**19
# Padding that costs less than starting another group.
FREE_PADDING = 2**16
# NumPy is slow along a short innermost axis, so narrower groups put their segments innermost.
NARROW_WIDTH = 64
# From this width, a call for each segment costs less than copying its node's rows.
WIDE_WIDTH = 2**13


@dataclass(frozen=True)
class NodeGroup:
    """Some nodes' rows, as (nodes, width) arrays. A short node repeats its last, with no weight."""

    nodes: Ints
    size: Ints
    rows: Ints
    weights: Ints

    @staticmethod
    def of(frontier: Frontier, nodes: Ints) -> "NodeGroup":
        """Gather the rows of these nodes, of which the largest comes first."""
        size = frontier.size[nodes]
        if len(nodes) == 1:
            entries = frontier.entries[None, frontier.start[nodes[0]] :][:, : size[0]]
            return NodeGroup(nodes, size, rows_of(entries), weights_of(entries))
        place, last = np.arange(size[0]), size[:, None] - 1
        positions = np.minimum(place, last)
        positions += frontier.start[nodes, None]
        entries = frontier.entries.take(positions, mode="wrap")
        weights, shortest = weights_of(entries), size[-1]
        weights[:, shortest:] *= place[shortest:] <= last
        return NodeGroup(nodes, size, rows_of(entries), weights)

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    @property
    def order(self) -> Literal["C", "F"]:
        """The memory order of arrays of elements, which are (segments, width)."""
        return "F" if self.width < NARROW_WIDTH else "C"

    def parts(self) -> Iterator[slice]:
        """The width in parts that fit a tile. Only the largest nodes have several."""
        return slices(self.width, TILE_ELEMENTS)

    def spread(self, values: NDArray[Any], member: Ints) -> NDArray[Any]:
        """Copy (nodes, width) values to each segment, given each segment's place in `nodes`."""
        if self.order == "F":
            return values.T.repeat(np.bincount(member, minlength=len(values)), axis=1).T
        # The largest nodes are alone in their tiles, and too large to copy.
        return values if len(values) == len(member) == 1 else values.take(member, axis=0)

    def select(self, elements: NDArray[Any], segments: Ints) -> NDArray[Any]:
        """Some of the segments of an array of elements."""
        if self.order == "F":
            return elements.T.take(segments, axis=1).T
        return elements.take(segments, axis=0)

    def gather(self, inputs: GrowthInputs, member: Ints, feature: NDArray[np.uint32]) -> CodeArray:
        """The code of each element, given each segment's place in `nodes` and its feature."""
        columns = inputs.codes.columns
        if self.width >= WIDE_WIDTH or len(member) == 1:
            codes = np.empty((len(member), self.width), columns.dtype)
            for line, node, column in zip(codes, member.tolist(), feature.tolist(), strict=True):
                columns[column].take(self.rows[node], out=line, mode="wrap")
            return codes
        positions = self.spread(self.rows, member)
        positions += feature[:, None].astype(np.int64) * inputs.codes.n_rows
        return take_elements(columns, positions)

    def tiles(self, wanted: NDArray[np.bool_]) -> Iterator[tuple[Ints, Ints]]:
        """The members and slots of the `wanted` (nodes, slots) segments, some at a time."""
        member, slot = wanted.nonzero()
        for part in even_slices(len(member), max(1, TILE_ELEMENTS // self.width)):
            yield member[part], slot[part]


def take_elements(values: NDArray[Any], places: Ints) -> NDArray[Any]:
    """The values at these flat places, in the memory order of `places`."""
    if places.flags.c_contiguous:
        return values.take(places, mode="wrap")
    return values.take(places.T, mode="wrap").T


def groups_of(
    frontier: Frontier, nodes: Ints, wanted: NDArray[np.bool_]
) -> Iterator[tuple[slice, NodeGroup]]:
    """Cut nodes, largest first, into groups that need little padding and about fill a tile."""
    n_slots = np.maximum(np.count_nonzero(wanted, axis=1), 1)
    for members in like_sized(frontier.size[nodes], n_slots):
        yield members, NodeGroup.of(frontier, nodes[members])


def like_sized(sizes: Ints, n_copies: Ints) -> Iterator[slice]:
    """Runs of these descending sizes whose copies, padded to the first, about fill a tile."""
    copies_before = np.append(0, np.cumsum(n_copies))
    elements_before = np.append(0, np.cumsum(sizes * n_copies))
    first = 0
    while first < len(sizes):
        width, copies = int(sizes[first]), copies_before[first]
        fitting = slice(first + 1, copies_before.searchsorted(copies + TILE_ELEMENTS // width + 1))
        padding = (copies_before[fitting] - copies) * width
        padding -= elements_before[fitting] - elements_before[first]
        end = first + max(1, int(padding.searchsorted(FREE_PADDING, "right")))
        yield slice(first, end)
        first = end


def tile_parts(lengths: Ints) -> Iterator[slice]:
    """Runs of these lengths that add up to about a tile."""
    bounds = [*run_starts(np.cumsum(lengths) // TILE_ELEMENTS), len(lengths)]
    return map(slice, bounds, bounds[1:])


def node_chunks(n_nodes: int, n_slots: int) -> Iterator[slice]:
    """As many nodes at a time as keep their segments' arrays in cache."""
    return slices(n_nodes, max(1, TILE_ELEMENTS // (8 * n_slots)))
