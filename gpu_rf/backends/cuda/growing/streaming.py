"""Grow from codes that stay on the host: draw the bags there, and upload only their rows.

A batch sees a small matrix of its own, with each tree's rows end to end, in the order of their
targets. The kernels cannot tell, since nothing after the draw depends on a row's number.
"""

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.downloads import KeptDownloads
from gpu_rf.backends.cuda.encoding.binning import DeviceCodes, upload_rows
from gpu_rf.backends.cuda.growing.inputs import Bags, GrowthInputs
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.outputs import sort_keys

Rows = NDArray[np.integer[Any]]


class UploadedRows(DeviceCodes):
    """Some rows of host codes on the device, at first none. The large summary stays on the host."""

    def __init__(self, device: Device, host: HostCodes) -> None:
        self._device, self.host = device, host
        self.n_rows, self.n_features = host.n_rows, host.n_features
        self.has_missing = bool(host.summary.has_missing.any())
        self.n_codes = device.upload(host.summary.n_codes.astype(np.uint32))
        self.matrix = upload_rows(device, host.rows[:0])

    def of_rows(self, rows: Rows | slice) -> "UploadedRows":
        some, codes = copy.copy(self), self.host.rows
        if isinstance(rows, slice):
            some.matrix = upload_rows(self._device, codes[rows])
        else:
            some.matrix = upload_rows(self._device, codes, rows)
        some.n_rows, some.downloads = some.matrix.shape[0], KeptDownloads(self._device)
        return some

    def code_values(self, codes: slice = slice(None)) -> DeviceArray:
        return self._device.upload(self.host.summary.representatives[codes].astype(np.float64))

    def code_value_starts(self) -> DeviceArray:
        return self._device.upload(self.host.summary.starts.astype(np.uint64))

    def representatives(self, feature: int) -> NDArray[Any]:
        return self.host.representatives(feature)

    def thresholds(
        self,
        feature: DeviceArray,
        left_code: DeviceArray,
        right_code: DeviceArray,
        share: DeviceArray = None,
    ) -> DeviceArray:
        download = self._device.download
        splits = download(feature), download(left_code), download(right_code)
        shares = None if share is None else download(share)
        return self._device.upload(self.host.summary.thresholds(*splits, shares))


class StreamedInputs(GrowthInputs):
    """Inputs whose rows stay on the host. Each batch gets a copy with only its own rows."""

    codes: UploadedRows

    def _load_rows(self, targets: NDArray[Any]) -> None:
        self._host_targets = targets
        self._host_keys = sort_keys(targets) if self.rules.n_outputs > 1 else targets

    def draw_bags(self, trees: range) -> tuple[GrowthInputs, Bags]:
        bag_keys = self.sampler.bag_keys(trees)
        with ThreadPoolExecutor(cpu_count()) as pool:
            bag_rows, bag_weights = zip(*pool.map(self._draw_bag, bag_keys), strict=True)
        rows, sizes = np.concatenate(bag_rows), np.array([len(bag) for bag in bag_rows])
        batch = self._of_rows(rows)

        entries = np.empty((len(rows), 2), np.uint32)  # As `Entry` in kernels/growing/batch.cuh.
        entries[:, 0] = np.arange(len(rows), dtype=np.uint32)
        entries[:, 1] = np.concatenate(bag_weights) << self.rules.label_bits
        if batch.targets is None:
            entries[:, 1] |= self._host_targets[rows]
        chunk_rows = self.shapes.chunk_rows
        chunk_ends = np.arange(1, divide_up(len(rows), chunk_rows) + 1) * chunk_rows
        ends = np.minimum(chunk_ends, sizes[:, None]) + (np.cumsum(sizes) - sizes)[:, None]
        upload = self.device.upload
        return batch, Bags(
            entries=upload(entries.view(np.uint64)[:, 0]),
            chunk_starts=upload(np.append(0, ends).astype(np.uint32)),
            root_weights=upload(np.array([bag.sum() for bag in bag_weights], np.uint32)),
        )

    def _of_rows(self, rows: Rows) -> GrowthInputs:
        batch = copy.copy(self)
        batch.codes, batch.kernel_rules = self.codes.of_rows(rows), self.kernel_rules.copy()
        batch.kernel_rules["n_rows"] = len(rows)
        batch._upload_targets(self._host_targets[rows], self._host_keys[rows])
        if self.ranker:
            batch.row_values = self.device.upload(self.ranker.row_values[:, rows])
        return batch

    def _draw_bag(self, bag_key: np.uint64) -> tuple[Rows, NDArray[np.uint32]]:
        """A tree's distinct rows, in the order of their targets, and their weights."""
        rows, weights = self.sampler.distinct_rows(bag_key)
        if self.balancer:
            weights = self.balancer.balance(weights, rows)
        keys = self._host_keys[rows]
        order = np.argsort(keys, kind="stable" if keys.dtype.kind == "u" else None)
        return rows[order], weights[order]
