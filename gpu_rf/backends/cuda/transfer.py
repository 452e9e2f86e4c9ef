"""Large copies between host and device, through pinned memory, beside the running kernels.

    device.upload(host), device.download(array)   whole arrays; large ones come here
    stream_rows(device, X, chunk_rows)            a host matrix, chunk by chunk
    map_rows(device, X, chunk_rows, compute, out) the same, with results flowing back

One thread cannot fill pinned memory as fast as the bus empties it. So an array is cut in pieces,
and each of several threads stages a piece while the bus carries its last one.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray, Event
from gpu_rf.core.arrays import slices

# An array of up to this size is copied directly, and a larger one in pieces of up to this size.
PIECE_BYTES = 2 * 1024 * 1024
MAX_THREADS = 8
# The chunks on their way in while one is being worked on, and the results on their way out.
CHUNKS_AHEAD = 2


def upload(device: Device, host: NDArray[Any]) -> DeviceArray:
    """A C-contiguous copy of an array of any strides."""
    return _Upload(device, host).finish()


def download(device: Device, array: DeviceArray) -> NDArray[Any]:
    """A host copy of a C-contiguous array."""
    host = np.empty(array.shape, array.dtype)
    _Download(device, array, host).finish()
    return host


def stream_rows(
    device: Device, X: NDArray[Any], chunk_rows: int
) -> Generator[tuple[slice, DeviceArray], None, None]:
    """Yield `rows` and a C-contiguous device copy of `X[rows]`, in order.

    Later chunks are copied while the kernels queued for this one run, so the device holds up to
    `CHUNKS_AHEAD + 2` of them. A chunk is the caller's to keep.
    """
    n_rows = len(X)
    if 0 < n_rows <= chunk_rows and X.nbytes <= PIECE_BYTES:
        yield slice(0, n_rows), device.upload(X)
        return
    uploads: deque[tuple[slice, _Upload]] = deque()
    try:
        for rows in slices(n_rows, chunk_rows):
            uploads.append((rows, _Upload(device, X[rows])))
            while len(uploads) > (CHUNKS_AHEAD if rows.stop < n_rows else 0):
                yield uploads[0][0], uploads.popleft()[1].finish()
    finally:
        for _, unused in uploads:  # Their memory must not be reused under a copy.
            unused.settle()


def map_rows(
    device: Device,
    X: NDArray[Any],
    chunk_rows: int,
    compute: Callable[[DeviceArray], DeviceArray],
    out: NDArray[Any],
) -> NDArray[Any]:
    """Fill `out[rows]` with `compute(chunk)` for each chunk of `stream_rows`, and return `out`.

    `compute` queues kernels on the calling thread, and returns a new C-contiguous device array
    with the shape and dtype of `out[rows]`. The device holds up to `CHUNKS_AHEAD + 1` of those.
    """
    downloads: deque[_Download] = deque()
    try:
        with closing(stream_rows(device, X, chunk_rows)) as chunks:
            for rows, chunk in chunks:
                if len(X) <= chunk_rows and out.nbytes <= PIECE_BYTES:
                    out[rows] = _matching(device.download(compute(chunk)), out)
                    continue
                downloads.append(_Download(device, compute(chunk), out[rows]))
                if len(downloads) > CHUNKS_AHEAD:
                    downloads.popleft().finish()
        while downloads:
            downloads.popleft().finish()
    finally:
        for unused in downloads:
            wait(unused.pieces)
    return out


class _Upload:
    """A copy to the device that is under way."""

    def __init__(self, device: Device, host: NDArray[Any]) -> None:
        self._device = device
        self._array = device.empty(host.shape, host.dtype)
        # Kernels that are still queued may use the memory that the array was given.
        after = device.record()
        self._pieces: list[Future[Event]] = []
        try:
            for target, source in _pieces(self._array, host):
                piece = _workers("upload").submit(_upload_piece, device, [target], source, after)
                self._pieces.append(piece)
        except BaseException:
            self.settle()
            raise

    def settle(self) -> None:
        """Make later kernels wait for all that was copied."""
        try:
            wait(self._pieces)
        finally:  # Also on Ctrl-C, or the copies would land in memory that has been freed.
            for piece in self._pieces:
                if not piece.cancel() and piece.exception() is None:
                    self._device.wait(piece.result())

    def finish(self) -> DeviceArray:
        self.settle()
        for piece in self._pieces:
            piece.result()
        return self._array


class _Download:
    """A copy to the host that is under way."""

    def __init__(self, device: Device, array: DeviceArray, host: NDArray[Any]) -> None:
        after = device.record()
        self.pieces: list[Future[None]] = [
            _workers("download").submit(_download_piece, device, target, [source], after)
            for source, target in _pieces(_matching(array, host), host)
        ]

    def finish(self) -> None:
        for piece in self.pieces:
            piece.result()


def _matching(array: DeviceArray, host: NDArray[Any]) -> DeviceArray:
    if (array.shape, array.dtype) != (host.shape, host.dtype):
        raise TypeError(
            f"expected {host.shape} of {host.dtype}, not {array.shape} of {array.dtype}"
        )
    return array


def _pieces(array: DeviceArray, host: NDArray[Any]) -> Iterator[tuple[DeviceArray, NDArray[Any]]]:
    """Matching parts of both arrays, each contiguous on the device and of up to PIECE_BYTES."""
    if array.nbytes <= PIECE_BYTES:
        yield array, host
    elif step := PIECE_BYTES // (array.nbytes // len(host)):
        for rows in slices(len(host), step):
            yield array[rows], host[rows]
    else:
        for row in range(len(host)):
            yield from _pieces(array[row], host[row])


# A worker takes its device array out of a list, because the pool holds on to a task's arguments
# for a moment after its result is out, and the caller may need that memory at once.


def _upload_piece(
    device: Device, target: list[DeviceArray], source: NDArray[Any], after: Event
) -> Event:
    buffer = _next_buffer(device)
    staged = buffer.shaped_like(target[0])
    np.copyto(staged, source)
    buffer.in_use_until = device.copy_in(target.pop(), staged, after)
    return buffer.in_use_until


def _download_piece(
    device: Device, target: NDArray[Any], source: list[DeviceArray], after: Event
) -> None:
    staged = _next_buffer(device).shaped_like(source[0])
    device.copy_out(staged, source[0], after).synchronize()
    source.clear()
    np.copyto(target, staged)


class _PinnedBuffer:
    def __init__(self, device: Device) -> None:
        self.memory = device.pinned(PIECE_BYTES)
        self.in_use_until: Event | None = None

    def shaped_like(self, array: DeviceArray) -> NDArray[Any]:
        return np.ndarray(array.shape, array.dtype, self.memory)


# Each worker's two buffers. They are kept, since pinning costs more than copying. Were they
# thread-local, a forked child would free them through a CUDA that it cannot use.
_buffers: dict[tuple[int, type, int], list[_PinnedBuffer]] = {}


def _next_buffer(device: Device) -> _PinnedBuffer:
    key = threading.get_ident(), type(device), PIECE_BYTES
    if key not in _buffers:
        _buffers[key] = [_PinnedBuffer(device), _PinnedBuffer(device)]
    _buffers[key].reverse()
    buffer = _buffers[key][0]
    if buffer.in_use_until is not None:
        buffer.in_use_until.synchronize()
        buffer.in_use_until = None
    return buffer


@cache
def _workers(direction: str) -> ThreadPoolExecutor:
    """A pool for each direction, because a download holds its thread until the kernels end."""
    return ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1), f"gpu-rf-{direction}")


if hasattr(os, "register_at_fork"):  # A child inherits no threads.
    os.register_at_fork(after_in_child=_workers.cache_clear)
