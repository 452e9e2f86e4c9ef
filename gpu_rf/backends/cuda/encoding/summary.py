"""Each feature's representatives, on the device. The host side of kernels/encoding/summary.cu."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.matrix import key_dtype, matrix_arguments, unsigned_type
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes, per_thread
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.summary import Summary, ordered_keys
from gpu_rf.core.values import CodeLimits
from gpu_rf.kernels import constant, kernels_of, struct_dtype

TILE_ROWS = constant("encoding/tile.cuh", "TILE_ROWS")
TILE_COLUMNS = constant("encoding/tile.cuh", "TILE_COLUMNS")
ITEMS_PER_THREAD = constant("encoding/summary.cu", "ITEMS_PER_THREAD")
_FEATURE_STATS = struct_dtype("encoding/summary.cu", "FeatureStats")


@dataclass(frozen=True)
class DeviceMatrix:
    """Some rows of a matrix, on the device. A column-major one is held as its transpose."""

    array: DeviceArray
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self.array.shape
        return (width, height) if self.is_transposed else (height, width)

    @property
    def n_tiles(self) -> int:
        return divide_up(self.shape[0], TILE_ROWS) * divide_up(self.shape[1], TILE_COLUMNS)

    @property
    def arguments(self) -> tuple[DeviceArray, NDArray[Any]]:
        return matrix_arguments(self.array, self.is_transposed)

    def part(self, rows: slice = slice(None), columns: slice = slice(None)) -> "DeviceMatrix":
        index = (columns, rows) if self.is_transposed else (rows, columns)
        return DeviceMatrix(self.array[index], self.is_transposed)


@dataclass(frozen=True)
class DeviceSummary:
    """A `Summary` whose representatives are on the device."""

    representatives: DeviceArray  # keys, ascending within a feature, one feature after another
    starts: DeviceArray  # where each feature's begin, and where the last one's end
    stats: NDArray[Any]  # on the host, per feature: the kernels' `FeatureStats`


def download_summary(device: Device, summary: DeviceSummary) -> Summary:
    keys, stats = device.download(summary.representatives), summary.stats
    sign = 1 << (8 * keys.itemsize - 1)
    return Summary(
        np.where(keys & sign, keys ^ sign, ~keys).view(f"f{keys.itemsize}"),
        stats["n_codes"].astype(np.int32),
        stats["has_missing"].astype(np.bool_),
        stats["is_sampled"].astype(np.bool_),
    )


def upload_summary(device: Device, summary: Summary) -> DeviceSummary:
    stats = np.zeros(len(summary.n_codes), _FEATURE_STATS)
    for name in ("n_codes", "has_missing", "is_sampled"):
        stats[name] = getattr(summary, name)
    keys, starts = ordered_keys(summary.representatives), summary.starts.astype(np.uint64)
    return DeviceSummary(device.upload(keys), device.upload(starts), stats)


def empty_summary(device: Device, stats: NDArray[Any], dtype: DTypeLike) -> DeviceSummary:
    """Allocate a summary for features with these `stats`, whose keys have this dtype."""
    starts = np.cumsum(np.insert(stats["n_codes"], 0, 0), dtype=np.uint64)
    return DeviceSummary(device.empty(int(starts[-1]), dtype), device.upload(starts), stats)


class Summariser:
    """Makes and joins the summaries of a matrix of one dtype."""

    def __init__(
        self, device: Device, shapes: LaunchShapes, dtype: DTypeLike, limits: CodeLimits
    ) -> None:
        self._device, self._shapes, self._limits = device, shapes, limits
        self._key_dtype = key_dtype(dtype)
        self._kernels = kernels_of("encoding/summary.cu", Key=unsigned_type(self._key_dtype))

    @property
    def bytes_per_value(self) -> int:
        """The working memory for each value summarised at once, with the sort's own."""
        return 16 if self._key_dtype == np.uint32 else 40

    def summarise(self, chunk: DeviceMatrix) -> DeviceSummary:
        table = self._device.empty(chunk.shape[::-1], np.uint64)
        threads = self._shapes.tile_threads
        self._launch("gather_keys", chunk.n_tiles, threads, *chunk.arguments, table)
        return self._select(self._sort_each_feature(table))

    def merge(self, first: DeviceSummary, second: DeviceSummary) -> DeviceSummary:
        """The summary of both sets of rows."""
        length = max(1, int((first.stats["n_codes"] + second.stats["n_codes"]).max()))
        table = self._device.empty((len(first.stats), length), np.uint64)
        self._launch(
            *("gather_summaries", len(first.stats), self._column_threads(length)),
            *(first.representatives, first.starts, second.representatives, second.starts),
            *(table, length),
        )
        both = self._select(self._sort_each_feature(table))
        for flag in ("has_missing", "is_sampled"):
            both.stats[flag] |= first.stats[flag] | second.stats[flag]
        return both

    def side_by_side(self, parts: Sequence[DeviceSummary]) -> DeviceSummary:
        """One summary of the features of all the parts."""
        if len(parts) == 1:
            return parts[0]
        stats = np.concatenate([part.stats for part in parts])
        whole, start = empty_summary(self._device, stats, self._key_dtype), 0
        for part in parts:
            if size := part.representatives.size:
                self._device.copy(whole.representatives[start : start + size], part.representatives)
            start += size
        return whole

    def _sort_each_feature(self, table: DeviceArray) -> DeviceArray:
        device, entries = self._device, table.reshape(-1)
        if self._key_dtype == np.uint32 or table.shape[0] == 1:
            device.sort(entries)
            return table
        order = device.argsort(entries)
        ranks = device.empty(table.size, np.uint64)
        launch, kernels = partial(per_thread, device, self._shapes), self._kernels
        launch(kernels["tag_ranks"], table.size, order, table.size, table.shape[1], ranks)
        device.sort(ranks)
        launch(kernels["resolve_ranks"], table.size, order, entries, table.size, ranks)
        return ranks.reshape(table.shape)

    def _select(self, table: DeviceArray) -> DeviceSummary:
        n_features, length = table.shape
        threads = self._column_threads(length)
        stats = self._device.empty(n_features, _FEATURE_STATS)
        self._launch(
            *("select_representatives", n_features, threads, table, length),
            *(self._limits.max_codes, self._limits.tail_codes, stats),
        )
        summary = empty_summary(self._device, self._device.download(stats), self._key_dtype)
        self._launch(
            *("pack_representatives", n_features, threads, table, length),
            *(summary.starts, summary.representatives),
        )
        return summary

    def _column_threads(self, length: int) -> int:
        n_warps = divide_up(length, WARP_SIZE * ITEMS_PER_THREAD)
        return min(self._shapes.column_threads, n_warps * WARP_SIZE)

    def _launch(self, name: str, n_blocks: int, n_threads: int, *args: Any) -> None:
        self._device.launch(self._kernels[name], n_blocks, n_threads, *args)
