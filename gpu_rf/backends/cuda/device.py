"""All that the CUDA backend asks of a GPU. `cupy_device` provides it, and so does the emulator."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.kernels import Kernel

# An array on a device. Host code may use its `shape`, `dtype`, `strides`, `size`, `nbytes` and
# `ndim`, basic slicing, `reshape` and `view`, and nothing else: work is done by kernels.
DeviceArray = Any


class Event(Protocol):
    """A point in a queue of work."""

    def synchronize(self) -> None:
        """Block the host until the work before it is done."""


class Device(Protocol):
    """One GPU. Work is queued in order, and only `download` and `synchronize` wait for it.

    Use it inside `activate()`. Whatever allocates raises `MemoryError` when the GPU, or the budget,
    has no room.
    """

    @property
    def index(self) -> int: ...

    @property
    def n_multiprocessors(self) -> int: ...

    def activate(self) -> AbstractContextManager[object]:
        """Make this device current on the calling thread."""

    def free_memory(self) -> int:
        """About how many bytes can still be allocated, within the budget if there is one."""

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray: ...

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray: ...

    def address(self, array: DeviceArray) -> int:
        """The address of the first element, for a u64 field of a struct argument.

        Kernels may only read there, and the caller keeps the array until the launch is queued.
        """

    def upload(self, host: NDArray[Any]) -> DeviceArray:
        """A C-contiguous copy. Large arrays go through pinned chunks."""

    def download(self, array: DeviceArray) -> NDArray[Any]:
        """A host copy of a C-contiguous array."""

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        """Copy between C-contiguous arrays of the same bytes."""

    def sort(self, array: DeviceArray) -> None:
        """Sort a 1-D array in place."""

    def argsort(self, array: DeviceArray) -> DeviceArray:
        """The int64 order of a 1-D array, stable."""

    def cumsum(self, array: DeviceArray) -> None:
        """Replace a 1-D array by its inclusive running sum, in its own dtype."""

    def launch(
        self, kernel: Kernel, n_blocks: int, n_threads: int, *args: Any, shared_bytes: int = 0
    ) -> None:
        """Check the arguments against the kernel's signature, and queue it on a 1-D grid.

        A pointer takes a C-contiguous device array of its own type, or None for null. `void*`
        takes any dtype, and `const void*` any strides too: it gets the address of the first
        element. A scalar takes a Python or NumPy number that fits, and a struct a 0-d NumPy array.
        With no blocks, nothing is launched.
        """

    def synchronize(self) -> None: ...

    # The caller's arrays

    def adopt(self, array: Any) -> DeviceArray:
        """A view, with its own strides, of a caller's CuPy array or DLPack tensor on this GPU.

        Work queued from here on waits for the work that fills it. Half precision, which no kernel
        reads, is copied to float32.
        """

    def fetch(self, array: Any) -> NDArray[Any]:
        """A host copy of what `adopt` would give."""

    def take_columns(self, array: Any, columns: NDArray[np.intp]) -> DeviceArray:
        """A copy of these columns of a caller's matrix, in its own dtype."""

    def export(self, array: DeviceArray, like: Any) -> Any:
        """A result in the type of the caller's array `like`, or else as a CuPy array."""

    # Copies that overlap kernels, for `transfer`. The first three are for its own threads, and
    # leave this GPU current there.

    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        """Page-locked host memory."""

    def copy_in(self, target: DeviceArray, pinned: NDArray[Any], after: Event) -> Event:
        """Copy on a queue of its own, once `after` has passed."""

    def copy_out(self, pinned: NDArray[Any], source: DeviceArray, after: Event) -> Event:
        """Copy on a queue of its own, once `after` has passed."""

    def record(self) -> Event:
        """The end of the work queued so far."""

    def wait(self, event: Event) -> None:
        """Hold the work queued from here on until the event has passed. The host goes on."""
