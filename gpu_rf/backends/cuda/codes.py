"""The CUDA backend's two kinds of `Codes`: resident on the GPU, or streamed from the host."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from joblib import cpu_count
from numpy.typing import NDArray

from gpu_rf.backends.cuda.chunks import needing_room
from gpu_rf.backends.cuda.device import Device
from gpu_rf.backends.cuda.encoding.binning import DeviceCodes
from gpu_rf.backends.cuda.encoding.codes import fingerprint, select_features
from gpu_rf.backends.cuda.growing.grower import CudaGrower, Layout
from gpu_rf.backends.cuda.growing.memory import MemoryNeed
from gpu_rf.backends.cuda.growing.sampling import ResidentInputs
from gpu_rf.backends.cuda.growing.streaming import StreamedInputs, UploadedRows
from gpu_rf.backends.cuda.out_of_bag.held_out import DeviceFit, trees_at_once
from gpu_rf.backends.cuda.out_of_bag.pruned_tally import CudaPrunedTally
from gpu_rf.backends.cuda.out_of_bag.residuals import CudaResiduals
from gpu_rf.backends.cuda.out_of_bag.shuffling import CudaShuffler
from gpu_rf.backends.cuda.out_of_bag.streamed_tally import StreamedTally, tally_bytes_per_row
from gpu_rf.backends.cuda.out_of_bag.tally import CudaTally
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.interface import PrunedTally, Prunings, Residuals, Shuffler, Tally
from gpu_rf.backends.numpy.backend import NumpyCodes
from gpu_rf.core.held_out import Groups, HeldOut, Loss
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import RowGroups, Weights
from gpu_rf.core.votes import Voting
from gpu_rf.forest import Forest


@dataclass(frozen=True)
class ResidentCodes:
    """Codes that are on the GPU, all at once."""

    device: Device
    shapes: LaunchShapes
    codes: DeviceCodes

    def representatives(self, feature: int) -> NDArray[Any]:
        return self.codes.representatives(feature)

    def on_host(self) -> HostCodes:
        return self.codes.downloaded()

    def streamed(self) -> "StreamedCodes":
        return StreamedCodes(self.on_host(), cpu_count(), self.device, self.shapes)

    def fingerprint(self) -> int:
        return fingerprint(self.device, self.shapes, self.codes)

    def select_features(self, features: NDArray[Any]) -> "ResidentCodes":
        kept = select_features(self.device, self.shapes, self.codes, features)
        return ResidentCodes(self.device, self.shapes, kept)

    def grower(
        self,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: Weights = None,
        groups: RowGroups = None,
    ) -> CudaGrower:
        device, shapes, codes = self.device, self.shapes, self.codes
        need = MemoryNeed.of_codes(shapes, rules, codes, codes.matrix)
        available = device.free_memory() + need.for_codes(streamed=False)
        load = partial(ResidentInputs, device, shapes, codes, targets, rules, weights, groups)
        return CudaGrower(device, need, available, [Layout(False, load)])

    @needing_room("the out-of-bag votes")
    def tally(self, held_out: HeldOut, voting: Voting) -> Tally:
        # Trees still have to grow beside it.
        if 3 * held_out.n_rows * tally_bytes_per_row(held_out) > self.device.free_memory():
            return self.streamed().tally(held_out, voting)
        return CudaTally(self._fit(held_out, held_out.row_values), voting)

    @needing_room("the training targets")
    def shuffler(
        self, held_out: HeldOut, groups: Groups, loss: Loss, row_values: NDArray[Any]
    ) -> Shuffler:
        return CudaShuffler(self._fit(held_out, row_values), groups, loss)

    @needing_room("the out-of-bag votes")
    def pruned_tally(self, held_out: HeldOut, prunings: Prunings) -> PrunedTally:
        if 3 * 8 * held_out.n_rows * len(prunings) * prunings.n_values > self.device.free_memory():
            return self.streamed().pruned_tally(held_out, prunings)
        return CudaPrunedTally(self._fit(held_out, held_out.row_values), prunings)

    @needing_room("the residuals")
    def residuals(self, held_out: HeldOut, start: NDArray[Any]) -> Residuals:
        if 3 * start.nbytes > self.device.free_memory():
            return self.streamed().residuals(held_out, start)
        return CudaResiduals(self._fit(held_out, start))

    def shuffled_predictions(
        self, held_out: HeldOut, forest: Forest, voting: Voting, groups: Groups
    ) -> Iterator[NDArray[Any]]:
        return self.streamed().shuffled_predictions(held_out, forest, voting, groups)

    def trees_at_once(self, forest: Forest) -> int:
        return trees_at_once(self.device, forest, self.codes.n_rows)

    def _fit(self, held_out: HeldOut, row_values: NDArray[Any]) -> DeviceFit:
        codes = self.codes.of_rows(held_out.rows)
        return DeviceFit(self.device, self.shapes, codes, held_out, row_values)


@dataclass(frozen=True)
class StreamedCodes(NumpyCodes):
    """Codes that stay on the host, stored by row. The GPU gets some rows at a time.

    It grows and scores trees. The CPU does the rest: a shuffle needs all rows at once.
    """

    device: Device
    shapes: LaunchShapes

    def grower(
        self,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: Weights = None,
        groups: RowGroups = None,
    ) -> CudaGrower:
        """Make a grower that uploads each batch's rows, or all rows if a small tree then fits.

        The largest possible tree has no room beside all the codes, but most trees are far smaller.
        """
        device, shapes, codes = self.device, self.shapes, self.codes

        def stream() -> StreamedInputs:
            rows = UploadedRows(device, codes)
            return StreamedInputs(device, shapes, rows, targets, rules, weights, groups)

        def copy_all() -> ResidentInputs:
            copied = DeviceCodes.uploaded(device, shapes, codes)
            return ResidentInputs(device, shapes, copied, targets, rules, weights, groups)

        need, free = MemoryNeed.of_codes(shapes, rules, codes, codes.rows), device.free_memory()
        is_worth_trying = need.should_stream(free) and need.may_keep_codes(free)
        layouts = [Layout(False, copy_all)] if is_worth_trying else []
        return CudaGrower(device, need, free, [*layouts, Layout(True, stream)])

    @needing_room("the out-of-bag votes")
    def tally(self, held_out: HeldOut, voting: Voting) -> Tally:
        return StreamedTally(self.device, self.shapes, self.codes, held_out, voting)

    def trees_at_once(self, forest: Forest) -> int:
        return trees_at_once(self.device, forest, n_rows=1)
