"""Share out ranges of trees among the workers, and have one of them score the trees."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from distributed import as_completed, wait

from gpu_rf.dask.tasks import Future, place, submit_at
from gpu_rf.dask.training import Training, Verdict
from gpu_rf.estimators.out_of_bag import Validation
from gpu_rf.forest import Forest

# The most that a lost worker, or a job that is stopped, has to grow again.
MOST_TREES_IN_TASK = 32


def share_size(n_trees: int, n_workers: int) -> int:
    """Shares shrink as the trees run out, so that fast and slow workers finish together."""
    return min(MOST_TREES_IN_TASK, -(-n_trees // (2 * n_workers - 1)))


class ClusterGrower:
    """A `growth.GrowsElsewhere`. Workers may come and go while it works."""

    def __init__(self, client: Any, training: Future) -> None:
        self._client, self._training = client, training
        self._copies: dict[str, Future] = {}
        self._grown: dict[int, Future] = {}

    def grow_batches(self, trees: range) -> Iterator[Forest]:
        """Each worker has one task at a time, and gets the next when it is done."""
        busy: dict[Future, str] = {}
        in_order: deque[tuple[int, Future]] = deque()
        finished = as_completed()
        while True:
            workers = self._workers()
            for worker in workers:
                if trees and worker not in busy.values():
                    share = trees[: share_size(len(trees), len(workers))]
                    trees = trees[len(share) :]
                    task = self._submit(worker, Training.grow, share)
                    busy[task] = worker
                    in_order.append((share.start, task))
                    finished.add(task)
            while in_order and in_order[0][1] not in busy:
                first, task = in_order.popleft()
                self._grown = {first: task}
                yield task.result()
            if not busy:
                return
            for task in finished.next_batch():
                del busy[task]
                if task.status in ("error", "cancelled"):
                    task.result()

    def keep(
        self, validation: Validation, trees: range, parts: Iterator[Forest]
    ) -> tuple[list[Forest], Verdict]:
        """Read `parts`, which have these trees, until an early stop. Scoring overlaps growth."""
        taken: list[Forest] = []
        tasks: list[Future] = []
        keeper, first = self._workers()[0], trees.start

        def offer(is_last: bool = False) -> Future:
            nonlocal keeper
            if keeper not in (workers := self._workers()):
                keeper = workers[0]
            return self._submit(keeper, Training.keep, list(tasks), is_last, priority=1)

        scoring = offer() if validation.scores else None
        # Refusals come before any tree grows, and a warm start may have levelled off already.
        verdict = scoring and scoring.result()
        window_ends = {window.stop for window in validation.windows(trees)} - {trees.stop}
        while not verdict and (part := next(parts, None)):
            # Without scores, the fingerprint is all that the worker adds. One part will do.
            if scoring or not tasks:
                tasks.append(self._grown.get(first) or place(self._client, part))
            taken.append(part)
            first += part.n_trees
            if scoring and (first in window_ends or scoring.done()):
                scoring = offer()
                verdict = scoring.result() if first in window_ends else None
        return taken, verdict or offer(is_last=True).result()

    def close(self) -> None:
        """Have the workers give back their GPUs' memory."""
        workers = self._copies.keys() & set(self._client.nthreads())
        wait([self._submit(worker, Training.unload) for worker in workers])

    def _submit(self, worker: str, work: Any, *arguments: Any, **options: Any) -> Future:
        if worker not in self._copies:
            self._copies[worker] = submit_at(self._client, [worker], Training.hold, self._training)
        return submit_at(self._client, [worker], work, self._copies[worker], *arguments, **options)

    def _workers(self) -> list[str]:
        while not (workers := list(self._client.nthreads())):
            self._client.wait_for_workers(1)
        return workers
