"""The CUDA backend's entry points."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from joblib import cpu_count
from numpy.typing import NDArray

from gpu_rf.backends.common.held_out import Groups, HeldOut, Loss
from gpu_rf.backends.common.leaf_index import LeafRows
from gpu_rf.backends.common.shapley import ShapPlan
from gpu_rf.backends.cuda.analysis.leaf_index import CudaLeafIndex, find_leaves
from gpu_rf.backends.cuda.analysis.shapley import CudaExplainer
from gpu_rf.backends.cuda.chunks import needing_room
from gpu_rf.backends.cuda.device import Device
from gpu_rf.backends.cuda.encoding import loading
from gpu_rf.backends.cuda.encoding.binning import CudaCodes
from gpu_rf.backends.cuda.encoding.codes import fingerprint, select_features
from gpu_rf.backends.cuda.growing.grower import CudaGrower
from gpu_rf.backends.cuda.out_of_bag.held_out import DeviceFit, trees_at_once
from gpu_rf.backends.cuda.out_of_bag.residuals import CudaResiduals
from gpu_rf.backends.cuda.out_of_bag.shuffling import CudaShuffler
from gpu_rf.backends.cuda.out_of_bag.streamed_tally import (
    StreamedTally,
    some_rows,
    tally_bytes_per_row,
)
from gpu_rf.backends.cuda.out_of_bag.tally import CudaTally
from gpu_rf.backends.cuda.predicting.prediction import CudaPredictor
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.host_codes import HostCodes
from gpu_rf.backends.interface import Matrix, Predictor, Residuals, Shuffler, Tally, Voting
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.backends.numpy.encoding.summary import Summary
from gpu_rf.forest import Forest
from gpu_rf.rules import GrowthRules


@dataclass(frozen=True)
class CudaBackend:
    device: Device
    shapes: LaunchShapes = field(default_factory=LaunchShapes)

    @property
    def name(self) -> str:
        return f"cuda:{self.device.index}"

    def activate(self) -> AbstractContextManager[object]:
        return self.device.activate()

    def encode(self, X: Matrix, rules: GrowthRules | None = None) -> CudaCodes | HostCodes:
        return loading.encode(self.device, self.shapes, X, rules)

    def summarise(self, X: Matrix) -> Summary:
        return loading.summarise(self.device, self.shapes, X)

    def encode_against(self, summary: Summary, X: Matrix) -> NDArray[Any]:
        return loading.encode_against(self.device, self.shapes, summary, X)

    def load(self, codes: HostCodes, rules: GrowthRules | None = None) -> CudaCodes | HostCodes:
        return loading.load(self.device, self.shapes, codes, rules)

    def grower(
        self,
        codes: CudaCodes | HostCodes,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: NDArray[Any] | None = None,
    ) -> CudaGrower:
        return CudaGrower(self.device, self.shapes, codes, targets, rules, weights)

    @needing_room("the forest")
    def predictor(self, forest: Forest) -> CudaPredictor:
        return CudaPredictor(self.device, self.shapes, forest)

    def find_leaves(self, predictor: Predictor, X: Matrix, out: NDArray[Any]) -> None:
        find_leaves(self.device, self.shapes, predictor, X, out)

    @needing_room("the index of the rows in each leaf")
    def leaf_index(self, rows: LeafRows) -> CudaLeafIndex:
        return CudaLeafIndex(self.device, self.shapes, rows)

    @needing_room("the forest")
    def explainer(self, plan: ShapPlan) -> CudaExplainer:
        return CudaExplainer(self.device, self.shapes, plan)

    def fingerprint(self, codes: CudaCodes | HostCodes) -> int:
        if isinstance(codes, HostCodes):
            return NumpyBackend(1).fingerprint(codes.as_columns())
        return fingerprint(self.device, self.shapes, codes)

    def select_features(
        self, codes: CudaCodes | HostCodes, features: NDArray[Any]
    ) -> CudaCodes | HostCodes:
        if isinstance(codes, HostCodes):
            return codes.select(features)
        return select_features(self.device, self.shapes, codes, features)

    @needing_room("the out-of-bag votes")
    def tally(self, codes: CudaCodes | HostCodes, held_out: HeldOut, voting: Voting) -> Tally:
        # Trees still have to grow beside it.
        is_large = 3 * codes.n_rows * tally_bytes_per_row(held_out) > self.device.free_memory()
        if isinstance(codes, HostCodes) or is_large:
            host = codes if isinstance(codes, HostCodes) else codes.downloaded()
            return StreamedTally(self.device, self.shapes, host, held_out, voting)
        fit = DeviceFit(self.device, self.shapes, codes, held_out, held_out.row_values)
        return CudaTally(fit, voting)

    @needing_room("the training targets")
    def shuffler(
        self,
        codes: CudaCodes | HostCodes,
        held_out: HeldOut,
        groups: Groups,
        loss: Loss,
        row_values: NDArray[Any],
    ) -> Shuffler:
        if isinstance(codes, HostCodes):  # A row takes values from any other, so chunks won't do.
            cpu = NumpyBackend(cpu_count())
            return cpu.shuffler(codes.as_columns(), held_out, groups, loss, row_values)
        fit = DeviceFit(self.device, self.shapes, codes, held_out, row_values)
        return CudaShuffler(fit, groups, loss)

    @needing_room("the residuals")
    def residuals(
        self, codes: CudaCodes | HostCodes, held_out: HeldOut, start: NDArray[Any]
    ) -> Residuals:
        if isinstance(codes, HostCodes) or 3 * start.nbytes > self.device.free_memory():
            return NumpyBackend(1).residuals(codes.as_columns(), held_out, start)
        return CudaResiduals(DeviceFit(self.device, self.shapes, codes, held_out, start))

    def trees_at_once(self, forest: Forest, held_out: HeldOut) -> int:
        if isinstance(held_out.codes, HostCodes):
            held_out = some_rows(held_out, slice(0, 1))
        return trees_at_once(self.device, forest, held_out)
