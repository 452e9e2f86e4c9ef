"""The NumPy backend's entry points."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import NDArray

from gpu_rf.backends.interface import Grower, Matrix, Predictor, PrunedTally, Prunings, Tally
from gpu_rf.backends.numpy.analysis.leaf_index import NumpyLeafIndex, find_leaves
from gpu_rf.backends.numpy.analysis.shapley import NumpyExplainer
from gpu_rf.backends.numpy.encoding.binning import encode, encode_against, summarise_matrix
from gpu_rf.backends.numpy.encoding.codes import fingerprint
from gpu_rf.backends.numpy.encoding.sparse_binning import encode_sparse
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.backends.numpy.out_of_bag.pruned_tally import NumpyPrunedTally
from gpu_rf.backends.numpy.out_of_bag.residuals import NumpyResiduals
from gpu_rf.backends.numpy.out_of_bag.shuffled_predictions import ShuffledPredictions
from gpu_rf.backends.numpy.out_of_bag.shuffling import NumpyShuffler
from gpu_rf.backends.numpy.out_of_bag.tally import MeanTally, VoteTally
from gpu_rf.backends.numpy.predicting.prediction import NumpyPredictor
from gpu_rf.core.held_out import TREES_AT_ONCE, Groups, HeldOut, Loss
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.host_memory import require_host_memory
from gpu_rf.core.leaf_index import LeafRows
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import RowGroups, Weights
from gpu_rf.core.shapley import ShapPlan
from gpu_rf.core.summary import Summary
from gpu_rf.core.values import CODE_LIMITS
from gpu_rf.core.votes import Voting
from gpu_rf.forest import Forest
from gpu_rf.row_sources import SparseRows


@dataclass(frozen=True)
class NumpyCodes:
    """Host codes, and the threads that work on them. Growth needs them stored by column."""

    codes: HostCodes
    n_threads: int

    def representatives(self, feature: int) -> NDArray[Any]:
        return self.codes.representatives(feature)

    def on_host(self) -> HostCodes:
        return self.codes

    def fingerprint(self) -> int:
        return fingerprint(self.codes)

    def select_features(self, features: NDArray[Any]) -> Self:
        return replace(self, codes=self.codes.select(features))

    def grower(
        self,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: Weights = None,
        groups: RowGroups = None,
    ) -> Grower:
        return NumpyGrower(self.codes, targets, rules, self.n_threads, weights, groups)

    def tally(self, held_out: HeldOut, voting: Voting) -> Tally:
        if held_out.n_classes:
            return VoteTally(self.codes, held_out, self.n_threads, voting)
        return MeanTally(self.codes, held_out, self.n_threads)

    def shuffler(
        self, held_out: HeldOut, groups: Groups, loss: Loss, row_values: NDArray[Any]
    ) -> NumpyShuffler:
        return NumpyShuffler(self.codes, held_out, self.n_threads, groups, loss, row_values)

    def pruned_tally(self, held_out: HeldOut, prunings: Prunings) -> PrunedTally:
        return NumpyPrunedTally(self.codes, held_out, self.n_threads, prunings)

    def residuals(self, held_out: HeldOut, start: NDArray[Any]) -> NumpyResiduals:
        return NumpyResiduals(self.codes, held_out, start)

    def shuffled_predictions(
        self, held_out: HeldOut, forest: Forest, voting: Voting, groups: Groups
    ) -> Iterator[NDArray[Any]]:
        return ShuffledPredictions(self.codes, held_out, forest, voting, self.n_threads).of(groups)

    def trees_at_once(self, forest: Forest) -> int:
        return max(TREES_AT_ONCE, self.n_threads)


@dataclass(frozen=True)
class NumpyBackend:
    n_threads: int

    @property
    def name(self) -> str:
        return "cpu"

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def encode(self, X: Matrix, rules: GrowthRules | None = None) -> NumpyCodes:
        n_copies = 1 if rules is None else 2  # The grower sorts a copy by target.
        require_host_memory(X.shape, n_copies=n_copies)
        is_sparse = isinstance(X, SparseRows)
        codes = encode_sparse(X, self.n_threads) if is_sparse else encode(X, self.n_threads)
        require_host_memory(X.shape, codes.columns.itemsize, n_copies)
        return NumpyCodes(codes, self.n_threads)

    def encode_to_host(self, X: Matrix) -> HostCodes:
        if isinstance(X, SparseRows):
            return encode_sparse(X, self.n_threads, by_row=True)
        require_host_memory(X.shape)
        return encode_against(self.summarise(X), X, self.n_threads, by_row=True)

    def summarise(self, X: Matrix) -> Summary:
        return summarise_matrix(X, self.n_threads, CODE_LIMITS)

    def encode_against(self, summary: Summary, X: Matrix) -> NDArray[Any]:
        return encode_against(summary, X, self.n_threads, by_row=True).rows

    def load(self, codes: HostCodes, rules: GrowthRules | None = None) -> NumpyCodes:
        require_host_memory(codes.rows.shape, codes.rows.itemsize, 1 if rules is None else 2)
        return NumpyCodes(codes.by_column(), self.n_threads)

    def predictor(self, forest: Forest) -> NumpyPredictor:
        return NumpyPredictor(forest, self.n_threads)

    def find_leaves(self, predictor: Predictor, X: Matrix, out: NDArray[Any]) -> None:
        find_leaves(predictor, X, out)

    def leaf_index(self, rows: LeafRows) -> NumpyLeafIndex:
        return NumpyLeafIndex(rows, self.n_threads)

    def explainer(self, plan: ShapPlan) -> NumpyExplainer:
        return NumpyExplainer(plan, self.n_threads)
