"""Several GPUs as one backend. Each takes batches of trees, or rows to predict."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.backend import CudaBackend, CudaCodes
from gpu_rf.backends.cuda.growing.grower import CudaGrower
from gpu_rf.backends.interface import (
    Explainer,
    LeafIndex,
    Matrix,
    Predictor,
    PrunedTally,
    Prunings,
    Residuals,
    Shuffler,
    Tally,
)
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.held_out import Groups, HeldOut, Loss
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.leaf_index import LeafRows
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import RowGroups, Weights
from gpu_rf.core.shapley import ShapPlan
from gpu_rf.core.summary import Summary
from gpu_rf.core.votes import Voting
from gpu_rf.forest import Forest

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class CopiedCodes:
    """Each GPU's own codes. All of them grow trees, and the first does the other work."""

    gpus: Sequence[CudaBackend]
    copies: Sequence[CudaCodes]

    def representatives(self, feature: int) -> NDArray[Any]:
        return self.copies[0].representatives(feature)

    def on_host(self) -> HostCodes:
        return self.copies[0].on_host()

    def fingerprint(self) -> int:
        return self.copies[0].fingerprint()

    def select_features(self, features: NDArray[Any]) -> "CopiedCodes":
        kept = _on_each(self.gpus, self.copies, lambda _, own: own.select_features(features))
        return CopiedCodes(self.gpus, kept)

    def grower(
        self,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: Weights = None,
        groups: RowGroups = None,
    ) -> "SharingGrower":
        growers = _on_each(
            self.gpus, self.copies, lambda _, own: own.grower(targets, rules, weights, groups)
        )
        return SharingGrower(self.gpus, growers)

    def tally(self, held_out: HeldOut, voting: Voting) -> Tally:
        return self.copies[0].tally(held_out, voting)

    def shuffler(
        self, held_out: HeldOut, groups: Groups, loss: Loss, row_values: NDArray[Any]
    ) -> Shuffler:
        return self.copies[0].shuffler(held_out, groups, loss, row_values)

    def pruned_tally(self, held_out: HeldOut, prunings: Prunings) -> PrunedTally:
        return self.copies[0].pruned_tally(held_out, prunings)

    def residuals(self, held_out: HeldOut, start: NDArray[Any]) -> Residuals:
        return self.copies[0].residuals(held_out, start)

    def shuffled_predictions(
        self, held_out: HeldOut, forest: Forest, voting: Voting, groups: Groups
    ) -> Iterator[NDArray[Any]]:
        return self.copies[0].shuffled_predictions(held_out, forest, voting, groups)

    def trees_at_once(self, forest: Forest) -> int:
        return self.copies[0].trees_at_once(forest)


@dataclass(frozen=True)
class SeveralGpus:
    """Several GPUs as a `Backend`. The first one bins, and must hold any X that is on a GPU."""

    gpus: tuple[CudaBackend, ...]

    @property
    def name(self) -> str:
        return ",".join(gpu.name for gpu in self.gpus)

    def activate(self) -> AbstractContextManager[object]:
        return self.gpus[0].activate()

    def encode(self, X: Matrix, rules: GrowthRules | None = None) -> CopiedCodes:
        first = self.gpus[0].encode(X, rules)
        others = SeveralGpus(self.gpus[1:]).load(first.on_host(), rules)
        return CopiedCodes(self.gpus, [first, *others.copies])

    def encode_to_host(self, X: Matrix) -> HostCodes:
        return self.gpus[0].encode_to_host(X)

    def summarise(self, X: Matrix) -> Summary:
        return self.gpus[0].summarise(X)

    def encode_against(self, summary: Summary, X: Matrix) -> NDArray[Any]:
        return self.gpus[0].encode_against(summary, X)

    def load(self, codes: HostCodes, rules: GrowthRules | None = None) -> CopiedCodes:
        copies = _on_each(self.gpus, self.gpus, lambda gpu, _: gpu.load(codes, rules))
        return CopiedCodes(self.gpus, copies)

    def predictor(self, forest: Forest) -> "SharingPredictor":
        return SharingPredictor(self.gpus, forest)

    def find_leaves(self, predictor: Predictor, X: Matrix, out: NDArray[Any]) -> None:
        self.gpus[0].find_leaves(predictor, X, out)

    def leaf_index(self, rows: LeafRows) -> LeafIndex:
        return self.gpus[0].leaf_index(rows)

    def explainer(self, plan: ShapPlan) -> "SharingExplainer":
        return SharingExplainer(self.gpus, plan)


class SharingGrower:
    """Gives each batch to the GPU with least to do. `grow_batches` runs a thread for each."""

    def __init__(self, gpus: Sequence[CudaBackend], growers: Sequence[CudaGrower]) -> None:
        self._places = [_Place(gpu, grower) for gpu, grower in zip(gpus, growers, strict=True)]
        self._lock = threading.Lock()
        self.n_workers, self.rules = len(gpus), growers[0].rules

    def trees_per_batch(self, n_trees: int) -> int:
        share, gpus = divide_up(n_trees, self.n_workers), [place.gpu for place in self._places]
        return min(_on_each(gpus, self._places, lambda _, own: own.grower.trees_per_batch(share)))

    def use_less_memory(self, error: MemoryError) -> None:
        growers = [place.grower for place in self._places]
        fullest = min(growers, key=lambda grower: grower.available)
        for grower in [grower for grower in growers if grower.can_use_less_memory] or [fullest]:
            grower.use_less_memory(error)

    def draw_bags(self, trees: range) -> "_PlacedBatch":
        with self._lock:
            place = min(self._places, key=lambda place: (len(place.batches), place.n_begun))
            batch = _PlacedBatch(place)
        batch.draw_bags(trees)
        return batch


