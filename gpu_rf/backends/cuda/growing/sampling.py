"""Draw bags on the device, from codes that are there. The host side of growing/sampling.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.inputs import Bags, GrowthInputs
from gpu_rf.backends.cuda.sampler import DeviceSampler
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.outputs import sort_keys
from gpu_rf.core.sampler import BagBalancer
from gpu_rf.kernels import kernels_of

FILE = "growing/sampling.cu"


class ResidentInputs(GrowthInputs):
    """Inputs with every row on the device, and each row's place in the order of the targets."""

    def draw_bags(self, trees: range) -> tuple[GrowthInputs, Bags]:
        device, rules, kernels = self.device, self.kernel_rules, kernels_of(FILE)
        n_rows, n_trees = self.codes.n_rows, len(trees)
        n_chunks = n_trees * divide_up(n_rows, self.shapes.chunk_rows)
        self.codes.downloads.clear()

        weights, root_weights = self._weigh_rows(trees, n_chunks)
        if self.balancer:
            root_weights = device.upload(self._balance_bags(self.balancer, weights, n_chunks))

        chunk_starts = device.zeros(n_chunks + 1, np.uint32)
        self.per_warp(kernels["size_bags"], n_chunks, rules, n_trees, weights, chunk_starts)
        device.cumsum(chunk_starts)

        entries = device.empty(int(device.download(chunk_starts[-1:])[0]), np.uint64)
        filling = weights, chunk_starts, self._sorted_entries, entries
        self.per_warp(kernels["fill_bags"], n_chunks, rules, n_trees, *filling)
        return self, Bags(entries, chunk_starts, root_weights)

    def _weigh_rows(self, trees: range, n_chunks: int) -> tuple[DeviceArray, DeviceArray]:
        """Each place's weight in each tree, or in all without bootstrap, and each tree's total."""
        device, kernels, sampler = self.device, kernels_of(FILE), self._device_sampler
        n_trees, n_units = len(trees), self.sampler.n_units
        counts = self._fixed_weights
        if counts is None:
            counts = device.zeros((n_trees, n_units), np.uint32)
            places = self._place_of_row if self._bag_weight else None
            drawing = sampler.struct, trees.start, n_trees, places, counts
            self.per_warp(kernels["count_draws"], n_chunks, self.kernel_rules, *drawing)
        if self._bag_weight:
            return counts, device.upload(np.full(n_trees, self._bag_weight, np.uint32))
        weights = device.empty((n_trees, self.codes.n_rows), np.uint32)
        totals = device.zeros(n_trees, np.uint32)
        self.per_warp(
            kernels["weigh_rows"], n_chunks, self.kernel_rules, n_trees, self._sorted_entries,
            sampler.groups, self._factors, counts, n_units, weights, totals,
        )  # fmt: skip
        return weights, totals

    def _load_rows(self, targets: NDArray[Any]) -> None:
        self._sort_rows(targets)
        self._device_sampler = DeviceSampler(self.device, self.shapes, self.sampler)
        self._bag_weight = self.sampler.bag_weight
        if self.balancer:
            self._group_of_row = self.device.upload(self.balancer.group_of_row)
        if self.ranker:
            self.row_values = self.device.upload(self.ranker.row_values)

    def _sort_rows(self, targets: NDArray[Any]) -> None:
        device, rules, n_rows = self.device, self.rules, self.codes.n_rows
        self._upload_targets(targets, sort_keys(targets) if rules.n_outputs > 1 else targets)
        labels = device.upload(targets) if self.targets is None else None
        order = device.argsort(self.sort_keys if labels is None else labels)
        self._place_of_row = device.empty(n_rows, np.uint32)
        self._sorted_entries = device.empty(n_rows, np.uint64)
        self._fixed_weights = None if rules.bootstrap else device.empty(n_rows, np.uint32)
        factors = self.upload(self.sampler.fixed_weights)
        self._factors = factors if rules.bootstrap else None
        self.per_thread(
            kernels_of(FILE)["place_rows"], n_rows, order, labels, factors, n_rows,
            self._place_of_row, self._sorted_entries, self._fixed_weights,
        )  # fmt: skip

    def _balance_bags(
        self, balancer: BagBalancer, weights: DeviceArray, n_chunks: int
    ) -> NDArray[np.uint32]:
        """Turn (trees, rows) draw counts into weights. Returns each bag's total."""
        device, kernels, n_trees = self.device, kernels_of(FILE), weights.shape[0]
        groups = self._sorted_entries, self._group_of_row, balancer.n_groups
        arguments = n_chunks, self.kernel_rules, n_trees, *groups
        group_draws = device.zeros((n_trees, balancer.n_groups), np.uint32)
        self.per_warp(kernels["count_group_draws"], *arguments, weights, group_draws)
        draws = device.download(group_draws)
        multipliers = balancer.multipliers(draws)
        self.per_warp(kernels["balance_bags"], *arguments, device.upload(multipliers), weights)
        return (draws * multipliers).sum(axis=1, dtype=np.uint32)
