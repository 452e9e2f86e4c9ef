"""What each worker holds during a fit, and the tasks that run on it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpu_rf.backends.interface import Backend
from gpu_rf.backends.selection import gives_back_memory
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.dask.allocator import reusing_memory
from gpu_rf.dask.tasks import worker_backend
from gpu_rf.forest import Forest
from gpu_rf.training.left_out import draws_depend_on_class
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.scoring import Scorer, Scores
from gpu_rf.training.sources import LocalSource


@dataclass(eq=False)
class WorkerFit:
    """A fit's data. Only the fields travel: each worker loads the codes onto its own backend."""

    recipe: Recipe
    plan: Plan
    codes: HostCodes

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._source: LocalSource | None = None
        self._scorer: Scorer | None = None
        self._n_scored_parts, self._has_levelled = 0, False

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerFit, (self.recipe, self.plan, self.codes)

    def hold(self) -> Self:
        """As a task, it keeps a worker's copy alive. Dask drops mere replicas between tasks."""
        return self

    def plan_for_client(self) -> Plan:
        plan = self.plan
        return plan if draws_depend_on_class(plan) else replace(plan, targets=np.empty(0))

    def device_and_fingerprint(self) -> tuple[str, str]:
        with self._working() as source:
            return source.device, source.fingerprint

    def n_threads(self) -> int:
        with self._working() as source:
            return source.n_threads

    def grow(self, trees: range) -> Forest:
        with self._working() as source:
            return Forest.join(source.grow(trees))

    def score(self, n_kept: int, parts: list[Forest]) -> bool:
        """Score those of `parts` that are new here. True if the score has levelled off."""
        with self._working() as source:
            self._scorer_after(source, n_kept, parts)
            return self._has_levelled

    def scores(self, n_kept: int, parts: list[Forest], by_row: bool = True) -> Scores:
        with self._working() as source:
            return self._scorer_after(source, n_kept, parts).scores(by_row)

    @gives_back_memory
    def unload(self) -> None:
        with self._lock:
            self._source = self._scorer = None

    def _scorer_after(self, source: LocalSource, n_kept: int, parts: list[Forest]) -> Scorer:
        if self._scorer is None:
            self._scorer, self._n_scored_parts, self._has_levelled = source.scorer(n_kept), 0, False
        for part in parts[self._n_scored_parts :]:
            self._has_levelled = self._has_levelled or self._scorer.add(part)
            self._n_scored_parts += 1
        return self._scorer

    @cached_property
    def _backend(self) -> Backend:
        """One for all tasks, since each backend has a memory budget of its own."""
        return worker_backend(self.recipe.placement)

    @contextmanager
    def _working(self) -> Iterator[LocalSource]:
        with self._lock, reusing_memory(), self._backend.activate():
            if self._source is None:
                codes = self._backend.load(self.codes, self.plan.rules)
                self._source = LocalSource(self.recipe, self.plan, codes, self._backend.name)
            yield self._source
