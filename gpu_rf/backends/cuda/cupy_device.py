"""A real GPU. Only this module and `cupy_memory` import CuPy, and they do so on first use."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.backends.cuda import cupy_memory, transfer
from gpu_rf.backends.cuda.device import Device, DeviceArray, Event
from gpu_rf.kernels import COMPILE_OPTIONS, Kernel, Variant

# A sort that ran out of memory once gave a wrong order with no error. This release is sound.
OLDEST_CUPY = (14, 2)

_HOST_ALLOC_PORTABLE = 1
# CuPy hands CUB's scan its length as an int.
_MAX_SCAN = 2**31 - 1


def check_gpu(index: int) -> None:
    """Start CUDA on a GPU and compile a kernel for it. Raises whatever stands in the way."""
    import cupy

    if tuple(map(int, cupy.__version__.split(".")[:2])) < OLDEST_CUPY:
        raise ImportError(f"CuPy {cupy.__version__} is too old", name="cupy")
    n_gpus = cupy.cuda.runtime.getDeviceCount()
    if index >= n_gpus:
        raise IndexError(f"this process sees {n_gpus} GPU(s), numbered from 0")
    if os.environ.get("CUPY_CACHE_IN_MEMORY", "0") != "1":
        folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
        tempfile.TemporaryFile(dir=folder).close()
    probe = cupy.RawKernel('extern "C" __global__ void probe() {}', "probe", COMPILE_OPTIONS)
    _on_new_thread(index, probe.compile)


def count_gpus() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def peak_bytes(index: int) -> int:
    """The most that CuPy's pool has held of a GPU's memory, when any of our work ended."""
    uses = cupy_memory.pool_uses.copy()
    return max((use.peak_bytes for (gpu, _), use in uses.items() if gpu == index), default=0)


def give_back_memory() -> None:
    """Let other libraries and processes have the memory that our work has freed."""
    for (index, _), use in cupy_memory.pool_uses.copy().items():
        if use.grown_bytes > cupy_memory.KEPT_BYTES:
            with _current(index):
                use.give_back()


def versions() -> dict[str, str]:
    """The versions of CuPy and NVRTC, or why one does not load."""
    found = {"cupy": "", "nvrtc": "unknown without CuPy"}
    try:
        import cupy

        found["cupy"] = cupy.__version__
        found["nvrtc"] = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
    except Exception as error:
        found["nvrtc" if found["cupy"] else "cupy"] = f"not usable ({type(error).__name__})"
    return found


def open_device(index: int, max_memory: int | None = None) -> Device:
    """A handle on a GPU that passed `check_gpu`. Each handle has a budget of its own."""
    return CupyDevice(index, max_memory)


class CupyDevice:
    """A GPU as a `Device`. Kernels run on the default stream, and chunked copies on two others."""

    def __init__(self, index: int, max_memory: int | None = None) -> None:
        import cupy

        self._cupy = cupy
        self.index = index
        self.max_memory = max_memory
        self._gpu = _gpu(index)
        self._budget = None if max_memory is None else cupy_memory.Budget(max_memory)

    def __eq__(self, other: object) -> bool:
        """Equal handles can stand in for each other, so caches may be keyed by them."""
        if not isinstance(other, CupyDevice):
            return NotImplemented
        return (self.index, self.max_memory) == (other.index, other.max_memory)

    def __hash__(self) -> int:
        return hash((self.index, self.max_memory))

    @property
    def n_multiprocessors(self) -> int:
        return self._gpu.n_multiprocessors

    @contextmanager
    def activate(self) -> Iterator[None]:
        cuda = self._cupy.cuda
        with _current(self.index):
            callers, own = cuda.get_current_stream(), cuda.Stream.null
            if callers.ptr != own.ptr:
                own.wait_event(self._event(callers))
            try:
                with own, cupy_memory.allocating(self.index, self._budget):
                    yield
            finally:
                if callers.ptr != own.ptr:
                    callers.wait_event(self._event(own))

    def free_memory(self) -> int:
        free = cupy_memory.free_bytes()
        return free if self._budget is None else min(free, self._budget.free_bytes)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        return self._cupy.ndarray(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        return self._cupy.zeros(shape, dtype)

    def address(self, array: DeviceArray) -> int:
        self._is_contiguous(array)
        return array.data.ptr

    def upload(self, host: NDArray[Any]) -> DeviceArray:
        if host.nbytes > transfer.PIECE_BYTES:
            return transfer.upload(self, host)
        host = np.asarray(host, order="C")
        array = self.empty(host.shape, host.dtype)
        array.data.copy_from_host(host.ctypes.data, host.nbytes)
        return array

    def download(self, array: DeviceArray) -> NDArray[Any]:
        memory = self._memory(array)
        if array.nbytes > transfer.PIECE_BYTES:
            return transfer.download(self, array)
        host = np.empty(array.shape, array.dtype)
        memory.copy_to_host_async(host.ctypes.data, host.nbytes)
        self.synchronize()
        return host

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        if target.nbytes != source.nbytes:
            raise ValueError(f"cannot copy {source.nbytes} bytes into {target.nbytes}")
        self._memory(target).copy_from_device_async(self._memory(source), source.nbytes)

    def sort(self, array: DeviceArray) -> None:
        self._queue("sort", array.sort)

    def argsort(self, array: DeviceArray) -> DeviceArray:
        return self._queue("argsort", array.argsort)

    def cumsum(self, array: DeviceArray) -> None:
        # cupy.cumsum ends in this call, after a copy whose kernel it would have to compile.
        from cupy.cuda import cub

        self._memory(array)
        if array.size > _MAX_SCAN:
            raise MemoryError(f"a running sum takes up to {_MAX_SCAN:,} items, not {array.size:,}")
        self._queue("cumsum", cub.device_scan, array, cub.CUPY_CUB_CUMSUM)

    def launch(
        self, kernel: Kernel, n_blocks: int, n_threads: int, *args: Any, shared_bytes: int = 0
    ) -> None:
        args = kernel.checked_arguments(
            n_blocks, n_threads, shared_bytes, args, self._is_contiguous
        )
        if n_blocks:
            function = self._gpu.functions.get(kernel) or self._gpu.compile(kernel)
            shape = (int(n_blocks),), (int(n_threads),)
            self._queue(kernel.name, function, *shape, args, shared_mem=shared_bytes)

    def synchronize(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def adopt(self, array: Any) -> DeviceArray:
        array = self._view(array)
        return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array

    def take_columns(self, array: Any, columns: NDArray[np.intp]) -> DeviceArray:
        return self._view(array).take(self.upload(columns), axis=1)

    def fetch(self, array: Any) -> NDArray[Any]:
        return self.adopt(array).get(order="A")

    def export(self, array: DeviceArray, like: Any) -> Any:
        if isinstance(like, self._cupy.ndarray):
            return array
        if hasattr(like, "__array_namespace__"):
            return like.__array_namespace__().from_dlpack(array)
        for kind in type(like).__mro__:  # PyTorch has the function but not the namespace.
            library = sys.modules.get(kind.__module__.partition(".")[0])
            if library is not None and hasattr(library, "from_dlpack"):
                return library.from_dlpack(array)
        return array

    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        cuda = self._cupy.cuda
        cuda.runtime.setDevice(self.index)
        memory = cuda.PinnedMemory(n_bytes, _HOST_ALLOC_PORTABLE)
        return np.frombuffer(cuda.PinnedMemoryPointer(memory, 0), np.uint8, n_bytes)

    def copy_in(self, target: DeviceArray, pinned: NDArray[Any], after: Event) -> Event:
        return self._copy_on(
            self._gpu.in_stream, self._memory(target).copy_from_host_async, pinned, after
        )

    def copy_out(self, pinned: NDArray[Any], source: DeviceArray, after: Event) -> Event:
        return self._copy_on(
            self._gpu.out_stream, self._memory(source).copy_to_host_async, pinned, after
        )

    def record(self) -> Event:
        return self._event(self._cupy.cuda.get_current_stream())

    def wait(self, event: Event) -> None:
        self._cupy.cuda.get_current_stream().wait_event(event)

    def _copy_on(
        self, stream: Any, copy: Callable[..., None], pinned: NDArray[Any], after: Event
    ) -> Event:
        self._cupy.cuda.runtime.setDevice(self.index)
        stream.wait_event(after)
        copy(pinned.ctypes.data, pinned.nbytes, stream)
        return self._event(stream)

    def _view(self, array: Any) -> DeviceArray:
        if not isinstance(array, self._cupy.ndarray):  # `activate` waited for CuPy's stream.
            array = self._cupy.from_dlpack(array)
        self._is_contiguous(array)
        return array

    def _event(self, stream: Any) -> Event:
        return stream.record(self._cupy.cuda.Event(disable_timing=True))

    def _is_contiguous(self, array: Any) -> bool:
        if not isinstance(array, self._cupy.ndarray):
            raise TypeError(f"expected a device array, not {type(array).__name__}")
        if array.data.device_id != self.index:
            raise TypeError(
                f"the array is on cuda:{array.data.device_id}, not on cuda:{self.index}"
            )
        # `flags` would build an object for every argument.
        return array._c_contiguous

    def _memory(self, array: Any) -> Any:
        if not self._is_contiguous(array):
            raise TypeError("the array is not C-contiguous")
        return array.data

    def _queue(self, name: str, work: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if not _profiles:
            return work(*args, **options)
        cuda = self._cupy.cuda
        start, end = cuda.Event(), cuda.Event()
        with nvtx_range(name):
            start.record()
            result = work(*args, **options)
            end.record()
        for pending in _profiles:
            pending.append((name, start, end))
        return result


@contextmanager
def _current(index: int) -> Iterator[None]:
    """Make a GPU current on this thread for a while, and then the one that was.

    To go back by `cudaSetDevice`, as `cupy.cuda.Device` does, would start GPU 0 in a process that
    never uses it, and take hundreds of its megabytes. Switching the driver's context does not.
    """
    from cupy.cuda import driver, runtime

    previous = runtime.getDevice()
    if previous == index:
        runtime.setDevice(index)  # The thread may have no context yet.
        yield
        return
    previous_context = driver.ctxGetCurrent()
    driver.ctxSetCurrent(_context(index))
    try:
        yield
    finally:
        driver.ctxSetCurrent(previous_context)
        if runtime.getDevice() != previous:  # CuPy has called `cudaSetDevice` meanwhile.
            runtime.setDevice(previous)


@cache
def _context(index: int) -> int:
    """The context that the CUDA runtime uses for a GPU."""
    from cupy.cuda import driver

    return int(_on_new_thread(index, driver.ctxGetCurrent))


def _on_new_thread(index: int, work: Callable[[], Any]) -> Any:
    """Do something with a GPU current, and leave the calling thread as it is."""
    from cupy.cuda import runtime

    with ThreadPoolExecutor(1) as thread:
        thread.submit(runtime.setDevice, index).result()
        return thread.submit(work).result()


@dataclass
class _Gpu:
    """What all handles on one GPU share."""

    n_multiprocessors: int
    in_stream: Any
    out_stream: Any
    functions: dict[Kernel, Any] = field(default_factory=dict)
    modules: dict[Variant, tuple[Any, threading.Lock]] = field(default_factory=dict)

    def compile(self, kernel: Kernel) -> Any:
        """Compile a kernel's variant, once. Threads that need other variants do not wait."""
        import cupy

        fresh = cupy.RawModule(code=kernel.variant.source, options=COMPILE_OPTIONS)
        module, lock = self.modules.setdefault(kernel.variant, (fresh, threading.Lock()))
        with lock:
            function = self.functions[kernel] = module.get_function(kernel.name)
        return function


