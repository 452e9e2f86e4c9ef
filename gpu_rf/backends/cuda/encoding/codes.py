"""Hash codes, select their columns, and put thresholds in codes. The host side of codes.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.binning import DeviceCodes
from gpu_rf.backends.cuda.encoding.matrix import matrix_arguments
from gpu_rf.backends.cuda.encoding.summary import empty_summary
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes, per_thread
from gpu_rf.forest import Forest
from gpu_rf.kernels import kernels_of


def fingerprint(device: Device, shapes: LaunchShapes, codes: DeviceCodes) -> int:
    keys, hashes = codes.summary.representatives, device.zeros(2, np.uint32)
    threads = min(codes.n_rows * WARP_SIZE, shapes.resident_threads * device.n_multiprocessors)
    _launch(
        device, shapes, "fingerprint", threads, *_layout(codes), codes.n_rows, codes.n_features,
        keys, keys.dtype.itemsize, keys.size, hashes,
    )  # fmt: skip
    of_codes, of_values = device.download(hashes).tolist()
    return int(of_values << 32 | of_codes)


def select_features(
    device: Device, shapes: LaunchShapes, codes: DeviceCodes, features: NDArray[np.intp]
) -> DeviceCodes:
    whole, chosen = codes.summary, device.upload(features.astype(np.uint32))
    summary = empty_summary(device, whole.stats[features], whole.representatives.dtype)
    keys, kept = summary.representatives, DeviceCodes(device, shapes, summary, codes.n_rows)
    _launch(
        device, shapes, "copy_representatives", len(features) * shapes.block_threads,
        whole.representatives.view(np.uint32), keys.dtype.itemsize // 4, whole.starts, chosen,
        kept.summary.starts, keys.view(np.uint32),
    )  # fmt: skip
    _launch(
        device, shapes, "select_codes", codes.n_rows * WARP_SIZE, *_layout(codes), codes.n_rows,
        chosen, len(features), *_layout(kept),
    )  # fmt: skip
    return kept


def find_code_thresholds(
    device: Device, shapes: LaunchShapes, codes: DeviceCodes, forest: Forest
) -> DeviceArray:
    keys, found = codes.summary.representatives, device.empty(len(forest.feature), np.float32)
    upload = codes.downloads.upload
    is_categorical = device.upload(forest.n_levels() > 0) if forest.categorical else None
    _launch(
        device, shapes, "find_code_thresholds", found.size, keys, keys.dtype.itemsize,
        codes.summary.starts, upload(forest.feature),
        *matrix_arguments(upload(forest.threshold).reshape(found.size, 1)), is_categorical, found,
    )  # fmt: skip
    return found


def _layout(codes: DeviceCodes) -> tuple[DeviceArray, int, int]:
    return codes.matrix, codes.matrix.dtype.itemsize, codes.matrix.shape[1]


def _launch(device: Device, shapes: LaunchShapes, name: str, n_threads: int, *args: Any) -> None:
    per_thread(device, shapes, kernels_of("encoding/codes.cu")[name], n_threads, *args)
