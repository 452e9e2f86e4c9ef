"""The level loop, and the batching of trees around it."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice

from gpu_rf.backends.interface import Grower
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import Forest
from gpu_rf.training.clipping import clip_leaves
from gpu_rf.training.pace import Pace, now
from gpu_rf.training.pruning import best_first_splits, keep_splits, worthwhile_splits


def grow_batch(grower: Grower, trees: range) -> Forest:
    """Grow these trees together. Each pass splits every open node of every one of them."""
    batch = grower.draw_bags(trees)
    while batch.n_open:
        batch.choose_features()
        batch.find_splits()
        batch.partition()
    return finish(batch.collect(), grower.rules)


def finish(forest: Forest, rules: GrowthRules) -> Forest:
    """Prune and clip as the rules ask. Each tree's result depends on that tree alone."""
    if rules.max_leaf_nodes is not None:
        forest = keep_splits(forest, best_first_splits(forest, rules.max_leaf_nodes - 1))
    if rules.ccp_alpha > 0:
        forest = keep_splits(forest, worthwhile_splits(forest, rules.ccp_alpha))
    if rules.monotonic:
        forest = clip_leaves(forest, rules.monotonic)
    # Ordered categories grew as numbers. From here on, they are levels like any others.
    return forest.with_categorical(rules.all_categorical) if rules.ordered else forest


def grow_batches(grower: Grower, trees: range, pace: Pace | None = None) -> Iterator[Forest]:
    """Yield the trees in order, a batch at a time. Out of memory, go on with less at once.

    With a `pace`, a batch is also no larger than that allows.
    """
    most_trees, n_workers = len(trees), grower.n_workers
    while trees:
        batch_size = 1
        try:
            batch_size = min(grower.trees_per_batch(len(trees)), most_trees, len(trees))
            batches = _batches(trees, batch_size, n_workers, pace)
            n_ahead = 2 * n_workers if pace else len(trees)
            with closing(_grow_in_order(grower, batches, n_workers, n_ahead)) as grown:
                for part, seconds in grown:
                    if pace:
                        pace.record(part.n_trees, seconds)
                    trees = trees[part.n_trees :]
                    yield part
        except MemoryError as error:
            if batch_size > 1:
                most_trees = batch_size // 2
            elif n_workers > 1:
                n_workers //= 2
            else:
                grower.use_less_memory(error)
                most_trees, n_workers = len(trees), grower.n_workers


def grow_forest(grower: Grower, trees: range) -> Forest:
    """Grow the trees with these numbers, and join them. For tests and benchmarks."""
    return Forest.join(grow_batches(grower, trees))


def _batches(trees: range, batch_size: int, n_workers: int, pace: Pace | None) -> Iterator[range]:
    """Split the trees. Each batch is sized when it is asked for, by the pace at that time."""
    while trees:
        size = batch_size
        if pace:  # The last batches shrink, so that the threads finish together.
            size = min(size, pace.n_trees, divide_up(len(trees), n_workers))
        yield trees[:size]
        trees = trees[size:]


def _grow_timed(grower: Grower, trees: range) -> tuple[Forest, float]:
    # Not a closure: a traceback keeps those, and with them the grower's GPU memory.
    started = now()
    return grow_batch(grower, trees), now() - started


def _grow_in_order(
    grower: Grower, batches: Iterator[range], n_workers: int, n_ahead: int
) -> Generator[tuple[Forest, float]]:
    """Yield each batch's trees and seconds. Threads are given up to `n_ahead` batches at a time."""
    timed = partial(_grow_timed, grower)
    if n_workers == 1:
        yield from map(timed, batches)
        return
    pool = ThreadPoolExecutor(n_workers)
    try:
        given = deque(pool.submit(timed, batch) for batch in islice(batches, n_ahead))
        while given:
            yield given.popleft().result()
            given.extend(pool.submit(timed, batch) for batch in islice(batches, 1))
    finally:
        pool.shutdown(cancel_futures=True)
