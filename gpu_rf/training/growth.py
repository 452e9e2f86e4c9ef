"""The level loop, and the batching of trees around it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from gpu_rf.backends.interface import Grower
from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import Forest
from gpu_rf.training.clipping import clip_leaves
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
    return forest


def grow_batches(grower: Grower, trees: range) -> Iterator[Forest]:
    """Yield the trees in order, a batch at a time. Out of memory, go on with less at once."""
    most_trees, n_workers = len(trees), grower.n_workers
    while trees:
        batch_size = 1
        try:
            batch_size = min(grower.trees_per_batch(len(trees)), most_trees, len(trees))
            for part in _grow_in_order(grower, trees, batch_size, n_workers):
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
