"""A `Sampler` on the device. The host side of kernels/primitives/sampler.cuh."""

from functools import partial
from typing import Any

import numpy as np

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.shapes import LaunchShapes, per_thread
from gpu_rf.core.sampler import Sampler
from gpu_rf.kernels import kernels_of, new_struct


class DeviceSampler:
    """Holds a sampler's tables on the device. Keep it until kernels given `struct` are queued."""

    def __init__(self, device: Device, shapes: LaunchShapes, sampler: Sampler) -> None:
        self._device, self._sampler = device, sampler
        self._per_thread = partial(per_thread, device, shapes)
        self.groups = None if sampler.groups is None else device.upload(sampler.groups)
        fields = {"n_units": sampler.n_units, "n_draws": sampler.n_draws or 0}
        tables: dict[str, Any] = {}
        if strata := sampler.strata:
            fields |= {"n_strata": len(strata.records), "with_replacement": strata.with_replacement}
            tables = {"units": strata.units, "bounds": strata.bounds, "rests": strata.rests}
            tables["strata"] = strata.records.view(np.uint64)
        self._tables = {name: device.upload(t) for name, t in tables.items() if t is not None}
        fields |= {name: device.address(table) for name, table in self._tables.items()}
        self.struct = new_struct("primitives/sampler.cuh", "Sampler", seed=sampler.seed, **fields)

    def mark_bags(self, trees: range, in_bag: DeviceArray) -> None:
        """In each row's zeroed word, set a bit for each of up to 64 trees that drew the row."""
        kernels, sampler = kernels_of("growing/sampling.cu"), self._sampler
        marks = in_bag if self.groups is None else self._device.zeros(sampler.n_units, np.uint64)
        marking = self.struct, trees.start, len(trees), marks
        self._per_thread(kernels["mark_bags"], sampler.n_draws or 0, *marking)
        if self.groups is not None:
            spreading = marks, self.groups, sampler.n_rows, in_bag
            self._per_thread(kernels["spread_marks"], sampler.n_rows, *spreading)
