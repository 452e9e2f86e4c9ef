"""The one walk from a node down to a leaf, for many walkers at once."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import starts_of
from gpu_rf.core.values import infinity_error, value_dtype
from gpu_rf.forest import NO_RANK, Forest
from gpu_rf.limits import MAX_FEATURES

# 0-d arrays, which a ufunc takes faster than Python numbers.
_FEATURE_MASK = np.array(MAX_FEATURES - 1)
_FEATURE_BITS = np.array((MAX_FEATURES - 1).bit_length())
# Dropping the walkers that have arrived costs about a step, so it waits for this share of them,
# and for enough of them to pay for its calls.
_ARRIVED_SHARE = 0.35
_ARRIVED_WALKERS = 256


class LevelRanks:
    """At splits on categorical features, replaces a level's number by its rank in the tree.

    At a split with a set, it gives 0 for a level that goes left and 1 for one that goes right.
    """

    def __init__(self, forest: Forest) -> None:
        n_levels, set_sizes = forest.n_levels(), forest.set_sizes()
        first_cell = starts_of(n_levels)[forest.feature] + forest.split_trees() * n_levels.sum()
        self._n_levels = np.zeros(forest.n_nodes, np.uint16)
        self._first_cell, self._first_bit = np.zeros((2, forest.n_nodes), np.int64)
        self._n_levels[forest.is_split] = n_levels[forest.feature]
        self._first_cell[forest.is_split] = first_cell
        self._first_bit[forest.is_split] = np.where(set_sizes, 8 * starts_of(set_sizes), -1)
        self._ranks, self._right_sets = forest.level_rank, ~forest.rank_sets

    def replace_levels(self, at: NDArray[np.int64], values: NDArray[np.floating]) -> None:
        walkers = np.flatnonzero(self._n_levels.take(at, mode="wrap"))
        at, levels = at[walkers], values[walkers]
        is_level = (levels >= 0) & (levels < self._n_levels[at]) & (levels == np.floor(levels))
        seen = self._ranks[self._first_cell[at] + np.where(is_level, levels, 0).astype(np.int64)]
        is_level &= seen != NO_RANK
        if len(self._right_sets):
            first_bit = self._first_bit[at]
            octets = self._right_sets.take((first_bit + seen) >> 3, mode="clip")
            seen = np.where(first_bit < 0, seen, octets >> (seen & 7) & 1)
        values[walkers] = np.where(is_level, seen, np.nan)


@dataclass(frozen=True)
class Nodes:
    """A forest's nodes, packed to walk. A leaf is its own left child, and sends everything left."""

    link: NDArray[np.int64]  # the left child, above the feature's bits
    threshold: NDArray[np.floating]  # NaN in a leaf
    missing_right: NDArray[np.bool_]
    level_ranks: LevelRanks | None


def pack_nodes(forest: Forest) -> Nodes:
    splits = np.flatnonzero(forest.is_split)
    link = np.arange(forest.n_nodes) << _FEATURE_BITS
    link[splits] = forest.left_children() << _FEATURE_BITS | forest.feature
    threshold = np.full(forest.n_nodes, np.nan, forest.threshold.dtype)
    threshold[splits] = forest.threshold
    if len(forest.rank_sets):
        threshold[splits[np.isnan(forest.threshold)]] = 1
    missing_right = np.zeros(forest.n_nodes, bool)
    missing_right[splits] = ~forest.missing_left
    return Nodes(link, threshold, missing_right, LevelRanks(forest) if forest.categorical else None)


class Reader(Protocol):
    """A way to read the values of rows."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def has_missing(self) -> bool: ...

    def read(self, rows: NDArray[np.int64], features: NDArray[np.int64], out: NDArray[Any]) -> None:
        """Fetch a value for each walker. `features` may be overwritten."""


class BlockReader:
    """Reads a block of X in its own dtype. It knows a row by the offset of its first value."""

    def __init__(self, block: NDArray[Any]) -> None:
        self._values = np.require(np.asarray(block), requirements=["C", "A"]).ravel()
        self.dtype = self._values.dtype
        self.rows = np.arange(len(block)) * block.shape[1]
        self.has_missing = self.dtype.kind == "f" and not np.isfinite(self._values).all()
        if self.has_missing and np.isinf(self._values).any():
            raise infinity_error(int(np.isinf(block).any(axis=0).argmax()))

    def read(self, rows: NDArray[np.int64], features: NDArray[np.int64], out: NDArray[Any]) -> None:
        self._values.take(np.add(features, rows, features), None, out, "wrap")


def walk(
    nodes: Nodes, starts: NDArray[np.int64], rows: NDArray[np.int64], reader: Reader
) -> NDArray[np.int64]:
    """The leaf that each walker reaches from its start node. `starts` is overwritten with them.

    `rows` holds, for each walker, whatever `reader` knows its row by. Indices are always in
    range, and "wrap" is the mode in which `take` checks least and writes straight to its output.
    """
    at = leaves = starts
    has_missing = reader.has_missing or nodes.level_ranks is not None
    walkers = None  # where in `leaves` those still walking belong, once some have been dropped
    dtypes = np.int64, nodes.threshold.dtype, reader.dtype, bool
    buffers = [np.empty(len(at), dtype) for dtype in dtypes]
    link, threshold, value, flag = buffers
    while True:
        nodes.threshold.take(at, None, threshold, "wrap")
        n_walking = np.count_nonzero(np.equal(threshold, threshold, flag))
        if n_walking == 0 or len(at) - n_walking > _ARRIVED_SHARE * len(at) + _ARRIVED_WALKERS:
            if walkers is not None:
                leaves[walkers] = at
            if n_walking == 0:
                return leaves
            kept = flag.nonzero()[0]
            walkers = kept if walkers is None else walkers.take(kept, mode="wrap")
            at, rows, threshold = (array.take(kept, mode="wrap") for array in (at, rows, threshold))
            link, _, value, flag = (buffer[:n_walking] for buffer in buffers)

        nodes.link.take(at, None, link, "wrap")
        missing_right = nodes.missing_right.take(at, mode="wrap") if has_missing else None
        if nodes.level_ranks is None:
            reader.read(rows, np.bitwise_and(link, _FEATURE_MASK, at), value)
            seen = value
        else:
            reader.read(rows, link & _FEATURE_MASK, value)
            seen = value.astype(value_dtype(value.dtype), copy=False)
            nodes.level_ranks.replace_levels(at, seen)
        np.copyto(at, _goes_right(seen, threshold, missing_right, flag))
        np.add(at, np.right_shift(link, _FEATURE_BITS, link), at)


def route(
    nodes: Nodes, splits: NDArray[np.int64], values: NDArray[np.floating], has_missing: bool
) -> NDArray[np.bool_]:
    """Whether each of these nodes sends right each of its feature's values, (splits, rows).

    `values` may be overwritten.
    """
    if nodes.level_ranks is not None:
        values, has_missing = np.ascontiguousarray(values), True
        nodes.level_ranks.replace_levels(splits.repeat(values.shape[1]), values.ravel())
    missing_right = nodes.missing_right[splits, None] if has_missing else None
    return _goes_right(values, nodes.threshold[splits, None], missing_right)


def _goes_right(
    values: NDArray[Any],
    threshold: NDArray[Any],
    missing_right: NDArray[np.bool_] | None,
    out: NDArray[Any] | None = None,
) -> NDArray[np.bool_]:
    goes_right = values >= threshold if out is None else np.greater_equal(values, threshold, out)
    if missing_right is not None:
        goes_right |= missing_right & np.isnan(values)
    return goes_right
