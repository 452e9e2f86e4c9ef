"""Keeps a batch's trees on the device after their download, for scoring to use."""

from typing import Any

from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray


class KeptDownloads:
    """Vectors that are on the host and still on the device. Neither copy may change."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pairs: list[tuple[NDArray[Any], DeviceArray]] = []

    def download(self, vector: DeviceArray) -> NDArray[Any]:
        host = self._device.download(vector)
        self._pairs.append((host, vector))
        return host

    def upload(self, vector: NDArray[Any]) -> DeviceArray:
        """The device's own copy if `vector` is a slice of one that is kept, or else a new one."""
        begin, end = byte_bounds(vector)
        for host, kept in self._pairs:
            host_begin, host_end = byte_bounds(host)
            if host_begin <= begin < end <= host_end and end - begin == vector.nbytes:
                return kept[(begin - host_begin) // host.itemsize :][: len(vector)]
        return self._device.upload(vector)

    def clear(self) -> None:
        self._pairs = []
