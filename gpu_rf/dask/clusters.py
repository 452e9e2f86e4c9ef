"""Find a client, or start a cluster on this machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, Nanny, Scheduler, SpecCluster, get_client
from distributed.deploy.utils import nprocesses_nthreads
from joblib import cpu_count

from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.selection import parse_device, select_backend
from gpu_rf.dask.gpu_chunks import let_cupy_chunks_move
from gpu_rf.training.placement import Placement

# Given no host, Dask listens on every interface.
LOOPBACK = "127.0.0.1"
SETTINGS: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,  # Only a dashboard would show it.
    # Dask would set these in this process too, OMP_NUM_THREADS=1 among them, and leave them set.
    "distributed.nanny.pre-spawn-environ": {},
}


def current_client() -> Any:
    """Dask's current client, or None."""
    try:
        return get_client()
    except ValueError:
        return None


def connect(address: str) -> Any:
    """A client of this scheduler. It is the current one until it is closed."""
    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from None


@contextmanager
def client_for(placement: Placement) -> Iterator[tuple[Any, Placement]]:
    """The current client, or else a temporary cluster's, and the placement for its workers."""
    if client := current_client():
        let_cupy_chunks_move(client)
        yield client, placement
        return
    with (
        local_cluster(placement.device, placement.n_jobs) as cluster,
        Client(cluster, set_as_default=False) as client,
        client.as_current(),
    ):
        let_cupy_chunks_move(client)
        is_named = parse_device(placement.device)[1]
        yield client, placement._replace(device="cuda") if is_named else placement


def local_cluster(
    device: str | list[str] = "auto", n_jobs: int | None = None, n_workers: int | None = None
) -> Any:
    """A cluster of processes that listens on 127.0.0.1 alone, and has no dashboard.

    It has a worker for each GPU of `device`, which sees just that GPU. On the CPU, workers have
    `n_jobs` threads each, and there are `n_workers`, or else enough to fill the cores.
    """
    Placement.checked(device, n_jobs, None)
    common = {"host": LOOPBACK, "memory_limit": 0, "silence_logs": logging.ERROR}
    workers = {
        number: {"cls": Nanny, "options": common | own}
        for number, own in enumerate(worker_options(device, n_jobs, n_workers))
    }
    options = {"host": LOOPBACK, "port": 0, "dashboard": False}
    scheduler = {"cls": Scheduler, "options": options | {"dashboard_address": f"{LOOPBACK}:0"}}
    with dask.config.set(SETTINGS):
        return SpecCluster(workers, scheduler, silence_logs=logging.ERROR)


def worker_options(
    device: str | list[str], n_jobs: int | None, n_workers: int | None
) -> list[dict[str, Any]]:
    if n_workers is not None and n_workers < 1:
        raise ValueError(f"n_workers must be at least 1, not {n_workers}.")
    if select_backend(device).name != "cpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        indices = parse_device(device)[1] or range(cupy_device.count_gpus())
        if (n_workers or 0) > len(indices):
            raise ValueError(f"n_workers={n_workers}, and there are {len(indices)} GPU(s).")
        names = [visible.split(",")[at].strip() if visible else str(at) for at in indices]
        return [{"nthreads": 1, "env": {"CUDA_VISIBLE_DEVICES": own}} for own in names[:n_workers]]
    n_cores = cpu_count()
    if n_jobs is None or n_jobs < 0:
        n_jobs = max(1, n_cores // n_workers) if n_workers else nprocesses_nthreads(n_cores)[1]
    return [{"nthreads": n_jobs}] * (n_workers or max(1, n_cores // n_jobs))