@cache
def _gpu(index: int) -> _Gpu:
    from cupy import cuda

    with _current(index):
        n_multiprocessors = cuda.runtime.deviceGetAttribute(
            cuda.runtime.cudaDevAttrMultiProcessorCount, index
        )
        return _Gpu(
            n_multiprocessors, cuda.Stream(non_blocking=True), cuda.Stream(non_blocking=True)
        )


# Profiling

_profiles: list[list[tuple[str, Any, Any]]] = []


@contextmanager
def timed_launches() -> Iterator[list[tuple[str, float]]]:
    """Time every launch, sort and running sum in the process, and give each an NVTX range.

    On leaving, the list is filled with their names and GPU seconds, in the order of queueing.
    """
    from cupy import cuda

    times: list[tuple[str, float]] = []
    pending: list[tuple[str, Any, Any]] = []
    _profiles.append(pending)
    try:
        yield times
    finally:
        _profiles[:] = [other for other in _profiles if other is not pending]
    for name, start, end in pending:
        end.synchronize()
        times.append((name, cuda.get_elapsed_time(start, end) / 1000))


@contextmanager
def nvtx_range(name: str) -> Iterator[None]:
    """Name a span of the calling thread's time for Nsight."""
    from cupy.cuda import nvtx

    nvtx.RangePush(name)
    try:
        yield
    finally:
        nvtx.RangePop()
