"""Device memory and pinned memory, which are both host memory here, and copies between them."""

import ctypes
import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from tests.emulator.device import POISON
from tests.stand_in.entry_points import (
    Address,
    CudaError,
    Handle,
    Int,
    Out,
    Size,
    Status,
    entry_point,
)
from tests.stand_in.gpus import Gpu, current_gpu
from tests.stand_in.streams import Access, drain, stream_of

# The rest of a larger block is left untouched, so that it costs no memory.
MAX_POISONED_BYTES = 2**24
# Values of `cudaMemoryType`.
PAGEABLE, PINNED, ON_DEVICE = 0, 1, 2


class Direction(IntEnum):
    HOST_TO_HOST = 0
    HOST_TO_DEVICE = 1
    DEVICE_TO_HOST = 2
    DEVICE_TO_DEVICE = 3
    INFERRED = 4


@dataclass(frozen=True)
class Block:
    """One allocation. CuPy's pool may cut many arrays from it."""

    begin: int
    end: int
    gpu: Gpu | None  # None: pinned
    pages: mmap.mmap


_blocks: dict[int, Block] = {}


def block_at(address: int) -> Block | None:
    """None for pageable host memory."""
    return next((block for block in _blocks.values() if block.begin <= address < block.end), None)


def array_at(
    address: int,
    shape: Sequence[int],
    dtype: DTypeLike = np.uint8,
    strides: Sequence[int] | None = None,
) -> NDArray[Any]:
    """A view of the memory there."""
    first = np.frombuffer((ctypes.c_char * np.dtype(dtype).itemsize).from_address(address), dtype)
    return np.lib.stride_tricks.as_strided(first, shape, strides or first.strides)


def access_to(array: NDArray[Any], is_write: bool) -> Access:
    return Access(*byte_bounds(array), is_write)


def _allocate(n_bytes: int, gpu: Gpu | None) -> int:
    pages = mmap.mmap(-1, n_bytes + mmap.PAGESIZE)  # The spare page keeps blocks apart.
    begin = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    ctypes.memset(begin, POISON, min(n_bytes, MAX_POISONED_BYTES))
    _blocks[begin] = Block(begin, begin + n_bytes, gpu, pages)
    return begin


def _block_holding(address: int, n_bytes: int) -> Block | None:
    block = block_at(address)
    if block and address + n_bytes > block.end:
        raise CudaError(Status.INVALID_VALUE, f"{n_bytes} bytes run past an allocation")
    return block


@entry_point("cudaMalloc")
def allocate_on_gpu(address: Out(Address), n_bytes: Size) -> None:
    gpu = current_gpu()
    if gpu.used_bytes + n_bytes > gpu.capacity:
        raise CudaError(Status.OUT_OF_MEMORY)
    address[0] = _allocate(n_bytes, gpu)
    gpu.used_bytes += n_bytes


@entry_point("cudaHostAlloc")
def allocate_pinned(address: Out(Address), n_bytes: Size) -> None:
    current_gpu()
    address[0] = _allocate(n_bytes, None)


@entry_point("cudaFree", "cudaFreeHost")
def free(address: Address) -> None:
    current_gpu()
    if address:
        block = _blocks[address]
        drain(block.gpu)
        del _blocks[address]
        if block.gpu:
            block.gpu.used_bytes -= block.end - block.begin


@entry_point("cudaMemGetInfo")
def measure_memory(free_bytes: Out(Size), total_bytes: Out(Size)) -> None:
    gpu = current_gpu()
    free_bytes[0], total_bytes[0] = gpu.capacity - gpu.used_bytes, gpu.capacity


@entry_point("cudaPointerGetAttributes")
def describe_pointer(attributes: Address, address: Address) -> None:
    """The fields are the kind of memory, its GPU, and its addresses there and on the host."""
    block = block_at(address)
    if block is None:
        fields = PAGEABLE, -2, 0, address
    elif block.gpu is None:
        fields = PINNED, 0, address, address
    else:
        fields = ON_DEVICE, block.gpu.index, address, 0
    packed = struct.pack("iiQQ", *fields)
    ctypes.memmove(attributes, packed, len(packed))


@entry_point("cudaMemcpyAsync")
def copy_async(
    target: Address, source: Address, n_bytes: Size, direction: Int, handle: Handle
) -> None:
    if not n_bytes:
        return
    target_block, source_block = _block_holding(target, n_bytes), _block_holding(source, n_bytes)
    to_gpu, from_gpu = (bool(block and block.gpu) for block in (target_block, source_block))
    if direction not in (found := Direction(2 * from_gpu + to_gpu), Direction.INFERRED):
        fault = f"a copy {found.name} is called {Direction(direction).name}"
        raise CudaError(Status.INVALID_VALUE, fault)
    stream, written, read = stream_of(handle), *(array_at(a, [n_bytes]) for a in (target, source))
    accesses = [access_to(written, True)]
    if source_block:
        accesses.append(access_to(read, False))
    else:
        read = read.copy()  # Pageable memory is staged before the call returns.
    stream.add("a copy", lambda: np.copyto(written, read), accesses)
    if not target_block:
        stream.synchronize()


@entry_point("cudaMemcpy")
def copy(target: Address, source: Address, n_bytes: Size, direction: Int) -> None:
    """A copy to a GPU may still be under way on return, unless it is from pinned memory."""
    target_block, source_block = block_at(target), block_at(source)
    if not source_block:
        stream_of(0).synchronize()
    copy_async(target, source, n_bytes, direction, 0)
    if any(block and not block.gpu for block in (target_block, source_block)):
        stream_of(0).synchronize()


@entry_point("cudaMemsetAsync")
def fill_async(address: Address, value: Int, n_bytes: Size, handle: Handle) -> None:
    _block_holding(address, n_bytes)
    accesses = [Access(address, address + n_bytes, True)]
    stream_of(handle).add("a memset", lambda: ctypes.memset(address, value, n_bytes), accesses)


@entry_point("cudaMemset")
def fill(address: Address, value: Int, n_bytes: Size) -> None:
    fill_async(address, value, n_bytes, 0)
