"""Out-of-bag votes for codes on the host. Chunks of rows visit the GPU with their votes so far."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.chunks import Result, map_chunks
from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.binning import padded_row_bytes
from gpu_rf.backends.cuda.growing.streaming import UploadedRows
from gpu_rf.backends.cuda.out_of_bag.held_out import DeviceFit
from gpu_rf.backends.cuda.out_of_bag.tally import CudaTally
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.core.held_out import HeldOut
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.votes import Voting
from gpu_rf.forest import Forest

# Of the free memory. Trees take up to half.
CHUNK_SHARE = 1 / 4
MAX_CHUNK_BYTES = 2**30


def tally_bytes_per_row(held_out: HeldOut) -> int:
    """The bytes of a row's bag bits, targets and votes, and of its prediction or copied votes."""
    return 24 + 4 * held_out.n_outputs + 16 * (held_out.n_classes or 4 * held_out.n_outputs)


class StreamedTally:
    def __init__(
        self,
        device: Device,
        shapes: LaunchShapes,
        codes: HostCodes,
        held_out: HeldOut,
        voting: Voting,
    ) -> None:
        self._device, self._shapes, self._held_out, self._voting = device, shapes, held_out, voting
        self._codes = UploadedRows(device, codes)
        self._state = [
            np.zeros((held_out.n_rows, *array.shape[1:]), array.dtype)
            for array in CudaTally(self._fit(slice(0, 1)), voting).state
        ]

    def add(self, part: Forest, first_tree: int) -> NDArray[np.int64]:
        held_out, trees = self._held_out, range(first_tree, first_tree + part.n_trees)
        in_bag = held_out.sampler.mark_bags(trees, np.uint64)[held_out.rows]
        thresholds = self._codes.host.summary.code_thresholds(part)

        def add_to(rows: slice) -> NDArray[np.int64]:
            fit = self._fit(rows)
            fit.thresholds, fit.in_bag = thresholds, in_bag[rows]
            tally = self._resumed(fit, rows)
            terms = tally.add_at_once(part, first_tree)
            for kept, array in zip(self._state, tally.state, strict=True):
                kept[rows] = self._device.download(array)
            return terms

        return np.asarray(np.sum(self._map_rows(add_to), axis=0))

    def predictions(self) -> NDArray[np.float64]:
        held_out = self._held_out
        found = np.empty((held_out.n_rows, held_out.n_classes or held_out.n_outputs))

        def predict(rows: slice) -> None:
            found[rows] = self._resumed(self._fit(rows), rows).predictions()

        self._map_rows(predict)
        return found

    def share_error(self) -> int:
        return sum(self._map_rows(lambda rows: self._resumed(self._fit(rows), rows).share_error()))

    def _map_rows(self, work: Callable[[slice], Result]) -> list[Result]:
        row_bytes = padded_row_bytes(self._codes.host.rows[0].nbytes)
        step = self._room() // (row_bytes + tally_bytes_per_row(self._held_out))
        return map_chunks(self._held_out.n_rows, step, work, "the trees and one row's votes")

    def _room(self) -> int:
        return min(MAX_CHUNK_BYTES, int(CHUNK_SHARE * self._device.free_memory()))

    def _fit(self, rows: slice) -> "_ChunkFit":
        n_sums = min(self._shapes.spread_sums, self._room() // 16)
        shapes, some = replace(self._shapes, spread_sums=n_sums), self._held_out.of_rows(rows)
        return _ChunkFit(
            self._device, shapes, self._codes.of_rows(some.rows), some, some.row_values
        )

    def _resumed(self, fit: DeviceFit, rows: slice) -> CudaTally:
        tally = CudaTally(fit, self._voting)
        for kept, array in zip(self._state, tally.state, strict=True):
            self._device.copy(array, self._device.upload(kept[rows]))
        return tally


class _ChunkFit(DeviceFit):
    """A chunk of rows. Its bags and thresholds come from the host, which has all the codes."""

    thresholds: NDArray[Any]
    in_bag: NDArray[Any]

    def code_thresholds(self, part: Forest) -> DeviceArray:
        return self.device.upload(self.thresholds)

    def mark_bags(self, trees: range) -> DeviceArray:
        return self.device.upload(self.in_bag)
