"""The passes over the rows that fit an additive model. The host side of residuals.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.out_of_bag.held_out import DeviceFit
from gpu_rf.core.arrays import Ints
from gpu_rf.core.rank_bins import RankBins
from gpu_rf.kernels import kernels_of

FILE = "out_of_bag/residuals.cu"


class CudaResiduals:
    """`Residuals` on the device. They are the fit's `row_values`, changed in place."""

    def __init__(self, fit: DeviceFit) -> None:
        self._fit, self._device, self._values = fit, fit.device, fit.tables["row_values"]
        self._kernels = kernels_of(FILE, Code=fit.codes.code_type)
        self._n_codes = fit.device.download(fit.codes.n_codes)

    def count_codes(self, feature: int) -> Ints:
        counts = self._zeroed_copies(int(self._n_codes[feature]) + 1)
        arguments = self._column(feature), *counts.shape, counts
        self._fit.per_thread(self._kernels["count_codes"], self._fit.codes.n_rows, *arguments)
        return self._total(counts)

    def sum_bins(self, feature: int, bins: RankBins) -> Ints:
        sums = self._zeroed_copies(len(bins.ranks), self._values.shape[1])
        self._pass("sum_bins", feature, bins, self._values, sums.shape[0], sums)
        return self._total(sums)

    def subtract_heights(self, feature: int, bins: RankBins, heights: Ints) -> None:
        self._pass("subtract_heights", feature, bins, self._device.upload(heights), self._values)

    def values(self) -> Ints:
        return self._device.download(self._values)

    def _pass(self, name: str, feature: int, bins: RankBins, *args: Any) -> None:
        of_code = self._device.upload(bins.of_code)
        column = self._column(feature, of_code, n_bins=len(bins.ranks), fullest_bin=bins.fullest)
        self._fit.per_thread(self._kernels[name], self._values.size, column, *args)

    def _column(self, feature: int, bin_of_code: DeviceArray = None, **bins: int) -> NDArray[Any]:
        matrix, is_scored = self._fit.codes.matrix, self._fit.tables.get("is_scored")
        return self._fit.struct(
            FILE, "Column", {"codes": matrix, "is_scored": is_scored, "bin_of_code": bin_of_code},
            n_rows=matrix.shape[0], row_stride=matrix.shape[1], feature=feature,
            n_targets=self._values.shape[1], **bins,
        )  # fmt: skip

    def _zeroed_copies(self, *shape: int) -> DeviceArray:
        # The host waits for every download, so these take a small part of the usual words.
        return self._fit.zeroed_copies(shape, np.uint64, self._fit.shapes.spread_sums // 8)

    def _total(self, copies: DeviceArray) -> Ints:
        return np.asarray(self._device.download(copies).view(np.int64).sum(axis=0))
