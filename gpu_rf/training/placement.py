"""Where an estimator computes."""

from typing import Any, NamedTuple, Self

from gpu_rf.backends.interface import Backend, Matrix
from gpu_rf.backends.selection import parse_device, select_backend
from gpu_rf.training.parameters import job_count, memory_budget


class Placement(NamedTuple):
    """The parameters that choose a backend. None of them changes a result."""

    device: str
    n_jobs: int | None
    max_device_memory: int | None

    @classmethod
    def checked(cls, device: Any, n_jobs: Any, max_device_memory: Any) -> Self:
        parse_device(device)
        return cls(device, job_count(n_jobs), memory_budget(max_device_memory))

    def backend(self, matrix: Matrix) -> Backend:
        return select_backend(self.device, matrix, self.n_jobs, self.max_device_memory)
