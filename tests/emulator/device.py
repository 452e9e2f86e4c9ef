"""A `Device` that runs the real kernels on the CPU, and counts what a GPU would pay for."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from gpu_rf.backends.cuda import transfer
from gpu_rf.backends.cuda.device import Event
from gpu_rf.kernels import Kernel
from tests.emulator import launcher
from tests.emulator.arrays import EmulatedArray, UserArray

POISON = 0xCB
# CuPy's pool rounds sizes up to this. A gap of the same size keeps arrays apart.
GRANULE = 512


class EmulatedDevice:
    """`capacity` is the bytes of memory, and may be changed. `seed` settles the threads' order.

    It counts `launches` by kernel name, `n_syncs` (calls of `download` and `synchronize`), and
    `live_bytes` and `peak_bytes`.
    """

    def __init__(
        self,
        index: int = 0,
        capacity: int = 2**30,
        seed: int = 0,
        n_multiprocessors: int = 2,
        architecture: int = 90,
    ) -> None:
        self.index = index
        self.capacity = capacity
        self.n_multiprocessors = n_multiprocessors
        self.architecture = architecture
        self.launches: Counter[str] = Counter()
        self.n_syncs = self.live_bytes = self.peak_bytes = 0
        self._seed = seed << 32
        self._lock = threading.RLock()
        self._addressed: WeakValueDictionary[int, _Allocation] = WeakValueDictionary()

    def reset_counts(self) -> None:
        self.launches.clear()
        self.n_syncs = 0
        self.peak_bytes = self.live_bytes

    def within(self, max_memory: int | None) -> "EmulatedDevice":
        """A handle with a budget of its own. It shares this device's memory and counts."""
        return self if max_memory is None else _Budgeted(self, max_memory)

    def user_array(self, host: NDArray[Any]) -> UserArray:
        """A caller's array on this device, with the values and strides of `host`."""
        begin, end = byte_bounds(host)
        values = np.ndarray(
            host.shape, host.dtype, _poisoned(end - begin), host.ctypes.data - begin, host.strides
        )
        values[...] = host
        return UserArray(EmulatedArray(values, self.index, _Allocation(self, 0)))

    def read(self, array: UserArray | EmulatedArray) -> NDArray[Any]:
        """A host copy of any array on this device. It is not counted."""
        return self._values(self.adopt(array)).copy()

    # The Device protocol

    @contextmanager
    def activate(self) -> Iterator[None]:
        yield

    def free_memory(self) -> int:
        return max(0, self.capacity - self.live_bytes)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> EmulatedArray:
        dtype = np.dtype(dtype)
        if not dtype.isnative or not (dtype.kind in "biuf" or dtype.names) or dtype.char == "g":
            raise ValueError(f"Unsupported dtype {dtype}")
        n_bytes = math.prod(map(int, np.atleast_1d(shape))) * dtype.itemsize
        if n_bytes < 0:
            raise ValueError("Negative dimensions are not allowed")
        allocation = _Allocation(self, n_bytes)
        return EmulatedArray(np.ndarray(shape, dtype, _poisoned(n_bytes)), self.index, allocation)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> EmulatedArray:
        array = self.empty(shape, dtype)
        self._bytes(array)[:] = 0
        return array

    def address(self, array: EmulatedArray) -> int:
        values = self._values(array)
        if values.size == 0:
            return 0
        address = values.ctypes.data
        array._allocation.add_view(address, byte_bounds(values))
        with self._lock:
            self._addressed[address] = array._allocation
        return address

    def upload(self, host: NDArray[Any]) -> EmulatedArray:
        if not isinstance(host, np.ndarray):
            raise TypeError(f"expected a NumPy array, not {type(host).__name__}")
        if host.nbytes > transfer.PIECE_BYTES:
            return transfer.upload(self, host)
        array = self.empty(host.shape, host.dtype)
        array._values[...] = host
        return array

    def download(self, array: EmulatedArray) -> NDArray[Any]:
        self.synchronize()
        if self._bytes(array).size > transfer.PIECE_BYTES:
            return transfer.download(self, array)
        return array._values.copy()

    def copy(self, target: EmulatedArray, source: EmulatedArray) -> None:
        if np.may_share_memory(self._bytes(target), self._bytes(source)):
            raise ValueError("the arrays of a copy overlap")
        _copy_bytes(self._bytes(target), self._bytes(source))

    def sort(self, array: EmulatedArray) -> None:
        values = self._vector(array)
        _Allocation(self, values.nbytes)  # A radix sort's second buffer.
        values.sort()

    def argsort(self, array: EmulatedArray) -> EmulatedArray:
        values = self._vector(array)
        order = self.empty(values.shape, np.int64)
        _Allocation(self, 2 * values.nbytes + order.nbytes)  # A copy of the keys, and both buffers.
        order._values[:] = values.argsort(kind="stable")
        return order

    def cumsum(self, array: EmulatedArray) -> None:
        values = self._vector(array)
        np.cumsum(values, dtype=values.dtype, out=values)

    def launch(
        self, kernel: Kernel, n_blocks: int, n_threads: int, *args: Any, shared_bytes: int = 0
    ) -> None:
        args = kernel.checked_arguments(
            n_blocks, n_threads, shared_bytes, args, self._is_contiguous
        )
        if n_blocks == 0:
            return
        with self._lock:
            self.launches[kernel.name] += 1
            self._seed += 1
        values = [arg._values if isinstance(arg, EmulatedArray) else arg for arg in args]
        shape = n_blocks, n_threads, shared_bytes
        launcher.run(kernel, self.architecture, *shape, values, self._readable(args), self._seed)

    def synchronize(self) -> None:
        with self._lock:
            self.n_syncs += 1

    def adopt(self, array: Any) -> EmulatedArray:
        adopted = array._array if isinstance(array, UserArray) else array
        values = self._values(adopted)
        return self.upload(values.astype(np.float32)) if values.dtype == np.float16 else adopted

    def fetch(self, array: Any) -> NDArray[Any]:
        self.synchronize()
        return self.read(array)

    def take_columns(self, array: UserArray, columns: NDArray[np.intp]) -> EmulatedArray:
        return self.upload(self._values(array._array)[:, columns])

    def export(self, array: EmulatedArray, like: Any) -> UserArray:
        self._values(array)
        return UserArray(array)

    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        return _poisoned(n_bytes)

    def copy_in(self, target: EmulatedArray, pinned: NDArray[Any], after: Event) -> Event:
        target_bytes = self._bytes(target)
        return _LateEvent(lambda: _copy_bytes(target_bytes, _bytes_of(pinned)), after)

    def copy_out(self, pinned: NDArray[Any], source: EmulatedArray, after: Event) -> Event:
        source_bytes = self._bytes(source)
        return _LateEvent(lambda: _copy_bytes(_bytes_of(pinned), source_bytes), after)

    def record(self) -> Event:
        return _LateEvent(None, None)

    def wait(self, event: Event) -> None:
        event.synchronize()

    def _count(self, n_bytes: int) -> None:
        self.live_bytes += n_bytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def _readable(self, args: tuple[Any, ...]) -> dict[str, tuple[int, int]]:
        """The bounds of the live arrays whose addresses are in struct arguments."""
        bounds = {}
        for position, struct in enumerate(args):
            for name in struct.dtype.names if isinstance(struct, np.ndarray) else ():
                if struct.dtype[name] == np.uint64:
                    address = int(struct[name])
                    if allocation := self._addressed.get(address):
                        bounds[f"{name} of argument {position}"] = allocation.views[address]
                elif struct.dtype[name].names:
                    bounds |= self._readable((None,) * position + (struct[name],))
        return bounds

    def _values(self, array: Any) -> NDArray[Any]:
        if not isinstance(array, EmulatedArray):
            raise TypeError(f"expected a device array, not {type(array).__name__}")
        if array._index != self.index:
            raise TypeError(f"the array is on cuda:{array._index}, not on cuda:{self.index}")
        return array._values

    def _is_contiguous(self, array: Any) -> bool:
        return self._values(array).flags.c_contiguous

    def _bytes(self, array: Any) -> NDArray[np.uint8]:
        return _bytes_of(self._values(array))

    def _vector(self, array: Any) -> NDArray[Any]:
        if not self._is_contiguous(array) or array.ndim != 1 or array.dtype.kind not in "iuf":
            raise TypeError(f"expected a contiguous 1-D array of numbers, not {array!r}")
        return array._values


