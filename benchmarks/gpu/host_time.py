"""Times the CUDA backend's Python alone, on a device that checks each launch and runs none."""

import timeit
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from benchmarks.gpu.backend_fit import BackendFit
from gpu_rf.backends.cuda.downloads import KeptDownloads
from gpu_rf.backends.cuda.growing.frontier import N_COUNTERS, Size
from gpu_rf.backends.cuda.growing.grower import CudaBatch
from gpu_rf.backends.cuda.growing.sampling import ResidentInputs
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.kernels import Kernel


class IdleDevice:
    """Its arrays are host memory that is never touched. `download` plays back `counters`."""

    def __init__(self) -> None:
        self.counters: Iterator[Sequence[int]] = iter(())

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.empty(shape, dtype)

    zeros = empty

    def upload(self, host: NDArray[Any]) -> NDArray[Any]:
        return host

    def download(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.array(next(self.counters))

    def argsort(self, array: NDArray[Any]) -> NDArray[np.int64]:
        return np.empty(array.shape, np.int64)

    def cumsum(self, array: NDArray[Any]) -> None:
        """Like a launch, it only queues work."""

    def launch(
        self, kernel: Kernel, n_blocks: int, n_threads: int, *args: Any, shared_bytes: int = 0
    ) -> None:
        kernel.checked_arguments(n_blocks, n_threads, shared_bytes, args, lambda array: True)


def host_seconds(codes: HostCodes, fit: BackendFit, frontiers: list[NDArray[np.float64]]) -> float:
    """The best of several runs of the level loop over nodes with these rows. CuPy's own time for
    each call is not in it.
    """
    device: Any = IdleDevice()
    shapes = LaunchShapes()
    idle_codes: Any = SimpleNamespace(
        n_rows=codes.n_rows,
        n_features=codes.n_features,
        matrix=codes.columns.T,
        code_type=f"u{8 * codes.columns.itemsize}",
        n_codes=codes.n_codes.astype(np.uint32),
        downloads=KeptDownloads(device),
    )
    inputs = ResidentInputs(device, shapes, idle_codes, fit.targets, fit.rules)
    limits = [shapes.tiny_rows, shapes.small_rows, shapes.medium_rows, fit.rules.measured_rows]
    # One node in each queue that is in use: a launch costs the host the same however wide it is.
    queues = [
        np.isin(range(len(Size)), np.searchsorted(limits, rows)).tolist() for rows in frontiers
    ]
    counters = [[1], *([*queued, 1, 1, 1] for queued in queues), [0] * N_COUNTERS]

    def run() -> None:
        device.counters = iter(counters)
        batch = CudaBatch(inputs, range(1), inputs.draw_bags(range(1))[1])
        while batch.n_open:
            batch.choose_features()
            batch.find_splits()
            batch.partition()

    return min(timeit.repeat(run, number=1, repeat=9))
