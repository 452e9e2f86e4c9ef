"""Chooses the backend, and moves a caller's arrays to it and results back.

    matrix = as_matrix(X, device)        X from a GPU, as a backend takes it. Host X is unchanged.
    backend = select_backend(device, matrix, n_jobs, max_device_memory)
    with backend.activate():
        result = ...
    return as_result(result, X)          Numeric results go where X was, in its array type.

`is_on_gpu(array)` tells a CuPy array or DLPack tensor from host data, and `to_host(array)` brings
one over: y, say.

| `device` | X on the host                         | X on GPU N                          |
|----------|---------------------------------------|-------------------------------------|
| "auto"   | GPU 0, or else NumPy                  | GPU N, or else NumPy on a host copy |
| "cuda"   | GPU 0                                 | GPU N                               |
| "cuda:M" | GPU M                                 | `ValueError` unless M is N          |
| a list   | all of those GPUs                     | the same, if N is among them        |
| "cpu"    | NumPy                                 | NumPy on a host copy                |

A list is like `["cuda:0", "cuda:1"]` or "cuda:0,cuda:1", and "cuda:all" lists every GPU.

Where there is a GPU that can't be used, "auto" warns once with the cause and the cure, and "cuda"
raises the same words as a `GpuUnavailableError`.
"""

import os
import re
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from gpu_rf.backends import diagnosis
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.cuda.chunks import needing_room
from gpu_rf.backends.interface import Backend, Matrix
from gpu_rf.caller import warn
from gpu_rf.core import changes as on_host

Call = TypeVar("Call", bound=Callable[..., Any])

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13
_NUMBERED = re.compile(r"cuda:([0-9]+)")


class GpuUnavailableError(RuntimeError):
    """A GPU was asked for and can't be used."""


class GpuUnavailableWarning(RuntimeWarning):
    """There is a GPU, but it can't be used, so the CPU does the work."""


def select_backend(
    device: str | Sequence[str],
    X: Any = None,
    n_jobs: int | None = None,
    max_device_memory: int | None = None,
) -> Backend:
    """Choose the backend for `device` and X. `max_device_memory` is in bytes, for each GPU.

    Backends made alike compare equal.
    """
    kind, named = parse_device(device)
    if kind != "cpu":
        located = gpu_of(X)
        if kind == "all":
            _gpus.require(located or 0)
            named = tuple(range(cupy_device.count_gpus()))
        if named and located not in (None, *named):
            raise ValueError(
                f"X is on cuda:{located}, but device={device!r}. Move X, or use device='cuda'."
            )
        indices = sorted(named, key=lambda index: index != located) or [located or 0]
        if all(map(_gpus.offer if kind == "auto" else _gpus.require, indices)):
            return _open_gpus(indices, max_device_memory)
    from gpu_rf.backends.numpy.backend import NumpyBackend

    # joblib's own count is of processes, and is 1 inside a Dask worker.
    n_jobs = n_jobs or 1
    return NumpyBackend(n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1))


def parse_device(device: object) -> tuple[str, tuple[int, ...]]:
    """Split `device` into `auto`, `cpu`, `cuda` or `all`, and the numbers of any GPUs named."""
    text = device
    if isinstance(device, list | tuple) and all(isinstance(name, str) for name in device):
        text = ",".join(device) if all(map(_NUMBERED.fullmatch, device)) else None
    if isinstance(text, str) and (parsed := _parsed_device(text)):
        return parsed
    raise ValueError(
        "device must be 'auto', 'cpu', 'cuda', 'cuda:N', 'cuda:all' or a list of different "
        f"'cuda:N', not {device!r}."
    )


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that holds an array, or None for anything else."""
    if isinstance(array, np.ndarray) or not hasattr(type(array), "__dlpack_device__"):
        return None
    try:
        kind, index = array.__dlpack_device__()
    except (TypeError, BufferError):  # Arrow's answer for a host column of strings or nulls.
        return None
    return int(index) if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None


def is_on_gpu(array: Any) -> bool:
    return gpu_of(array) is not None


def as_matrix(X: Any, device: str | Sequence[str] = "auto") -> Matrix:
    """Put X where the backend for `device` reads it. On a GPU that is a view, with no copy."""
    index = gpu_of(X)
    if index is None:
        return X
    if device == "cpu" or _gpus.problem(index):
        return to_host(X)
    gpu = cupy_device.open_device(index)
    with gpu.activate():
        return gpu.adopt(X)


def as_result(result: Any, X: Any) -> Any:
    """Move a result to where the caller's X is. One that is not numeric stays on the host."""
    index = gpu_of(X)
    if index is None or result.dtype.kind not in "biuf" or _gpus.problem(index):
        return result
    gpu = cupy_device.open_device(index)
    with gpu.activate(), needing_room("the results"):
        return gpu.export(gpu.upload(result) if isinstance(result, np.ndarray) else result, X)


