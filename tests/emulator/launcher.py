"""Hands a launch to the runtime, and turns a fault into an exception that names the line."""

import ctypes
import itertools
import os
import re
import struct
import subprocess
import threading
from collections.abc import Sequence
from ctypes import c_char, c_char_p, c_uint64, c_void_p
from functools import cache
from typing import Any

from numpy.lib.array_utils import byte_bounds

from gpu_rf.kernels import Kernel, Variant, kernels_of
from gpu_rf.kernels.kernel import MAX_SHARED_BYTES
from tests.emulator import build


class KernelFault(Exception):
    """A kernel did what a GPU would refuse, or would get wrong without a word."""


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("arguments", c_char_p),
        ("regions", c_char_p),
        ("n_regions", c_uint64),
        ("n_shared_regions", c_uint64),
        ("dynamic_shared_bytes", c_uint64),
        ("n_blocks", c_uint64),
        ("n_threads", c_uint64),
        ("seed", c_uint64),
        ("fault_site", c_void_p),
        ("fault", c_char * 256),
    )


class _SharedArray(ctypes.Structure):
    _fields_ = (("symbol", c_char_p), ("address", c_uint64), ("n_bytes", c_uint64))

    @property
    def name(self) -> str:
        """Its name in the source, after that of the function that declares it."""
        return subprocess.check_output(["c++filt", self.symbol], text=True).strip()


class _Library:
    def __init__(self, variant: Variant, architecture: int) -> None:
        self.path = build.kernel_library(variant, architecture)
        self.code = ctypes.CDLL(str(self.path))
        self.begin, self.constants_end = (c_uint64 * 2).in_dll(self.code, "emulator_layout")
        table = ctypes.pointer(_SharedArray.in_dll(self.code, "emulator_shared"))
        self._shared = list(itertools.takewhile(lambda array: array.symbol, table))
        self._kernels = kernels_of(variant.file, **dict(variant.defines))

    def shared_arrays(self, kernel: Kernel) -> tuple[list[_SharedArray], list[_SharedArray]]:
        """Those declared in the kernel's body, and those outside any kernel, which it may use."""

        def owner(array: _SharedArray) -> str | None:
            local = re.match(r"_ZZ\d+(\w+)", array.symbol.decode())
            return next((n for n in self._kernels if local and local[1].startswith(f"{n}E")), None)

        owners = [(owner(array), array) for array in self._shared]
        return [a for o, a in owners if o == kernel.name], [a for o, a in owners if o is None]

    def source_lines(self, site: int) -> str:
        """The line of an instruction, then the lines that it was inlined into."""
        command = ["addr2line", "-i", "-s", "-e", str(self.path), hex(site - self.begin - 1)]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        return " < ".join(line.split()[0] for line in lines)


_library = cache(_Library)
# The runtime has one set of fibers.
_turn = threading.Lock()
os.register_at_fork(
    before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
)


@cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL(str(build.runtime_library()))


def run(
    kernel: Kernel,
    architecture: int,
    n_blocks: int,
    n_threads: int,
    shared_bytes: int,
    arguments: Sequence[Any],
    readable: dict[str, tuple[int, int]],
    seed: int,
) -> None:
    """Run a kernel to its end. It may touch the NumPy arrays given for its pointers, and read
    within the named bounds of `readable`.
    """
    with _turn:
        library = _library(kernel.variant, architecture)
    packed, bounds = [], dict(readable)
    own, common = library.shared_arrays(kernel)
    if (total := shared_bytes + sum(array.n_bytes for array in own)) > MAX_SHARED_BYTES:
        raise KernelFault(f"{kernel.name}: {total} bytes of static and dynamic shared memory")
    regions = [word for array in own + common for word in (array.address, array.n_bytes, True)]
    regions += [library.begin, library.constants_end - library.begin, False]
    for begin, end in readable.values():
        regions += [begin, end - begin, False]
    for parameter, value in zip(kernel.parameters, arguments, strict=True):
        if not parameter.is_pointer:
            packed.append(value.tobytes())
        elif value is None or value.size == 0:  # CuPy's empty arrays are null too.
            packed.append(bytes(8))
        else:
            packed.append(struct.pack("Q", value.ctypes.data))
            begin, end = bounds[parameter.name] = byte_bounds(value)
            regions += [begin, end - begin, not parameter.is_const]
    launch = _Launch(
        ctypes.cast(getattr(library.code, f"enter_{kernel.name}"), c_void_p),
        b"".join(packed),
        struct.pack(f"{len(regions)}Q", *regions),
        len(regions) // 3,
        len(own + common),
        shared_bytes,
        n_blocks,
        n_threads,
        seed,
    )
    with _turn:
        _runtime().emulator_run(ctypes.byref(launch))
    if launch.fault:
        for array in own + common:
            bounds[array.name] = array.address, array.address + array.n_bytes
        fault = re.sub(
            r"address (\d+)", lambda match: _place(int(match[1]), bounds), launch.fault.decode()
        )
        fault = re.sub(r"site (\d+)", lambda match: library.source_lines(int(match[1])), fault)
        raise KernelFault(f"{kernel.name} ({library.source_lines(launch.fault_site)}), {fault}")


def _place(address: int, bounds: dict[str, tuple[int, int]]) -> str:
    gaps = {name: max(begin - address, address - end) for name, (begin, end) in bounds.items()}
    name = min(gaps, key=gaps.__getitem__, default=None)
    if name is None or address < 2**20:
        return f"address {address:#x}"
    begin, end = bounds[name]
    return f"byte {address - begin} of `{name}`, the nearest array, which has {end - begin}"
