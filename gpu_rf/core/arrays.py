"""Short names for common kinds of array, and arithmetic on sizes, slices and runs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Shorts = NDArray[np.uint16]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def divide_up(total: int, part: int) -> int:
    return -(-total // part)


def even_size(total: int, most: int) -> int:
    """The least part size that cuts `total` into as few parts as `most` does. At least 1."""
    total = max(total, 1)
    return divide_up(total, divide_up(total, max(most, 1)))


def slices(total: int, size: int) -> Iterator[slice]:
    """Cut `total` items into slices of `size`. The last may be shorter."""
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def even_slices(total: int, most: int) -> list[slice]:
    """Cut `total` items into the fewest slices of up to `most`, as equal as can be."""
    count = divide_up(total, most)
    return [slice(total * i // count, total * (i + 1) // count) for i in range(count)]


def starts_of(sizes: Ints) -> Ints:
    """Where each run starts, when runs of these sizes lie end to end."""
    return np.cumsum(sizes) - sizes


def spans(starts: Ints, sizes: NDArray[Any]) -> Ints:
    """The ranges `start` to `start + size`, end to end."""
    positions = np.repeat(starts - starts_of(sizes), sizes)
    positions += np.arange(len(positions))
    return positions


def run_starts(values: NDArray[Any]) -> Ints:
    """Where each run of equal values starts."""
    changes = np.empty(len(values), np.bool_)
    changes[:1] = True
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return changes.nonzero()[0]


def numbered_as_met(values: NDArray[Any]) -> NDArray[np.uint32]:
    """Number the distinct values in the order in which each first occurs."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    numbers = np.empty(len(firsts), np.uint32)
    numbers[firsts.argsort()] = np.arange(len(firsts))
    return numbers[inverse]
