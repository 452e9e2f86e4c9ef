"""Train on a Dask cluster, for `--scheduler`. Only that option imports Dask."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from gpu_rf.cli.jobs import Job


def connected(scheduler: str | None) -> AbstractContextManager[Any]:
    if not scheduler:
        return nullcontext()
    from gpu_rf.dask.clusters import connect

    return connect(scheduler)


@contextmanager
def on_cluster(job: Job) -> Iterator[Job]:
    """The job with its estimator as Dask's. What that learns goes back to the estimator."""
    from gpu_rf.dask import from_local

    remote = from_local(job.estimator)
    yield replace(job, estimator=remote)
    job.estimator.__dict__ = vars(remote)
