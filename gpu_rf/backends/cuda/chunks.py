"""Work in chunks, which shrink when the GPU turns out to have less room than it seemed to."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.transfer import map_rows

_log = logging.getLogger("gpu_rf")

Result = TypeVar("Result")
# Given some rows on the device, queue the kernels that write their results to the second array.
Fill = Callable[[DeviceArray, DeviceArray], None]


@contextmanager
def needing_room(what: str) -> Iterator[None]:
    """Reword a `MemoryError` to say that `what` did not fit, and what the user can do."""
    try:
        yield
    except MemoryError as error:
        cause = error.__cause__ or error
        raise MemoryError(
            f"The GPU has no room for {what}. Free some of its memory, raise max_device_memory if "
            f'it is set, or use device="cpu". ({cause})'
        ) from cause


def first_that_fits(preferred: Callable[[], Result], leaner: Callable[[], Result]) -> Result:
    """Call `preferred`, or if memory runs out, log that and call `leaner` for the same result."""
    try:
        return preferred()
    except MemoryError as error:
        _log.info("Out of GPU memory. Going on by %s. (%s)", leaner.__qualname__, str(error))
    return leaner()


def shrinking(size: int, work: Callable[[int], Result], smallest: str) -> Result:
    """Call `work(size)`, halving the size while memory runs out. `smallest` describes size 1."""
    while size > 1:
        try:
            return work(size)
        except MemoryError:
            size //= 2
    with needing_room(smallest):
        return work(1)


def map_chunks(
    n_items: int, chunk_size: int, work: Callable[[slice], Result], smallest: str
) -> list[Result]:
    """Call `work` on each chunk of the items, in order. Chunks shrink when memory runs out."""
    results, start = [], 0

    def work_through(size: int) -> None:
        nonlocal start
        while start < n_items:
            results.append(work(slice(start, min(start + size, n_items))))
            start += size

    shrinking(min(chunk_size, n_items), work_through, smallest)
    return results


def fill_rows(device: Device, X: Any, chunk_rows: int, fill: Fill, out: Any) -> Any:
    """Fill and return `out`, which has a row for each of X's. If X is on the host, so is `out`."""

    def new_part(rows: DeviceArray) -> DeviceArray:
        part = device.empty((rows.shape[0], *out.shape[1:]), out.dtype)
        fill(rows, part)
        return part

    def fill_chunk(rows: slice) -> None:
        if isinstance(out, np.ndarray):
            out[rows] = device.download(new_part(X[rows]))
        else:
            fill(X[rows], out[rows])

    smallest = "the work on one row"
    if isinstance(X, np.ndarray):
        most = min(chunk_rows, len(X))
        return shrinking(most, lambda size: map_rows(device, X, size, new_part, out), smallest)
    map_chunks(X.shape[0], chunk_rows, fill_chunk, smallest)
    return out


def empty_result(device: Device, X: Any, row_shape: tuple[int, ...], dtype: Any) -> Any:
    """Allocate a result for each row of X, on the host or the device, wherever X is."""
    if isinstance(X, np.ndarray):
        return np.empty((X.shape[0], *row_shape), dtype)
    with needing_room(f"the results of {X.shape[0]:,} rows at once"):
        return device.empty((X.shape[0], *row_shape), dtype)
