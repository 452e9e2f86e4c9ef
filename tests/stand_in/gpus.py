"""The cards, and which of them each thread uses.

STAND_IN_GPUS, STAND_IN_BYTES and STAND_IN_ARCHITECTURE set their number, memory and kind.
"""

import ctypes
import itertools
import os
import threading
from dataclasses import dataclass
from functools import cache

from tests.stand_in.entry_points import Address, CudaError, Handle, Int, Out, Status, entry_point

NAME = b"Stand-in GPU"
ARCHITECTURE = int(os.environ.get("STAND_IN_ARCHITECTURE", 90))
DRIVER_VERSION = 13050
# By their numbers in `cudaDeviceAttr`. All others are 0.
ATTRIBUTES = {
    1: 1024,  # threads in a block
    8: 48 * 1024,  # shared memory in a block
    10: 32,  # threads in a warp
    16: 2,  # multiprocessors
    75: ARCHITECTURE // 10,
    76: ARCHITECTURE % 10,
}
# A lower bound on the size of `cudaDeviceProp`, which starts with the name.
PROPERTIES_BYTES = 700


@dataclass(eq=False)
class Gpu:
    index: int
    capacity: int
    used_bytes: int = 0
    # On a real card, a started context takes hundreds of megabytes.
    is_started: bool = False

    @property
    def context(self) -> int:
        return 0x100 + self.index


class _Thread(threading.local):
    """A context that is bound decides the GPU. With none, it is the one that was last chosen."""

    chosen = 0
    bound: Gpu | None = None


_thread = _Thread()


def visible_gpus() -> list[Gpu]:
    process, gpus = _start_cuda()
    if process != os.getpid():
        raise CudaError(Status.NOT_INITIALIZED)  # CUDA does not survive a fork.
    if not gpus:
        raise CudaError(Status.NO_DEVICE)
    return gpus


def current_gpu() -> Gpu:
    """For a call of the runtime, which starts and binds a context if the thread has none."""
    gpus = visible_gpus()
    gpu = _thread.bound = _thread.bound or gpus[_thread.chosen]
    gpu.is_started = True
    return gpu


def bound_gpu() -> Gpu:
    """For a call of the driver, which does not."""
    if _thread.bound is None:
        raise CudaError(Status.INVALID_CONTEXT, "the driver is called with no context")
    return _thread.bound


@cache
def _start_cuda() -> tuple[int, list[Gpu]]:
    n_gpus = int(os.environ.get("STAND_IN_GPUS", 1))
    names = [str(index) for index in range(n_gpus)]
    asked = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(names)).split(",")
    n_visible = len(list(itertools.takewhile(names.__contains__, asked)))
    capacity = int(os.environ.get("STAND_IN_BYTES", 2**30))
    return os.getpid(), [Gpu(index, capacity) for index in range(n_visible)]


@entry_point("cudaGetDeviceCount")
def count_gpus(count: Out(Int)) -> None:
    count[0] = len(visible_gpus())


@entry_point("cudaSetDevice")
def choose_gpu(index: Int) -> None:
    if not 0 <= index < len(visible_gpus()):
        raise CudaError(Status.INVALID_DEVICE)
    _thread.chosen, _thread.bound = index, None
    current_gpu()


@entry_point("cudaGetDevice")
def get_index(index: Out(Int)) -> None:
    index[0] = (_thread.bound or visible_gpus()[_thread.chosen]).index


@entry_point("cuCtxGetCurrent")
def get_context(context: Out(Handle)) -> None:
    context[0] = _thread.bound.context if _thread.bound else 0


@entry_point("cuCtxSetCurrent")
def bind_context(context: Handle) -> None:
    _thread.bound = {gpu.context: gpu for gpu in visible_gpus()}[context] if context else None


@entry_point("cudaDriverGetVersion", "cuDriverGetVersion")
def get_driver_version(version: Out(Int)) -> None:
    version[0] = DRIVER_VERSION


@entry_point("cudaDeviceGetAttribute")
def get_attribute(value: Out(Int), attribute: Int) -> None:
    value[0] = ATTRIBUTES.get(attribute, 0)


@entry_point("cudaDeviceCanAccessPeer")
def can_access_peer(can: Out(Int)) -> None:
    can[0] = False


@entry_point("cudaDeviceGetPCIBusId")
def get_bus_id(text: Address, n_bytes: Int, index: Int) -> None:
    ctypes.memmove(text, f"0000:{index:02x}:00.0".encode().ljust(n_bytes, b"\0"), n_bytes)


@entry_point("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2")
def get_properties(properties: Address) -> None:
    ctypes.memmove(properties, NAME.ljust(PROPERTIES_BYTES, b"\0"), PROPERTIES_BYTES)