class _Budgeted(EmulatedDevice):
    """Every attribute but the budget is the whole device's."""

    __slots__ = ("budget", "used_bytes")

    def __init__(self, whole: EmulatedDevice, budget: int) -> None:
        self.__dict__ = whole.__dict__
        self.budget, self.used_bytes = budget, 0

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Budgeted)
            and other.__dict__ is self.__dict__
            and other.budget == self.budget
        )

    def __hash__(self) -> int:
        return self.budget

    def free_memory(self) -> int:
        return min(super().free_memory(), self.budget - self.used_bytes)

    def _count(self, n_bytes: int) -> None:
        super()._count(n_bytes)
        self.used_bytes += n_bytes


class _Allocation:
    """Counts against a device's capacity for as long as it lives."""

    def __init__(self, device: EmulatedDevice, n_bytes: int) -> None:
        self._device, self._n_bytes = device, 0
        # The bytes that kernels may read through each address that was given out.
        self.views: dict[int, tuple[int, int]] = {}
        n_bytes += -n_bytes % GRANULE
        with device._lock:
            if n_bytes > device.free_memory():
                raise MemoryError(
                    f"Out of memory allocating {n_bytes:,} bytes, {device.free_memory():,} free"
                )
            self._n_bytes = n_bytes
            device._count(n_bytes)

    def add_view(self, address: int, bounds: tuple[int, int]) -> None:
        known = self.views.get(address, bounds)
        self.views[address] = min(known[0], bounds[0]), max(known[1], bounds[1])

    def __del__(self) -> None:
        with self._device._lock:
            self._device._count(-self._n_bytes)


class _LateEvent:
    """Puts a copy off until something waits for it, so that a missing wait shows."""

    def __init__(self, work: Callable[[], None] | None, after: Event | None) -> None:
        self._work, self._after = work, after
        self._lock = threading.Lock()

    def synchronize(self) -> None:
        with self._lock:
            if self._after is not None:
                self._after.synchronize()
            if self._work is not None:
                self._work()
            self._work = self._after = None


def _poisoned(n_bytes: int) -> NDArray[np.uint8]:
    memory = np.full(n_bytes + 2 * GRANULE, POISON, np.uint8)
    start = -memory.ctypes.data % GRANULE
    return memory[start : start + n_bytes]


def _bytes_of(values: NDArray[Any]) -> NDArray[np.uint8]:
    if not values.flags.c_contiguous:
        raise TypeError("the array is not C-contiguous")
    return values.reshape(-1).view(np.uint8)


def _copy_bytes(target: NDArray[np.uint8], source: NDArray[np.uint8]) -> None:
    if target.size != source.size:
        raise ValueError(f"cannot copy {source.size} bytes into {target.size}")
    target[:] = source
