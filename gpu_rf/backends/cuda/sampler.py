"""A `Sampler` on the device. The host side of kernels/primitives/sampler.cuh."""

import numpy as np

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.shapes import LaunchShapes, per_thread
from gpu_rf.core.sampler import Sampler
from gpu_rf.kernels import kernels_of, struct_dtype


class DeviceSampler:
    """Holds a sampler's table on the device. Keep it until kernels given `struct` are queued."""

    def __init__(self, device: Device, shapes: LaunchShapes, sampler: Sampler) -> None:
        self._device, self._shapes, self._n_draws = device, shapes, sampler.n_draws or 0
        bounds = sampler.draw_bounds
        self._draw_bounds = None if bounds is None else device.upload(bounds)
        address = 0 if bounds is None else device.address(self._draw_bounds)
        fields = sampler.seed, address, sampler.n_rows, self._n_draws
        self.struct = np.array(fields, struct_dtype("primitives/sampler.cuh", "Sampler"))

    def mark_bags(self, trees: range, in_bag: DeviceArray) -> None:
        """In each row's zeroed word, set a bit for each of up to 64 trees that drew the row."""
        kernel = kernels_of("growing/sampling.cu")["mark_bags"]
        arguments = self.struct, trees.start, len(trees), in_bag
        per_thread(self._device, self._shapes, kernel, self._n_draws, *arguments)
