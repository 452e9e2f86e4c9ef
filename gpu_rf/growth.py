"""The level loop, and the batching of trees around it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, runtime_checkable

from gpu_rf.backends.interface import Grower
from gpu_rf.finishing import finish
from gpu_rf.forest import Forest


@runtime_checkable
class MakesRoom(Protocol):
    """A GPU's grower, which can leave the codes on the host when not even one tree fits."""

    def make_room(self) -> bool:
        """Go on in less memory, from the next batch. False if it already does."""

    def refusal(self) -> MemoryError:
        """The memory that the fit needs, and the settings that would fit."""


@runtime_checkable
class GrowsElsewhere(Protocol):
    """Stands in for a grower on a cluster, whose workers each run `grow_batches` themselves."""

    def grow_batches(self, trees: range) -> Iterator[Forest]: ...


def grow_batch(grower: Grower, trees: range) -> Forest:
    """Grow these trees together. Each pass splits every open node of every one of them."""
    batch = grower.draw_bags(trees)
    while batch.n_open:
        batch.choose_features()
        batch.find_splits()
        batch.partition()
    return finish(batch.collect(), grower.rules)


def grow_batches(grower: Grower, trees: range) -> Iterator[Forest]:
    """Yield the trees in order, a batch at a time. Out of memory, go on with less at once."""
    if isinstance(grower, GrowsElsewhere):
        yield from grower.grow_batches(trees)
        return
    batch_size, n_workers = grower.trees_per_batch(len(trees)), grower.n_workers
    while trees:
        batch_size = min(batch_size, len(trees))
        try:
            for part in _grow_in_order(grower, trees, batch_size, n_workers):
                trees = trees[part.n_trees :]
                yield part
        except MemoryError as error:
            if batch_size > 1:
                batch_size //= 2
            elif n_workers > 1:
                n_workers //= 2
            elif isinstance(grower, MakesRoom):
                if not grower.make_room():
                    raise grower.refusal() from None
                n_workers = grower.n_workers
            else:
                raise MemoryError(
                    f"Not even one tree fits in memory: this fit needs about "
                    f"{grower.bytes_needed() / 2**20:,.1f} MiB. Free some memory, or lower "
                    f"max_samples. ({error})"
                ) from None


def grow_forest(grower: Grower, trees: range) -> Forest:
    """Grow the trees with these numbers."""
    return Forest.join(grow_batches(grower, trees))


def _grow_in_order(
    grower: Grower, trees: range, batch_size: int, n_workers: int
) -> Iterator[Forest]:
    batches = [trees[start : start + batch_size] for start in range(0, len(trees), batch_size)]
    if n_workers == 1:
        for batch in batches:
            yield grow_batch(grower, batch)
        return
    pool = ThreadPoolExecutor(n_workers)
    try:
        yield from pool.map(lambda batch: grow_batch(grower, batch), batches)
    finally:
        pool.shutdown(cancel_futures=True)
