"""A Dask collection as partitions of whole rows."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import futures_of, wait
from numpy.typing import NDArray

from gpu_rf.backends.selection import to_host
from gpu_rf.dask.tasks import Future, place, submit, submit_at


def is_lazy(values: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    if not dask.is_dask_collection(values):
        return False
    if not (hasattr(values, "ndim") and isinstance(values.ndim, int)):
        raise TypeError(f"Expected a Dask array, frame or series, not {type(values).__name__}.")
    return True


def by_rows(values: Any) -> Any:
    """Rechunk an array, if need be, so that each row lies in one partition."""
    if isinstance(values, da.Array) and values.npartitions > values.numblocks[0]:
        return values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    return values


def checked_features(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, and X has {X.ndim} dimension(s). Reshape it.")
    return by_rows(X)


def on_host(values: Any) -> Any:
    """A Dask array with its chunks off the workers' GPUs, since a client may have none."""
    if not isinstance(values, da.Array):
        return values
    return values.map_blocks(_on_host, meta=np.empty((0,) * values.ndim, values.dtype))


def as_array(values: Any) -> Any:
    """A Dask collection as a Dask array on the host. Anything else is returned as it is."""
    is_frame = is_lazy(values) and not isinstance(values, da.Array)
    return values.map_partitions(_on_host) if is_frame else on_host(values)


def made_up_rows(X: Any) -> Any:
    """Made-up rows with X's columns. It computes nothing."""
    if isinstance(X, da.Array):
        return np.zeros((1, X.shape[1]))
    from dask.dataframe.utils import make_meta, meta_nonempty  # It needs pandas.

    return meta_nonempty(make_meta(X))


def compute_together(client: Any, *arguments: Any) -> list[list[Future]]:
    """Start computing the arguments. Returns each one's partitions: none if it is not Dask's."""
    lazy = {at: by_rows(values) for at, values in enumerate(arguments) if is_lazy(values)}
    held: dict[int, Any] = {}
    for are_arrays in (True, False):  # Dask can't optimise arrays and frames in one graph.
        alike = [at for at in lazy if isinstance(lazy[at], da.Array) == are_arrays]
        held.update(zip(alike, alike and client.persist([lazy[at] for at in alike]), strict=True))
    return [_futures(held[at]) if at in held else [] for at in range(len(arguments))]


def joined(client: Any, values: Any, parts: list[Future]) -> Future:
    """y, the weights or the groups as one array on a worker, from its `parts` if it is Dask's."""
    return submit(client, _concatenate, parts) if parts else place(client, to_host(values))


class Partitions:
    """The partitions of X that have rows. Work on one runs on the worker that holds it."""

    def __init__(self, client: Any, parts: list[Future]) -> None:
        wait(parts)
        holders = client.who_has(parts)
        self._client, self._parts = client, [(part, holders.get(part.key, ())) for part in parts]
        shapes = client.gather(self.map(np.shape))
        self._parts = [part for part, shape in zip(self._parts, shapes, strict=True) if shape[0]]
        ends = list(accumulate((shape[0] for shape in shapes if shape[0]), initial=0))
        self.rows = [slice(start, end) for start, end in pairwise(ends)]
        self.shape = (ends[-1], shapes[0][1])

    def map(self, work: Callable[..., Any], *shared: Any, own: Sequence[Any] = ()) -> list[Future]:
        """`work(partition, *shared)`, with one more argument for each if there are `own`."""
        return [
            submit_at(self._client, holders, work, part, *shared, *own[at : at + 1])
            for at, (part, holders) in enumerate(self._parts)
        ]


def _futures(persisted: Any) -> list[Future]:
    """The partitions in order. A key is a name and then the partition's place."""
    return sorted(futures_of(persisted), key=lambda future: future.key[1:])


def _on_host(part: Any) -> NDArray[Any]:
    return np.asanyarray(to_host(part))


def _concatenate(parts: list[Any]) -> NDArray[Any]:
    # An empty partition may have any dtype.
    arrays = [_on_host(part) for part in [p for p in parts if len(p)] or parts]
    is_masked = any(map(np.ma.is_masked, arrays))
    return np.ma.concatenate(arrays) if is_masked else np.concatenate(arrays)
