"""Counter-based random numbers. The twin of kernels/primitives/streams.cuh."""

from functools import partial
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpu_rf.core.arrays import divide_up
from gpu_rf.kernels import constant

Keys = NDArray[np.uint64]
Words = NDArray[np.uint32]

# What a tree's key is asked for, and a node's. A node's 0 and 1 are its children's keys.
_of_kernels = partial(constant, "primitives/streams.cuh")
BAG_STREAM, ROOT_STREAM = _of_kernels("BAG_STREAM"), _of_kernels("ROOT_STREAM")
THRESHOLD_STREAM, ROTATION_STREAM = _of_kernels("THRESHOLD_STREAM"), _of_kernels("ROTATION_STREAM")
MISSING_STREAM = _of_kernels("MISSING_STREAM")
CUT_STREAM = _of_kernels("CUT_STREAM")  # and on, one for each feature
CELLS_LOOKED_UP = 2**14  # It changes no result.
# 0-d arrays, which a ufunc takes faster than Python numbers.
_SPREAD, _FIRST_FACTOR, _SECOND_FACTOR, _FIFTEEN, _SIXTEEN = (
    np.array(number, np.uint32) for number in (0x9E3779B1, 0x7FEB352D, 0x846CA68B, 15, 16)
)


def mix(bits: Keys) -> Keys:
    """SplitMix64's finaliser, a bijection, in place."""
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def stream(key: ArrayLike, index: ArrayLike) -> Keys:
    """The `index`-th number of `key`'s stream. The two broadcast, to one dimension at least."""
    steps = (np.array(index, np.uint64, copy=None, ndmin=1) + 1) * 0x9E3779B97F4A7C15
    return mix(np.asarray(key, np.uint64) + steps)


def below(bits: Keys, bound: int) -> Keys:
    """The high word of `bits * bound`: uniform below `bound`, which is under 2**32."""
    return ((bits >> 32) * bound + ((bits & 0xFFFFFFFF) * bound >> 32)) >> 32


def unit_interval(bits: Keys) -> NDArray[np.float64]:
    return np.multiply((bits >> 32).view(np.int64), 2.0**-32, dtype=np.float64)


def tree_keys(seed: int, trees: range) -> Keys:
    return stream(stream(seed, 0), np.asarray(trees))


def feistel_shape(n_items: int) -> tuple[int, int, int]:
    """The height and width of the grid that permutes `n_items`, and its pairs of rounds.

    Two cells of one row move alike through a pair of rounds once in `height` times, and then stay
    neighbours. With these rounds, that favours no pair of items by more than 1 part in 512.
    """
    width = isqrt(n_items - 1) + 1
    height, round_pairs = divide_up(n_items, width), 1
    while height > 1 and height**round_pairs < 512 * n_items:
        round_pairs += 1
    return height, width, round_pairs


def permute(keys: Keys, slots: NDArray[np.integer[Any]], n_items: int) -> Words:
    """The item at each slot of each key's permutation. `keys` and `slots` broadcast.

    A Feistel network shuffles a grid, and a cell past the last item goes through it again. A last
    rotation makes every item exactly as likely at every slot.
    """
    items = _shuffle_grid(keys, slots.astype(np.uint32), n_items)
    flat = items.reshape(-1)
    outside = np.flatnonzero(flat >= n_items)
    outside_keys = np.broadcast_to(keys, items.shape)[np.unravel_index(outside, items.shape)]
    height, width, _ = feistel_shape(n_items)
    spare = np.arange(n_items, height * width, dtype=np.uint32)
    while outside.size * spare.size > CELLS_LOOKED_UP:
        flat[outside] = again = _shuffle_grid(outside_keys, flat[outside], n_items)
        still = again >= n_items
        outside, outside_keys = outside[still], outside_keys[still]
    if outside.size:
        # Few are left, so one more pass can show where each of their spare cells leads.
        leads_to, cells = _shuffle_grid(outside_keys, spare[:, None], n_items), flat[outside]
        while (walking := np.flatnonzero(cells >= n_items)).size:
            cells[walking] = leads_to[cells[walking] - n_items, walking]
        flat[outside] = cells
    items += below(stream(keys, ROTATION_STREAM), n_items).astype(np.uint32)
    return np.minimum(items, items - n_items)


def unpermute(keys: Keys, items: NDArray[np.integer[Any]], n_items: int) -> Words:
    """The slot of each item in its key's permutation: `permute`, run backwards."""
    *shape, round_pairs = feistel_shape(n_items)
    height, width = (np.array(size, np.uint32) for size in shape)
    rotation = below(stream(keys, ROTATION_STREAM), n_items).astype(np.int64)
    slots = ((items - rotation) % n_items).astype(np.uint32)
    walking = np.arange(len(slots))
    while len(walking):
        row, column = np.divmod(slots[walking], width)
        key_step = (keys[walking] >> 32).astype(np.uint32)
        round_key = keys[walking].astype(np.uint32) + 2 * round_pairs * key_step
        for _ in range(round_pairs):
            round_key -= key_step
            column = _wrapped(column + width - _round_step(row, round_key, width), width)
            round_key -= key_step
            row = _wrapped(row + height - _round_step(column, round_key, height), height)
        slots[walking] = cells = row * width + column
        walking = walking[cells >= n_items]
    return slots


def _shuffle_grid(keys: Keys, cells: Words, n_items: int) -> Words:
    *shape, round_pairs = feistel_shape(n_items)
    height, width = (np.array(size, np.uint32) for size in shape)
    row = cells // width
    column = cells - row * width
    round_key, key_step = keys.astype(np.uint32), (keys >> 32).astype(np.uint32)
    for _ in range(round_pairs):
        row = _feistel_round(row, column, round_key, height)
        round_key = round_key + key_step
        column = _feistel_round(column, row, round_key, width)
        round_key = round_key + key_step
    return np.ascontiguousarray(row * width + column)


def _feistel_round(moved: Words, other: Words, key: Words, size: Words) -> Words:
    bits = _round_step(other, key, size)
    bits += moved
    return _wrapped(bits, size)


def _round_step(other: Words, key: Words, size: Words) -> Words:
    bits = other * _SPREAD + key
    bits ^= bits >> _SIXTEEN
    bits *= _FIRST_FACTOR
    bits ^= bits >> _FIFTEEN
    bits *= _SECOND_FACTOR
    bits >>= _SIXTEEN
    bits *= size
    bits >>= _SIXTEEN
    return bits


def _wrapped(below_twice: Words, size: Words) -> Words:
    # Unsigned wrap-around makes the smaller of the two the remainder.
    return np.minimum(below_twice, below_twice - size)
