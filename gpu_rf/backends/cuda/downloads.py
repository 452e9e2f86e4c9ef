"""Keeps a batch's trees on the device after their download, so that scoring need not upload."""

import weakref
from typing import Any

from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray


class KeptDownloads:
    """Vectors that are on the host and still on the device. Neither copy may change."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # Weak, so that pruning or joining the trees frees their first host copy.
        self._pairs: list[tuple[weakref.ref[NDArray[Any]], DeviceArray]] = []

    def download(self, vector: DeviceArray) -> NDArray[Any]:
        host = self._device.download(vector)
        self._pairs.append((weakref.ref(host), vector))
        return host

    def upload(self, vector: NDArray[Any]) -> DeviceArray:
        """The device's own copy if `vector` is a slice of one that is kept, or else a new one."""
        owner = vector if vector.base is None else vector.base
        for reference, kept in self._pairs:
            if reference() is owner and vector.dtype == kept.dtype and vector.flags.c_contiguous:
                start = (vector.ctypes.data - owner.ctypes.data) // vector.itemsize
                return kept[start : start + len(vector)]
        return self._device.upload(vector)

    def clear(self) -> None:
        self._pairs = []
