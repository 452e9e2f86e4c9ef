"""Thrust's sorts and CUB's running sum, of one dimension, done by NumPy. See thrust.cpp."""

import ctypes
from ctypes import c_bool
from pathlib import Path

import numpy as np

from tests.emulator import build
from tests.stand_in.entry_points import (
    Address,
    CudaError,
    Handle,
    Int,
    Size,
    Status,
    as_c_function,
    exclusively,
)
from tests.stand_in.memory import access_to, array_at
from tests.stand_in.streams import Access, stream_of

SOURCE = Path(__file__).with_suffix(".cpp")
# By CuPy's numbers for them.
DTYPES = ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")


def replace_cupys() -> None:
    def compile_to(output: Path) -> None:
        build.gxx("-shared", "-fPIC", SOURCE, "-o", output)

    path = build.cached("thrust", SOURCE.read_text(), compile_to)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    Address.in_dll(library, "stand_in_sort").value = as_c_function(sort)
    Address.in_dll(library, "stand_in_scan").value = as_c_function(scan)


def sort(
    kind: Int, keys_at: Address, order_at: Address, n: Size, stream: Handle, reverse: c_bool
) -> None:
    """Sort the keys in place, and give their order too if there is an address for it."""
    import cupy

    if reverse:
        raise CudaError(Status.NOT_SUPPORTED, "a descending sort has no stand-in")
    if not n:
        return
    keys = array_at(keys_at, [n], DTYPES[kind])
    arrays = [keys, array_at(order_at, [n], np.int64)] if order_at else [keys]

    def work() -> None:
        if order_at:
            arrays[1][:] = keys.argsort(kind="stable")
        keys.sort()

    # A radix sort asks CuPy for a second buffer. That may call `cudaFree` from another thread,
    # so it comes before the lock.
    n_bytes = sum(array.nbytes for array in arrays)
    try:
        workspace = cupy.cuda.alloc(n_bytes)
    except MemoryError:
        raise CudaError(Status.OUT_OF_MEMORY) from None
    accesses = [access_to(array, True) for array in arrays]
    accesses.append(Access(workspace.ptr, workspace.ptr + n_bytes, True))
    with exclusively():
        stream_of(stream).add("a sort", work, accesses)


@exclusively()
def scan(kind: Int, values_at: Address, n: Size, stream: Handle) -> None:
    if n:
        values = array_at(values_at, [n], DTYPES[kind])
        accesses = [access_to(values, True)]
        stream_of(stream).add("a scan", lambda: values.cumsum(0, values.dtype, values), accesses)
