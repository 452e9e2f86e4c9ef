"""A cluster as a source of trees. Its workers share out the trees, and one of them scores them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from distributed import as_completed, wait

from gpu_rf.core.arrays import divide_up
from gpu_rf.dask.tasks import Future, place, submit, submit_at
from gpu_rf.dask.worker_fit import WorkerFit
from gpu_rf.forest import Forest
from gpu_rf.training.pace import Pace, now
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.prunings import Pruning
from gpu_rf.training.scorers import Scoring
from gpu_rf.training.scoring import Scores

# The most that a lost worker, or a job that is stopped, has to grow again.
MOST_TREES_IN_TASK = 32


def share_size(n_trees: int, n_workers: int) -> int:
    """The trees for one task. It shrinks as they run out, so that workers finish together."""
    return min(MOST_TREES_IN_TASK, -(-n_trees // (2 * n_workers - 1)))


class _Task(NamedTuple):
    worker: str
    n_trees: int  # 0 for a task that asks the worker for its threads
    started: float


class _WorkerPaces:
    """A `Pace` for each worker, since they may differ. A task has trees for all its threads."""

    def __init__(self) -> None:
        self._of: dict[str, tuple[Pace, int]] = {}

    def add(self, worker: str, n_threads: int) -> None:
        self._of[worker] = Pace(), n_threads

    def n_trees(self, worker: str) -> int:
        """The trees for a worker's next task, or 0 until it is added."""
        pace, n_threads = self._of.get(worker, (Pace(), 0))
        return pace.n_trees * n_threads

    def record(self, worker: str, n_trees: int, seconds: float) -> None:
        pace, n_threads = self._of[worker]
        pace.record(divide_up(n_trees, n_threads), seconds)


class ClusterSource:
    """Grows trees on workers, which may come and go. `worker_fit` is a `WorkerFit`'s future."""

    def __init__(self, client: Any, recipe: Recipe, worker_fit: Future) -> None:
        self._client, self._recipe, self._worker_fit = client, recipe, worker_fit
        self.plan: Plan = submit(client, WorkerFit.plan_for_client, worker_fit).result()
        self._copies: dict[str, Future] = {}
        self._paces = _WorkerPaces()
        self._lead: str | None = None
        self._latest: tuple[Forest, Future] | None = None

    @property
    def device(self) -> str:
        return self._device_and_fingerprint[0]

    @property
    def fingerprint(self) -> str:
        return self._device_and_fingerprint[1]

    def grow(self, trees: range, paced: bool = False) -> Iterator[Forest]:
        """Yield the trees in order. Each worker has one task at a time."""
        busy: dict[Future, _Task] = {}
        in_order: deque[Future] = deque()
        finished = as_completed()
        while True:
            workers = self._workers()
            for worker in workers:
                if not trees or any(task.worker == worker for task in busy.values()):
                    continue
                size = share_size(len(trees), len(workers))
                if paced:
                    size = min(size, self._paces.n_trees(worker))
                share, trees = trees[:size], trees[size:]
                if share:
                    in_order.append(task := self._submit(worker, WorkerFit.grow, share))
                else:
                    task = self._submit(worker, WorkerFit.n_threads)
                busy[task] = _Task(worker, size, now())
                finished.add(task)
            while in_order and in_order[0] not in busy:
                task = in_order.popleft()
                self._latest = task.result(), task
                yield self._latest[0]
            if not busy:
                return
            for task in finished.next_batch():
                worker, size, started = busy.pop(task)
                if task.status in ("error", "cancelled"):
                    task.result()
                if not size:
                    self._paces.add(worker, n_threads=task.result())
                elif paced:
                    self._paces.record(worker, size, now() - started)

    def scorer(self, n_kept: int) -> "_ClusterScorer":
        ends = self._recipe.validation.window_ends(range(n_kept, self._recipe.n_trees))
        return _ClusterScorer(self, n_kept, ends)

    def replanned(self, recipe: Recipe) -> "ClusterSource":
        recipe = replace(recipe, placement=self._recipe.placement)
        worker_fit = submit(
            self._client, WorkerFit.replanned, self._worker_fit, place(self._client, recipe)
        )
        return ClusterSource(self._client, recipe, worker_fit)

    def score_prunings(
        self, forest: Forest, settings: Sequence[tuple[Pruning, int]], scoring: Scoring | None
    ) -> list[float]:
        arguments = (place(self._client, value) for value in (forest, settings, scoring))
        scores: list[float] = self.submit_to_lead(WorkerFit.score_prunings, *arguments).result()
        self.release()
        return scores

    def on_cluster(self, part: Forest) -> Future:
        """The future of a part. One that has just grown is on its worker, and any other is sent."""
        latest, self._latest = self._latest, None
        return latest[1] if latest and latest[0] is part else place(self._client, part)

    def submit_to_lead(self, work: Callable[..., Any], *arguments: Any) -> Future:
        """Run a method of `WorkerFit` on the same worker each time, for as long as that lives."""
        workers = self._workers()
        self._lead = self._lead if self._lead in workers else workers[0]
        return self._submit(self._lead, work, *arguments, priority=1)

    def release(self) -> None:
        """Have the workers give back their GPUs' memory."""
        workers = self._copies.keys() & set(self._client.nthreads())
        wait([self._submit(worker, WorkerFit.unload) for worker in workers])

    @cached_property
    def _device_and_fingerprint(self) -> tuple[str, str]:
        return self.submit_to_lead(WorkerFit.device_and_fingerprint).result()

    def _submit(self, worker: str, work: Any, *arguments: Any, **options: Any) -> Future:
        if worker not in self._copies:
            self._copies[worker] = submit_at(
                self._client, [worker], WorkerFit.hold, self._worker_fit
            )
        return submit_at(self._client, [worker], work, self._copies[worker], *arguments, **options)

    def _workers(self) -> list[str]:
        while not (workers := list(self._client.nthreads())):
            self._client.wait_for_workers(1)
        return workers


class _ClusterScorer:
    """Scores on one worker while trees grow. It waits only at `window_ends`, for an early stop."""

    def __init__(self, source: ClusterSource, n_kept: int, window_ends: set[int]) -> None:
        self._source, self._n_kept, self._window_ends = source, n_kept, window_ends
        self._parts: list[Future] = []
        self._n_trees = 0
        self._task = self._submit(WorkerFit.score)
        self._task.result()  # Refusals come before any tree grows.

    def add(self, part: Forest) -> bool:
        self._parts.append(self._source.on_cluster(part))
        self._n_trees += part.n_trees
        could_stop = self._n_trees in self._window_ends
        if could_stop or self._task.done():
            self._task.result()
            self._task = self._submit(WorkerFit.score)
        return could_stop and self._task.result()

    def scores(self, by_row: bool = True) -> Scores:
        self._task.result()
        scores: Scores = self._submit(WorkerFit.scores, by_row).result()
        return scores

    def _submit(self, work: Callable[..., Any], *more: Any) -> Future:
        # Every task has all the parts, so that another worker can take over from one that is lost.
        return self._source.submit_to_lead(work, self._n_kept, list(self._parts), *more)