class _Place:
    def __init__(self, gpu: CudaBackend, grower: CudaGrower) -> None:
        self.gpu, self.grower, self.n_begun = gpu, grower, 0
        # Weak, so that a batch that fails stops counting.
        self.batches: WeakSet[_PlacedBatch] = WeakSet()


class _PlacedBatch:
    """A batch on one of the GPUs. Each step makes that GPU current on the calling thread."""

    def __init__(self, place: _Place) -> None:
        self._place, self._activate = place, place.gpu.activate
        place.batches.add(self)
        place.n_begun += 1

    @property
    def n_open(self) -> int:
        return self._batch.n_open

    def draw_bags(self, trees: range) -> None:
        with self._activate():
            self._batch = self._place.grower.draw_bags(trees)

    def choose_features(self) -> None:
        with self._activate():
            self._batch.choose_features()

    def find_splits(self) -> None:
        with self._activate():
            self._batch.find_splits()

    def partition(self) -> None:
        with self._activate():
            self._batch.partition()

    def collect(self) -> Forest:
        with self._activate():
            forest = self._batch.collect()
        del self._batch
        self._place.batches.discard(self)
        return forest


class SharingPredictor:
    """Shares host rows evenly among the GPUs. Each gets the forest when it first has rows."""

    def __init__(self, gpus: Sequence[CudaBackend], forest: Forest) -> None:
        self._gpus, self._forest = gpus, forest
        self._predictors = {gpus[0].name: gpus[0].predictor(forest)}
        self._locks = {gpu.name: threading.Lock() for gpu in gpus}

    def apply(self, X: Matrix) -> Any:
        return self._share(X, lambda predictor, rows: predictor.apply(rows))

    def predict_mean(self, X: Matrix) -> Any:
        return self._share(X, lambda predictor, rows: predictor.predict_mean(rows))

    def predict_proba(self, X: Matrix, voting: Voting) -> Any:
        return self._share(X, lambda predictor, rows: predictor.predict_proba(rows, voting))

    def predict_class(self, X: Matrix, voting: Voting, labels: NDArray[Any]) -> Any:
        return self._share(X, lambda predictor, rows: predictor.predict_class(rows, voting, labels))

    def predict_trees(self, X: Matrix) -> Any:
        return self._share(X, lambda predictor, rows: predictor.predict_trees(rows))

    def _share(self, X: Matrix, walk: Callable[[Predictor, Matrix], Any]) -> Any:
        first = self._gpus[0]
        n_parts = min(len(self._gpus), X.shape[0] // first.shapes.shared_rows)
        if n_parts <= 1 or not isinstance(X, np.ndarray):
            return walk(self._predictor(first), X)
        parts = np.array_split(X, n_parts)
        results = _on_each(self._gpus, parts, lambda gpu, rows: walk(self._predictor(gpu), rows))
        return np.concatenate(results)

    def _predictor(self, gpu: CudaBackend) -> Predictor:
        with self._locks[gpu.name]:
            if gpu.name not in self._predictors:
                self._predictors[gpu.name] = gpu.predictor(self._forest)
            return self._predictors[gpu.name]


class SharingExplainer:
    """Shares host rows evenly among the GPUs. Each gets the plan when it first has rows."""

    def __init__(self, gpus: Sequence[CudaBackend], plan: ShapPlan) -> None:
        self._gpus, self._plan = gpus, plan
        self._explainers: dict[str, Explainer] = {}

    def shap_values(self, X: Matrix, out: NDArray[Any] | None = None) -> Any:
        first = self._gpus[0]
        n_parts = min(len(self._gpus), X.shape[0] // first.shapes.shap_shared_rows)
        if n_parts <= 1 or not isinstance(X, np.ndarray):
            return self._explain(first, (X, out))
        out = np.empty((*X.shape, len(self._plan.columns.unit))) if out is None else out
        parts = zip(np.array_split(X, n_parts), np.array_split(out, n_parts), strict=True)
        _on_each(self._gpus, parts, self._explain)
        return out

    def _explain(self, gpu: CudaBackend, part: tuple[Matrix, NDArray[Any] | None]) -> Any:
        if gpu.name not in self._explainers:
            self._explainers[gpu.name] = gpu.explainer(self._plan)
        return self._explainers[gpu.name].shap_values(*part)


def _on_each(
    gpus: Sequence[CudaBackend], items: Iterable[Item], work: Callable[[CudaBackend, Item], Result]
) -> list[Result]:
    """Call `work(gpu, item)` for each GPU and its item, each on a thread of its own."""

    def run(gpu: CudaBackend, item: Item) -> Result:
        with gpu.activate():
            return work(gpu, item)

    with ThreadPoolExecutor(len(gpus)) as pool:
        return list(pool.map(run, gpus, items))
