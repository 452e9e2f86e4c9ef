"""What each worker holds during a fit, and the two things that it does with it."""

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

from gpu_rf.backends.host_codes import HostCodes
from gpu_rf.backends.interface import Backend, Codes, Grower
from gpu_rf.backends.selection import giving_back_memory
from gpu_rf.dask.allocator import reusing_memory
from gpu_rf.dask.tasks import worker_backend
from gpu_rf.estimators.base import BaseForest
from gpu_rf.estimators.placement import Placement
from gpu_rf.estimators.plan import FitPlan
from gpu_rf.forest import Forest
from gpu_rf.growth import grow_forest


class Verdict(NamedTuple):
    attributes: dict[str, Any]  # as `keep_trees` gives them
    device: str


@dataclass(eq=False)
class Training:
    """The fields travel between workers. Each makes the rest for itself, when it first needs it."""

    draft: BaseForest
    plan: FitPlan  # with no matrix
    codes: HostCodes
    placement: Placement

    def __post_init__(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Training, tuple(getattr(self, field.name) for field in fields(self))

    def hold(self) -> Self:
        """As a task, it keeps a worker's copy alive. Dask drops mere replicas between tasks."""
        return self

    def learned(self) -> dict[str, Any]:
        """The attributes that follow from the data."""
        return {name: value for name, value in vars(self.draft).items() if _is_learned(name)}

    def grow(self, trees: range) -> Forest:
        with self._lock, reusing_memory(), self._backend.activate():
            return grow_forest(self._grower, trees)

    def keep(self, parts: list[Forest], is_last: bool) -> Verdict | None:
        """Score those of all the parts so far that are new here. None if more are wanted."""
        with self._lock, reusing_memory():
            return self._keeper.offer([*parts, None] if is_last else [*parts])

    @giving_back_memory()
    def unload(self) -> None:
        """Drop all that this worker has made of the fields."""
        with self._lock:
            for name in ("_keeper", "_grower", "_loaded"):
                vars(self).pop(name, None)

    @cached_property
    def _backend(self) -> Backend:
        return worker_backend(self.placement)

    @cached_property
    def _loaded(self) -> Codes:
        with self._backend.activate():
            return self._backend.load(self.codes, self.plan.rules)

    @cached_property
    def _grower(self) -> Grower:
        return self.plan.grower(self._backend, self._loaded)

    @cached_property
    def _keeper(self) -> "_Keeper":
        return _Keeper(partial(_keep, self.draft, self.plan, self._backend, self._loaded))


class _Keeper:
    """`keep_trees` pulls its parts, and tasks push them. So it waits for them on a thread."""

    def __init__(self, keep: Callable[[Iterator[Forest]], Verdict]) -> None:
        parts: SimpleQueue[Forest | None] = SimpleQueue()
        replies: SimpleQueue[Verdict | BaseException | None] = SimpleQueue()

        def next_part() -> Forest | None:
            replies.put(None)
            return parts.get()

        def run() -> None:
            try:
                replies.put(keep(iter(next_part, None)))
            except BaseException as error:
                replies.put(error)

        threading.Thread(target=run, name="gpu-rf keeper", daemon=True).start()
        weakref.finalize(self, parts.put, None)
        self._parts, self._replies = parts, replies
        self._reply, self._n_taken = replies.get(), 0

    def offer(self, parts: list[Forest | None]) -> Verdict | None:
        """None among the parts ends them."""
        while self._reply is None and self._n_taken < len(parts):
            self._parts.put(parts[self._n_taken])
            self._reply, self._n_taken = self._replies.get(), self._n_taken + 1
        if isinstance(self._reply, BaseException):
            raise self._reply
        return self._reply


def _keep(
    draft: BaseForest, plan: FitPlan, backend: Backend, codes: Codes, parts: Iterator[Forest]
) -> Verdict:
    with backend.activate():
        return Verdict(draft._keep_trees(plan, backend, codes, parts)[1], backend.name)


def _is_learned(name: str) -> bool:
    return name.endswith("_") and name != "forest_"
