"""Put work and values on a cluster so that the loss of a worker costs only time."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import dask
from distributed import get_worker

from gpu_rf.backends.interface import Backend, Matrix
from gpu_rf.training.placement import Placement

Future = Any
# Dask has no option against work stealing for one task, but leaves tasks of this name alone.
NEVER_STOLEN = "split-stage"
MERGED_AT_ONCE = 8


def submit(client: Any, work: Callable[..., Any], *arguments: Any, **options: Any) -> Future:
    return client.submit(work, *arguments, pure=False, **options)


def submit_at(
    client: Any, workers: Sequence[str], work: Callable[..., Any], *arguments: Any, **options: Any
) -> Future:
    """Run on one of these workers while any of them lives, and then anywhere."""
    if workers:
        options |= {"workers": list(workers), "allow_other_workers": True}
    return submit(client, work, *arguments, key=f"{NEVER_STOLEN}-{uuid4().hex}", **options)


def place(client: Any, value: Any) -> Future:
    """Send a value to the cluster. Unlike `scatter`, the scheduler keeps it, so none is lost."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**63}):
        return submit(client, _Parcel(value).open, key=f"place-{uuid4().hex}")


def merge_all(client: Any, merge: Callable[[list[Any]], Any], parts: list[Future]) -> Future:
    while len(parts) > 1:
        starts = range(0, len(parts), MERGED_AT_ONCE)
        parts = [submit(client, merge, parts[at : at + MERGED_AT_ONCE]) for at in starts]
    return parts[0]


def worker_backend(placement: Placement, matrix: Matrix = None) -> Backend:
    """This worker's backend. On the CPU it has the worker's threads, unless `n_jobs` says."""
    if placement.n_jobs is None or placement.n_jobs < 0:
        placement = placement._replace(n_jobs=get_worker().state.nthreads)
    return placement.backend(matrix)


class _Parcel:
    """Keeps Dask from searching a value for futures."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value
