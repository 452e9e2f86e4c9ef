"""Modules and launches. A launch is checked against its real cubin, and runs in the emulator.

Like a driver, this sees only pointers, and not where arrays end. So a kernel may reach all of the
allocations that it is pointed into, and for races it counts as touching the byte at each pointer.
"""

import ctypes
import itertools
import os
import re
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu_rf.kernels import Kernel, Variant, kernels_of
from gpu_rf.kernels.kernel import MAX_SHARED_BYTES
from gpu_rf.kernels.source import KERNEL_FOLDER
from tests.emulator import build, launcher
from tests.stand_in import cupy_kernels
from tests.stand_in.cubins import Signature, read_cubin, signature_of
from tests.stand_in.entry_points import (
    Address,
    CudaError,
    Handle,
    Out,
    Status,
    Text,
    Unsigned,
    entry_point,
)
from tests.stand_in.gpus import ARCHITECTURE, Gpu, bound_gpu
from tests.stand_in.memory import array_at, block_at
from tests.stand_in.streams import Access, Stream, stream_of

CHECKSUM_BYTES = 40


@dataclass(frozen=True)
class Function:
    name: str
    gpu: Gpu
    cubin: bytes
    signature: Signature

    @cached_property
    def source_file(self) -> Path:
        """It lies in CuPy's cache, beside a file of a checksum and the cubin less its last byte."""
        folder = Path(os.environ["CUPY_CACHE_DIR"])
        for source in sorted(folder.glob("*.cubin.cu"), key=os.path.getmtime, reverse=True):
            if source.with_suffix("").read_bytes().startswith(self.cubin[:-1], CHECKSUM_BYTES):
                return source
        raise CudaError(Status.NOT_FOUND, f"{folder} has a kernel without its source. Empty it.")

    @cached_property
    def kernel(self) -> Kernel:
        """One of the package's if it is that, since the emulator has often built those already."""
        source = self.source_file.read_text()
        header, file_name = re.match(r'(?s)(.*?)#line 1 "(.*?)"', source).groups()
        defines = dict(re.findall(r"#define (\w+) (\w+)", header))
        for file in KERNEL_FOLDER.glob(f"*/{file_name}"):
            if Variant(str(file), tuple(defines.items())).source == source:
                return kernels_of(str(file), **defines)[self.name]
        return kernels_of(str(self.source_file), **defines)[self.name]


_new_handles = itertools.count(0x1000, 16)
_modules: dict[int, tuple[Gpu, bytes]] = {}
_functions: dict[int, Function] = {}
_seeds = itertools.count()


@entry_point("cuModuleLoadData")
def load_module(handle: Out(Handle), image: Address) -> None:
    handle[0] = next(_new_handles)
    _modules[handle[0]] = bound_gpu(), read_cubin(image)


@entry_point("cuModuleUnload")
def unload_module(handle: Handle) -> None:
    del _modules[handle]


@entry_point("cuModuleGetFunction")
def get_function(handle: Out(Handle), module: Handle, name: Text) -> None:
    gpu, cubin = _modules[module]
    if not (signature := signature_of(cubin, name.decode(), ARCHITECTURE)):
        raise CudaError(Status.NOT_FOUND)
    handle[0] = next(_new_handles)
    _functions[handle[0]] = Function(name.decode(), gpu, cubin, signature)


@entry_point("cuLaunchKernel")
def launch(
    function_handle: Handle,
    n_blocks: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    n_threads: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    shared_bytes: Unsigned,
    stream_handle: Handle,
    argument_addresses: Out(Address),
) -> None:
    function, gpu, stream = _functions[function_handle], bound_gpu(), stream_of(stream_handle)
    name, (sizes, max_threads, static_bytes) = function.name, function.signature
    if not function.gpu is gpu is stream.gpu:
        raise CudaError(Status.INVALID_HANDLE, f"{name} is launched on another GPU than its own")
    if (grid_y, grid_z, block_y, block_z) != (1, 1, 1, 1):
        raise CudaError(Status.NOT_SUPPORTED, f"{name} has a grid of more than one dimension")
    if n_threads > max_threads or shared_bytes + static_bytes > MAX_SHARED_BYTES:
        fault = f"{name} is given {n_threads} threads and {shared_bytes} bytes of shared memory"
        raise CudaError(Status.INVALID_VALUE, fault)
    arguments = [ctypes.string_at(argument_addresses[at], size) for at, size in enumerate(sizes)]
    if name.startswith("cupy_"):
        cupy_kernels.queue(stream, name, function.source_file.read_text(), arguments)
    else:
        _queue(stream, function.kernel, (n_blocks, n_threads, shared_bytes), arguments)


def _queue(stream: Stream, kernel: Kernel, shape: tuple[int, ...], arguments: list[bytes]) -> None:
    if (sizes := list(map(len, arguments))) != build.argument_sizes(kernel):
        fault = f"{kernel.name} takes arguments of {sizes} bytes, which the host does not pass"
        raise CudaError(Status.INVALID_VALUE, fault)
    values: list[Any] = []
    accesses, readable = [], {}
    for parameter, argument in zip(kernel.parameters, arguments, strict=True):
        if not parameter.is_pointer:
            values.append(np.frombuffer(argument, np.uint8))
            # Any word of a struct may be an address to read at.
            words = np.frombuffer(argument, np.uint64, len(argument) // 8).tolist()
            addresses = list(filter(block_at, words)) if parameter.dtype.names else []
        else:
            addresses = [address] if (address := int.from_bytes(argument, "little")) else []
            values.append(None)
        for address in addresses:
            block = block_at(address)
            if not block or block.gpu is not stream.gpu:
                fault = f"{kernel.name}: {parameter.name} is not memory of cuda:{stream.gpu.index}"
                raise CudaError(Status.ILLEGAL_ADDRESS, fault)
            is_write = parameter.is_pointer and not parameter.is_const
            accesses.append(Access(address, address + 1, is_write))
            readable[f"the allocation at {block.begin:#x}"] = block.begin, block.end
            if parameter.is_pointer:
                values[-1] = array_at(address, [block.end - address])
    run = partial(launcher.run, kernel, ARCHITECTURE, *shape, values, readable, next(_seeds))
    stream.add(kernel.name, run, accesses)
