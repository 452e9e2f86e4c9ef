"""Turn a matrix into codes: summarise its columns, then encode them against the summary."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda import transfer
from gpu_rf.backends.cuda.chunks import first_that_fits
from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.downloads import KeptDownloads
from gpu_rf.backends.cuda.encoding.matrix import unsigned_type
from gpu_rf.backends.cuda.encoding.summary import (
    DeviceMatrix,
    DeviceSummary,
    Summariser,
    download_summary,
    upload_summary,
)
from gpu_rf.backends.cuda.shapes import LaunchShapes, per_thread
from gpu_rf.backends.interface import Matrix
from gpu_rf.core.arrays import divide_up, even_slices
from gpu_rf.core.host_codes import HostCodes, empty_codes
from gpu_rf.core.values import CODE_LIMITS, CodeLimits, code_dtype, infinity_error
from gpu_rf.kernels import Kernel, constant, kernels_of
from gpu_rf.row_sources import RowSource, binning_rows, numbered_chunks

PIECE_BYTES = constant("growing/varying.cuh", "PIECE_BYTES")
DOWNLOADED_BYTES = 64 * 2**20


class DeviceCodes:
    """A binned matrix. A missing value's code is its feature's `n_codes`.

    `matrix` is (rows, stride), uint8 or uint16, with zeros past the last feature.
    """

    def __init__(
        self, device: Device, shapes: LaunchShapes, summary: DeviceSummary, rows: int | DeviceArray
    ) -> None:
        """Wrap `rows` if it is a matrix of codes, or else allocate that many rows."""
        self._device, self._shapes = device, shapes
        stats = summary.stats
        if isinstance(rows, int):
            dtype = code_dtype(stats["n_codes"], stats["has_missing"])
            stride = padded_row_bytes(len(stats) * dtype.itemsize) // dtype.itemsize
            rows = device.empty((rows, stride), dtype)
        self.summary, self.matrix = summary, rows
        self.n_rows, self.n_features = int(rows.shape[0]), len(stats)
        self.value_dtype: np.dtype[Any] = np.dtype(f"f{summary.representatives.dtype.itemsize}")
        self.has_missing = bool(stats["has_missing"].any())
        self.n_codes = device.upload(stats["n_codes"].copy())
        self._is_sampled = device.upload(stats["is_sampled"].copy())
        self.downloads = KeptDownloads(device)  # The last batch of trees that grew on these codes.

    @property
    def code_type(self) -> str:
        return unsigned_type(self.matrix.dtype)

    @staticmethod
    def uploaded(device: Device, shapes: LaunchShapes, codes: HostCodes) -> "DeviceCodes":
        summary = upload_summary(device, codes.summary)
        return DeviceCodes(device, shapes, summary, upload_rows(device, codes.rows))

    def of_rows(self, rows: slice) -> "DeviceCodes":
        some = copy.copy(self)
        some.matrix = self.matrix[rows]
        some.n_rows = some.matrix.shape[0]
        return some

    def downloaded(self) -> HostCodes:
        summary = download_summary(self._device, self.summary)
        rows = empty_codes(summary, self.n_rows, by_row=True)
        for part in even_slices(self.n_rows, max(1, DOWNLOADED_BYTES // rows[0].nbytes)):
            rows[part] = self._device.download(self.matrix[part])[:, : self.n_features]
        return HostCodes(rows.T, summary)

    def code_values(self, codes: slice = slice(None)) -> DeviceArray:
        """The float64 representatives of all features, end to end, or a slice of them."""
        keys = self.summary.representatives[codes]
        values = self._device.empty(keys.size, np.float64)
        kernel = _kernels(self.summary)["widen_representatives"]
        per_thread(self._device, self._shapes, kernel, keys.size, keys, keys.size, values)
        return values

    def code_value_starts(self) -> DeviceArray:
        return self.summary.starts

    def representatives(self, feature: int) -> NDArray[np.float64]:
        n_codes = self.summary.stats["n_codes"]
        start = int(n_codes[:feature].sum(dtype=np.int64))
        return self._device.download(self.code_values(slice(start, start + int(n_codes[feature]))))

    def thresholds(
        self,
        feature: DeviceArray,
        left_code: DeviceArray,
        right_code: DeviceArray,
        share: DeviceArray = None,
    ) -> DeviceArray:
        """The raw threshold of each split, `share` of the way across its gap or else halfway."""
        keys, kernel = self.summary.representatives, _kernels(self.summary)["find_thresholds"]
        bits = self._device.empty(feature.size, keys.dtype)
        per_thread(
            self._device, self._shapes, kernel, feature.size, keys, self.summary.starts,
            self._is_sampled, feature, left_code, right_code, share, feature.size, bits,
        )  # fmt: skip
        return bits.view(self.value_dtype)


def encode(
    device: Device, shapes: LaunchShapes, X: Matrix, *, _limits: CodeLimits = CODE_LIMITS
) -> DeviceCodes:
    """Bin X, which is on the host or on the device. An infinite value raises `ValueError`."""

    def bin_matrix(source: Matrix | DeviceMatrix, room: int) -> DeviceCodes:
        summary = summarise_matrix(device, shapes, source, _limits, room)
        return encode_against(device, shapes, summary, source)

    n_values, free = X.shape[0] * X.shape[1], device.free_memory()
    if n_values > free:
        raise MemoryError(
            f"The binned X needs at least {n_values:,} bytes on the GPU, and {free:,} are free."
        )
    source = as_source(device, X)

    def at_full_speed() -> DeviceCodes:
        if isinstance(source, np.ndarray) and source.nbytes + 2 * n_values <= free * 3 // 4:
            return bin_matrix(_upload(device, source), (free - source.nbytes) // 2)
        return bin_matrix(source, free // 2)

    def in_small_chunks() -> DeviceCodes:
        # The summary was large, or memory is fragmented or shared with another process.
        return bin_matrix(source, device.free_memory() // 8)

    return first_that_fits(at_full_speed, in_small_chunks)


def as_source(device: Device, X: Matrix) -> Matrix | DeviceMatrix:
    return X if isinstance(X, np.ndarray | RowSource) else DeviceMatrix(device.adopt(X))


def summarise_matrix(
    device: Device, shapes: LaunchShapes, X: Matrix | DeviceMatrix, limits: CodeLimits, room: int
) -> DeviceSummary:
    """Summarise a matrix on the host or the device, in about `room` bytes of working memory."""
    n_rows, n_features = X.shape
    dtype = X.array.dtype if isinstance(X, DeviceMatrix) else X.dtype
    summariser = Summariser(device, shapes, dtype, limits)
    max_values = min(shapes.sorted_values, room // 2 // summariser.bytes_per_value)
    chunk_rows = max(1, min(_chunk_rows(shapes, X, room // 2), max_values))
    # A merge sorts two summaries.
    length = min(n_rows, max(chunk_rows, 2 * limits.max_codes))
    groups = even_slices(n_features, max(1, max_values // length))

    parts: dict[int, DeviceSummary] = {}
    for _, chunk in _chunks(device, X, chunk_rows):
        for index, group in enumerate(groups):
            part = summariser.summarise(chunk.part(columns=group))
            parts[index] = summariser.merge(parts[index], part) if index in parts else part
        del chunk
    summary = summariser.side_by_side(list(parts.values()))
    # An infinity is an extreme, so every merge has kept it.
    if summary.stats["has_infinity"].any():
        raise infinity_error(int(summary.stats["has_infinity"].argmax()))
    return summary


def encode_against(
    device: Device, shapes: LaunchShapes, summary: DeviceSummary, X: Matrix | DeviceMatrix
) -> DeviceCodes:
    """Encode a matrix on the host or the device, into codes that stay on the device."""
    codes = DeviceCodes(device, shapes, summary, int(X.shape[0]))
    find_codes = _code_finder(device, shapes, summary)
    for rows, chunk in _chunks(device, X, _chunk_rows(shapes, X, device.free_memory() // 2)):
        find_codes(chunk, codes.matrix[rows])
        del chunk
    return codes


def encode_into(
    device: Device,
    shapes: LaunchShapes,
    summary: DeviceSummary,
    X: Matrix | DeviceMatrix,
    out: NDArray[Any],
) -> None:
    """Encode into a (rows, features) host array. The device holds a chunk of the codes."""
    find_codes, room = _code_finder(device, shapes, summary), device.free_memory() // 2
    chunk_rows = min(_chunk_rows(shapes, X, room // 2), max(1, room // out[0].nbytes))
    for rows, chunk in _chunks(device, X, chunk_rows):
        codes = device.empty(chunk.shape, out.dtype)
        find_codes(chunk, codes)
        out[rows] = device.download(codes)
        del chunk, codes


def upload_rows(
    device: Device, codes: NDArray[Any], rows: NDArray[np.integer[Any]] | None = None
) -> DeviceArray:
    """Host codes, or these rows of them, as a padded matrix."""
    padded: Any = _PaddedRows(codes, rows)
    if padded.shape[0] * padded.shape[1] * codes.itemsize <= transfer.PIECE_BYTES:
        return device.upload(np.asarray(padded))
    return transfer.upload(device, padded)


class _PaddedRows:
    """A lazy array of padded rows, so that the upload's threads share the gathering and padding."""

    def __init__(self, codes: NDArray[Any], rows: NDArray[np.integer[Any]] | None) -> None:
        self._codes, self._rows, self.dtype = codes, rows, codes.dtype
        stride = padded_row_bytes(codes.shape[1] * codes.itemsize) // codes.itemsize
        self.shape = len(codes if rows is None else rows), stride

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, part: slice) -> "_PaddedRows":
        if self._rows is None:
            return _PaddedRows(self._codes[part], None)
        return _PaddedRows(self._codes, self._rows[part])

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        codes = self._codes if self._rows is None else self._codes.take(self._rows, axis=0)
        n_padding = self.shape[1] - codes.shape[1]
        return np.pad(codes, ((0, 0), (0, n_padding))) if n_padding else codes


