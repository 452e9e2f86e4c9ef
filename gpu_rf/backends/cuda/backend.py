"""The CUDA backend's entry points, and the choice of where X is binned and where its codes stay."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from gpu_rf.backends.cuda.analysis.leaf_index import CudaLeafIndex, find_leaves
from gpu_rf.backends.cuda.analysis.shapley import CudaExplainer
from gpu_rf.backends.cuda.chunks import Result, first_that_fits, needing_room
from gpu_rf.backends.cuda.codes import ResidentCodes, StreamedCodes
from gpu_rf.backends.cuda.device import Device
from gpu_rf.backends.cuda.encoding import binning
from gpu_rf.backends.cuda.encoding.binning import DeviceCodes
from gpu_rf.backends.cuda.encoding.summary import Summariser, download_summary, upload_summary
from gpu_rf.backends.cuda.growing.memory import MemoryNeed
from gpu_rf.backends.cuda.predicting.prediction import CudaPredictor
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.interface import Matrix, Predictor
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.host_codes import HostCodes, check_matches, empty_codes
from gpu_rf.core.host_memory import require_host_memory
from gpu_rf.core.leaf_index import LeafRows
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.shapley import ShapPlan
from gpu_rf.core.summary import Summary
from gpu_rf.core.values import CODE_LIMITS
from gpu_rf.forest import Forest
from gpu_rf.row_sources import RowSource, SparseRows

CudaCodes = ResidentCodes | StreamedCodes


@dataclass(frozen=True)
class CudaBackend:
    """One GPU as a `Backend`."""

    device: Device
    shapes: LaunchShapes = field(default_factory=LaunchShapes)

    @property
    def name(self) -> str:
        return f"cuda:{self.device.index}"

    def activate(self) -> AbstractContextManager[object]:
        return self.device.activate()

    def encode(self, X: Matrix, rules: GrowthRules | None = None) -> CudaCodes:
        def straight_to_the_gpu() -> CudaCodes:
            return self._resident(binning.encode(self.device, self.shapes, X))

        def through_the_host() -> CudaCodes:
            return self.load(self.encode_to_host(X), rules)

        is_dense = not isinstance(X, SparseRows)
        if rules is None:
            return straight_to_the_gpu() if is_dense else through_the_host()
        need, free = MemoryNeed.at_most(self.shapes, rules, X), self.device.free_memory()
        need.require(free, is_binned=False)
        if is_dense and not need.should_stream(free) and self._has_room_to_sort(X):
            return first_that_fits(straight_to_the_gpu, through_the_host)
        return through_the_host()

    def load(self, codes: HostCodes, rules: GrowthRules | None = None) -> CudaCodes:
        def resident() -> CudaCodes:
            return self._resident(DeviceCodes.uploaded(self.device, self.shapes, codes))

        def streamed() -> CudaCodes:
            return StreamedCodes(codes, cpu_count(), self.device, self.shapes)

        if rules is None:
            return resident()
        need = MemoryNeed.of_codes(self.shapes, rules, codes, codes.rows)
        need.require(free := self.device.free_memory())
        return streamed() if need.should_stream(free) else first_that_fits(resident, streamed)

    def encode_to_host(self, X: Matrix) -> HostCodes:
        if isinstance(X, SparseRows):
            return NumpyBackend(cpu_count()).encode_to_host(X)
        require_host_memory(X.shape)
        summary = self.summarise(X)
        return HostCodes(self.encode_against(summary, X).T, summary)

    def summarise(self, X: Matrix) -> Summary:
        device = self.device

        def on_the_gpu() -> Summary:
            source, room = binning.as_source(device, X), device.free_memory() // 2
            summary = binning.summarise_matrix(device, self.shapes, source, CODE_LIMITS, room)
            return download_summary(device, summary)

        return self._bin(X, on_the_gpu, NumpyBackend.summarise)

    def encode_against(self, summary: Summary, X: Matrix) -> NDArray[Any]:
        device = self.device

        def on_the_gpu() -> NDArray[Any]:
            rows, source = empty_codes(summary, X.shape[0], True), binning.as_source(device, X)
            binning.encode_into(device, self.shapes, upload_summary(device, summary), source, rows)
            return rows

        check_matches(summary, X)
        # The representatives and their edges leave half the memory for chunks of rows.
        beside = 4 * summary.representatives.nbytes
        return self._bin(X, on_the_gpu, lambda cpu, rows: cpu.encode_against(summary, rows), beside)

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

    def _resident(self, codes: DeviceCodes) -> ResidentCodes:
        return ResidentCodes(self.device, self.shapes, codes)

    def _bin(
        self,
        X: Matrix,
        on_the_gpu: Callable[[], Result],
        on_a_cpu: Callable[[NumpyBackend, Matrix], Result],
        beside: int = 0,
    ) -> Result:
        """Do a step of binning on the GPU if it has room. NumPy gives the same result."""

        def on_the_cpu() -> Result:
            rows = X if isinstance(X, np.ndarray | RowSource) else self.device.fetch(X)
            return on_a_cpu(NumpyBackend(cpu_count()), rows)

        has_room = self._has_room_to_sort(X, beside)
        return first_that_fits(on_the_gpu, on_the_cpu) if has_room else on_the_cpu()

    def _has_room_to_sort(self, X: Matrix, beside: int = 0) -> bool:
        """Whether the GPU can merge two summaries of a feature. With less, chunks would be tiny."""
        n_values = min(X.shape[0], 2 * CODE_LIMITS.max_codes)
        per_value = Summariser(self.device, self.shapes, X.dtype, CODE_LIMITS).bytes_per_value
        return 0 < 4 * n_values * per_value <= self.device.free_memory() - beside