def to_host(array: Any) -> Any:
    """A NumPy copy of an array on a GPU. Anything else is returned as it is."""
    index = gpu_of(array)
    if index is None:
        return array
    if _gpus.problem(index):
        return np.from_dlpack(array, device="cpu")
    gpu = cupy_device.open_device(index)
    with gpu.activate():
        return gpu.fetch(array)


def take_columns(X: Any, columns: NDArray[np.intp]) -> Any:
    """These columns of a matrix that is on a GPU, in its array type."""
    index = gpu_of(X)
    if index is None or _gpus.problem(index):
        return to_host(X)[:, columns]
    gpu = cupy_device.open_device(index)
    with gpu.activate():
        return gpu.export(gpu.take_columns(X, columns), X)


def copy_changed(matrix: Matrix, changes: on_host.Changes) -> Matrix:
    """A copy of an array that `as_matrix` gave, as floats, made where the array lies."""
    from gpu_rf.backends.cuda.encoding import changes as on_gpu

    if (index := gpu_of(matrix)) is None:
        return on_host.copy_changed(matrix, changes)
    gpu = cupy_device.open_device(index)
    with gpu.activate():
        return on_gpu.copy_changed(gpu, matrix, changes)


def gives_back_memory(call: Call) -> Call:
    """Make a public call return its freed GPU memory to the driver as it ends.

    CuPy's pool would otherwise keep that from PyTorch and from other processes.
    """

    @wraps(call)
    def call_and_give_back(*args: Any, **options: Any) -> Any:
        try:
            return call(*args, **options)
        except (MemoryError, KeyboardInterrupt) as error:
            # A notebook keeps its last traceback, and the frames in that hold arrays.
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            cupy_device.give_back_memory()

    return cast(Call, call_and_give_back)


def _open_gpus(indices: Sequence[int], max_memory: int | None) -> Backend:
    from gpu_rf.backends.cuda.backend import CudaBackend
    from gpu_rf.backends.several import SeveralGpus

    gpus = tuple(CudaBackend(cupy_device.open_device(index, max_memory)) for index in indices)
    return gpus[0] if len(gpus) == 1 else SeveralGpus(gpus)


@cache
def _parsed_device(device: str) -> tuple[str, tuple[int, ...]] | None:
    if device in ("auto", "cpu", "cuda", "cuda:all"):
        return device.removeprefix("cuda:"), ()
    names = device.split(",")
    indices = tuple(int(found[1]) for name in names if (found := _NUMBERED.fullmatch(name)))
    return ("cuda", indices) if len(set(indices)) == len(names) else None


class Gpus:
    """What this process has found out about its GPUs."""

    def __init__(self, is_forked: bool = False) -> None:
        self._is_forked = is_forked
        self._problems: dict[int, diagnosis.Problem | None] = {}
        self._warned: set[int] = set()
        self._lock = threading.Lock()

    def problem(self, index: int, again: bool = False) -> diagnosis.Problem | None:
        if again or index not in self._problems:
            with self._lock:
                if again or index not in self._problems:
                    self._problems[index] = self._examine(index)
        return self._problems[index]

    def require(self, index: int) -> bool:
        """Raise unless the GPU can be used. One that failed is retried: it may have been busy."""
        is_known = index in self._problems
        problem = self.problem(index)
        if problem and is_known:
            problem = self.problem(index, again=True)
        if problem:
            raise GpuUnavailableError(f"cuda:{index} can't be used: {problem.cause}")
        return True

    def offer(self, index: int) -> bool:
        """Whether the GPU can be used. The first refusal of one that exists is a warning."""
        problem = self.problem(index)
        if problem and problem.has_gpu:
            with self._lock:
                is_first = index not in self._warned
                self._warned.add(index)
            if is_first:
                warn(
                    f"cuda:{index} can't be used: {problem.cause}\n"
                    "Using the CPU. Pass device='cpu' to choose that without this warning.",
                    GpuUnavailableWarning,
                )
        return problem is None

    def after_fork(self) -> "Gpus":
        return Gpus(is_forked=self._is_forked or None in self._problems.values())

    def _examine(self, index: int) -> diagnosis.Problem | None:
        if self._is_forked:
            return diagnosis.Problem(diagnosis.FORKED)
        try:
            cupy_device.check_gpu(index)
        except Exception as error:
            return diagnosis.diagnose(error, index)
        return None


_gpus = Gpus()


def _after_fork() -> None:
    global _gpus
    _gpus = _gpus.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