def _code_finder(
    device: Device, shapes: LaunchShapes, summary: DeviceSummary
) -> Callable[[DeviceMatrix, DeviceArray], None]:
    keys, kernels = summary.representatives, _kernels(summary)
    edges = device.empty(keys.size, keys.dtype)
    per_thread(device, shapes, kernels["find_edges"], keys.size, keys, keys.size, edges)

    def find_codes(chunk: DeviceMatrix, codes: DeviceArray) -> None:
        device.launch(
            *(kernels["find_codes"], chunk.n_tiles, shapes.tile_threads, *chunk.arguments),
            *(edges, summary.starts, codes, codes.shape[1], codes.dtype.itemsize),
        )

    return find_codes


def _kernels(summary: DeviceSummary) -> Mapping[str, Kernel]:
    return kernels_of("encoding/binning.cu", Key=unsigned_type(summary.representatives.dtype))


def padded_row_bytes(n_bytes: int) -> int:
    """The least row length that kernels can read in whole pieces. It wastes no 32-byte sector."""
    return divide_up(n_bytes, PIECE_BYTES) * PIECE_BYTES


def _upload(device: Device, X: Matrix) -> DeviceMatrix:
    """Upload X in its own memory order, since the kernels transpose much faster than the host."""
    by_column = abs(X.strides[0]) < abs(X.strides[1])
    return DeviceMatrix(device.upload(X.T if by_column else X), by_column)


def _chunk_rows(shapes: LaunchShapes, X: Matrix | DeviceMatrix, room: int) -> int:
    if isinstance(X, DeviceMatrix):
        return shapes.binning_rows
    most = min(shapes.binning_rows, room // int(X.shape[1] * X.dtype.itemsize))
    return max(1, most if isinstance(X, np.ndarray) else min(most, binning_rows(X)))


def _chunks(
    device: Device, X: Matrix | DeviceMatrix, chunk_rows: int
) -> Iterator[tuple[slice, DeviceMatrix]]:
    """Chunks of rows on the device. Drop each before taking the next, so that one is held."""
    if isinstance(X, DeviceMatrix | np.ndarray):
        for rows in even_slices(X.shape[0], chunk_rows):
            yield rows, X.part(rows) if isinstance(X, DeviceMatrix) else _upload(device, X[rows])
        return
    for rows, chunk in numbered_chunks(X, chunk_rows):
        yield rows, _upload(device, chunk)
        del chunk
