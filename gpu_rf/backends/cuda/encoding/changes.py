"""Copy a matrix as a schema reads it. The host side of kernels/encoding/changes.cu."""

import numpy as np

from gpu_rf.backends.cuda.chunks import needing_room
from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.matrix import matrix_arguments
from gpu_rf.backends.cuda.shapes import LaunchShapes, per_thread
from gpu_rf.core.changes import Changes
from gpu_rf.core.values import value_dtype
from gpu_rf.kernels import kernels_of


@needing_room("a copy of X with its markers and levels applied")
def copy_changed(device: Device, X: DeviceArray, changes: Changes) -> DeviceArray:
    n_markers = max((len(numbers) for numbers, _ in changes.markers), default=0)
    markers = np.full((X.shape[1], n_markers), np.nan)
    for numbers, mask in changes.markers:
        markers[mask, : len(numbers)] = numbers
    place = np.full(X.shape[1], -1, np.int32)
    place[list(changes.replacements)] = range(len(changes.replacements))
    replacements = np.array(list(changes.replacements.values()), np.float32).view(np.uint32)

    changed = device.empty(X.shape, value_dtype(X.dtype))
    per_thread(
        device, LaunchShapes(), kernels_of("encoding/changes.cu")["copy_changed"], X.size,
        *matrix_arguments(X), device.upload(markers), n_markers, device.upload(place),
        device.upload(replacements), changed, changed.dtype.itemsize,
    )  # fmt: skip
    return changed
