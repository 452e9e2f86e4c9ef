"""The one loop that runs a fit, for the estimators, the selector, Dask and the command line."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Protocol

from tqdm import tqdm

from gpu_rf.data.schema import Schema
from gpu_rf.forest import Forest
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.scoring import Scorer, Scores
from gpu_rf.training.sources import TreeSource

# Called after each part, a run of consecutive trees, with its number of trees.
Progress = Callable[[int], object]


@dataclass(frozen=True)
class Fit:
    """The result of a fit: its trees, and what goes with them."""

    plan: Plan
    forest: Forest
    device: str
    # None without bootstrap, or if a warm start has mixed trees of different data or bags.
    fingerprint: str | None
    scores: Scores | None = None


class TreeStore(Protocol):
    """Keeps finished trees, so that a fit that was stopped need not grow them again."""

    schema: Schema | None  # of the trees that it has, by which the fit then reads X
    is_format_1: bool  # whether they drew the bags of that format

    def read(self, trees: range, plan: Plan) -> Forest | None:
        """The first of these trees and perhaps more, or None if the first is not stored."""

    def write(self, first_tree: int, part: Forest, plan: Plan) -> None: ...


def train(
    recipe: Recipe,
    source: TreeSource,
    earlier: Fit | None = None,
    checkpoint: TreeStore | None = None,
    progress: Progress | None = None,
    by_row: bool = True,
) -> Fit:
    """Grow the recipe's trees, after the `earlier` ones of a warm start, up to any early stop.

    `progress` hears of the new trees, in place of the bar that `verbose` shows. Without
    `by_row`, the scores lack each row's prediction, which can outweigh all else.
    """
    if earlier:  # A column that was empty may have levels now.
        forest = earlier.forest.with_categorical(source.plan.rules.all_categorical)
        earlier = replace(earlier, forest=forest)
    scorer = _start_scoring(source, earlier) if recipe.validation.scores else None
    kept: deque[Forest] = deque()
    with (
        nullcontext(progress) if progress else _bar(recipe, earlier) as advance,
        closing(_parts(recipe, source, earlier, checkpoint)) as parts,
    ):
        for part in parts:
            kept.append(part)
            if not (earlier and part is earlier.forest):
                advance(part.n_trees)
            if scorer and scorer.add(part):
                break
    scores = scorer.scores(by_row) if scorer else None
    del part, scorer  # So that joining can free the parts.
    forest = Forest.join(_take_trees(kept, len(scores.curve) if scores else recipe.n_trees))
    fit = Fit(source.plan, forest, source.device, _fingerprint(source, earlier), scores)
    source.release()
    return fit


@contextmanager
def _bar(recipe: Recipe, earlier: Fit | None) -> Iterator[Progress]:
    if not recipe.verbose:  # Even a disabled bar starts a thread.
        yield lambda n_trees: None
        return
    with tqdm(total=recipe.n_trees, initial=_n_kept(earlier), unit="tree") as bar:
        yield bar.update


def _parts(
    recipe: Recipe, source: TreeSource, earlier: Fit | None, checkpoint: TreeStore | None
) -> Generator[Forest]:
    """The trees in order: a warm start's, and then each from the checkpoint or else the source."""
    if earlier:
        yield earlier.forest
    for trees in recipe.validation.windows(range(_n_kept(earlier), recipe.n_trees)):
        while trees and checkpoint is not None and (part := checkpoint.read(trees, source.plan)):
            trees = trees[part.n_trees :]
            yield part
        for part in source.grow(trees, paced=checkpoint is not None) if trees else ():
            if checkpoint is not None:
                checkpoint.write(trees.start, part, source.plan)
            trees = trees[part.n_trees :]
            yield part


def _start_scoring(source: TreeSource, earlier: Fit | None) -> Scorer:
    if earlier and _fingerprint(source, earlier) is None:
        hint = ""
        if earlier.plan.n_rows == source.plan.n_rows and not earlier.plan.same_weights(
            source.plan.weights
        ):
            hint = " The weights differ: pass the first fit's sample_weight and class_weight again."
        elif earlier.plan.rules.n_groups:
            hint = " The first fit had groups: pass the same sample_group again."
        raise ValueError(
            "Out-of-bag scores need every tree to come from the same data, weights, max_samples "
            f"and seed, and this warm start has changed one of them.{hint}"
        )
    return source.scorer(_n_kept(earlier))


def _n_kept(earlier: Fit | None) -> int:
    return earlier.forest.n_trees if earlier else 0


def _fingerprint(source: TreeSource, earlier: Fit | None) -> str | None:
    if not source.plan.rules.bootstrap or (earlier and earlier.fingerprint != source.fingerprint):
        return None
    return source.fingerprint


def _take_trees(parts: deque[Forest], n_trees: int) -> Iterator[Forest]:
    """The first `n_trees`. Each part leaves `parts`, so that the forest is never held twice."""
    while n_trees > 0:
        part = parts.popleft()
        yield part if part.n_trees <= n_trees else part.trees(0, n_trees)
        n_trees -= part.n_trees
