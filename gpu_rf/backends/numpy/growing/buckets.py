"""Put the codes of some segments into the buckets of their node's range."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.frontier import Frontier
from gpu_rf.backends.numpy.growing.groups import NodeGroup
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.backends.numpy.growing.node_orders import order_levels
from gpu_rf.backends.numpy.growing.random_cuts import random_cuts
from gpu_rf.backends.numpy.growing.segments import Segments
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, Shorts
from gpu_rf.core.criteria import BUCKET_BITS

MISSING_BUCKET = 2**BUCKET_BITS

# The shift of a range, by the high bits of its length.
_SHIFTS = np.array([high.bit_length() for high in range(2 ** (16 - BUCKET_BITS))], np.uint16)


@dataclass(frozen=True)
class Tile:
    """Segments of one group that have two buckets or more, in order of node, then slot.

    Buckets count from the lowest that is occupied. Missing rows are in bucket 0 if they go left,
    and above all the others if they go right.
    """

    member: Ints  # per segment: its node's place in the group
    slot: Ints
    feature: NDArray[np.uint32]
    low: NDArray[np.integer[Any]]  # the first code of bucket 0
    shift: Shorts
    buckets: Shorts  # (segments, width)
    places: NDArray[np.uint32] | None  # see `Segments`
    missing_left: bool

    @staticmethod
    def of(segments: Segments, low: NDArray[Any], shift: Shorts, missing_left: bool) -> "Tile":
        """Make a tile of segments whose codes have been replaced by their buckets."""
        member, slot, feature, buckets, places = segments
        return Tile(member, slot, feature, low, shift, buckets, places, missing_left)


def bucket_tiles(
    inputs: GrowthInputs, frontier: Frontier, group: NodeGroup, segments: Segments
) -> list[Tile]:
    """Turn the segments' codes into buckets, in place.

    The first tile sends missing rows right. A second, of the segments with any, sends them left.
    """
    member, _, feature, codes, _ = segments
    if inputs.ranks:
        order_levels(inputs, frontier, group, member, feature, codes)
    low: NDArray[Any] = codes.min(axis=1)
    high = codes.max(axis=1)
    varying = np.flatnonzero(low < high)
    if not len(varying):
        return []
    if len(varying) < len(member):
        segments, low, high = segments.select(group, varying), low[varying], high[varying]
        member, _, feature, codes, _ = segments

    mixed = np.flatnonzero(high == inputs.codes.n_codes.take(feature))
    if len(mixed):
        present = group.select(codes, mixed)
        missing = present == high[mixed, None]
        codes[mixed] = present = np.maximum(present * ~missing, low[mixed, None])
        high[mixed] = present.max(axis=1)

    nodes = group.nodes[member]
    if inputs.rules.random_thresholds:
        bits = streams.stream(frontier.key[nodes], streams.CUT_STREAM + feature)
        share = streams.unit_interval(bits)
        cut = random_cuts(inputs.codes, feature, share, codes, low, high)
        np.greater(codes, cut[:, None], out=codes)
        # Two buckets, each as wide as all codes.
        low, shift = cut.astype(np.int32) + (1 - 2**16), np.full_like(cut, 16)
    else:
        shift = _SHIFTS.take((high - low) >> BUCKET_BITS)
        if group.width > inputs.rules.measured_rows:
            large = slice(np.count_nonzero(group.size[member] > inputs.rules.measured_rows))
            bounds = frontier.ranges.bounds[frontier.ranges.of_node[nodes[large]], feature[large]]
            low[large], shift[large] = _inherited(bounds, low[large], high[large], shift[large])
        codes -= low[:, None]
        if shift.any():
            codes >>= shift[:, None]

    tiles = [Tile.of(segments, low, shift, missing_left=False)]
    if len(mixed):
        left = group.select(codes, mixed)
        if len(cuttable := mixed[left.any(axis=1)]):
            mirrored = segments.select(group, cuttable)
            tiles.append(Tile.of(mirrored, low[cuttable], shift[cuttable], missing_left=True))
        codes[mixed] = left + missing * np.uint16(MISSING_BUCKET)
    return tiles


def _inherited(
    bounds: NDArray[np.int32], low: Shorts, high: Shorts, shift: Shorts
) -> tuple[Ints, Ints]:
    """The first code and the shift by the inherited `bounds`, unless those leave one bucket."""
    origin = bounds[:, 0]
    wide_shift = _SHIFTS.take((bounds[:, 1] - origin) >> BUCKET_BITS)
    lowest = (low - origin) >> wide_shift
    spread = (high - origin) >> wide_shift > lowest
    first_code = np.where(spread, origin + (lowest << wide_shift), low)
    return first_code, np.where(spread, wide_shift, shift)
