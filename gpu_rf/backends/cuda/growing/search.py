"""Find each open node's best split, with a kernel chosen by its size.

The host side of kernels/growing/search_tiny.cu, search_staged.cu and search_large.cu.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.levels import Level, Size
from gpu_rf.backends.cuda.growing.training import Training, divide_up
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes
from gpu_rf.core.rules import GrowthRules
from gpu_rf.kernels import Kernel, constant, kernels_of, struct_dtype

# What a block may have on every card without asking, less room for its static arrays.
SHARED_BYTES = 47 * 1024
TINY_WORKSPACE_BYTES = constant("growing/search_tiny.cu", "WORKSPACE_BYTES")
PLANE_SIZE = constant("growing/histogram.cuh", "PLANE_SIZE")
PLANE_BYTES = 4 * PLANE_SIZE


class SplitSearch:
    """The launches of one batch's searches, shaped once."""

    def __init__(self, training: Training) -> None:
        self._training = training
        rules, shapes = training.rules, training.shapes
        planes_per_class = 3 if rules.is_regression else 1
        row_planes = int(rules.min_samples_leaf > 1)

        self._staged_shapes = {
            size: self._shape_staged(min(n_rows, rules.measured_rows), planes_per_class)
            for size, n_rows in (
                (Size.SMALL, shapes.small_rows),
                (Size.MEDIUM, shapes.medium_rows),
                (Size.MEASURED, rules.measured_rows),
            )
        }

        self._n_planes, self._n_passes, self._pass_slots = _plan_passes(rules, shapes)
        lens_bytes = (planes_per_class + row_planes) * PLANE_BYTES
        self._slab_tiles, self._tile_slots = _even_parts(
            self._pass_slots, min(shapes.slab_features, SHARED_BYTES // lens_bytes)
        )
        self._slab_shared_bytes = self._tile_slots * lens_bytes
        self._slab_threads = shapes.slab_threads * (2 if self._slab_shared_bytes > 24 * 1024 else 1)

    def find_splits(self, level: Level, scaled_targets: DeviceArray) -> None:
        """Leave each open node's best candidate in its `Search`."""
        if level.n_queued[Size.LARGE]:
            for slot_pass in range(self._n_passes):
                self._search_large(level, scaled_targets, slot_pass)
        for size in reversed(self._staged_shapes):
            if level.n_queued[size]:
                self._search_staged(level, scaled_targets, size)
        if level.n_queued[Size.TINY]:
            self._search_tiny(level, scaled_targets)

    def _kernels(self, file: str) -> Mapping[str, Kernel]:
        training = self._training
        return kernels_of(
            file,
            Code=training.code_type,
            CRITERION=training.rules.criterion.name,
            GENERAL=training.is_general,
        )

    def _on_chip_args(self, level: Level, scaled_targets: DeviceArray, size: Size) -> list[Any]:
        training = self._training
        return [
            *(training.kernel_rules, training.codes.matrix, training.codes.n_codes),
            *(training.log_table, level.entries, scaled_targets),
            *(level.nodes, level.searches, level.queues[size]),
        ]

    def _search_tiny(self, level: Level, scaled_targets: DeviceArray) -> None:
        n_nodes, n_warps = level.n_queued[Size.TINY], self._training.shapes.tiny_warps
        self._training.device.launch(
            self._kernels("growing/search_tiny.cu")["search_tiny"],
            *(divide_up(n_nodes, n_warps), n_warps * WARP_SIZE),
            *(*self._on_chip_args(level, scaled_targets, Size.TINY), n_nodes),
            shared_bytes=n_warps * TINY_WORKSPACE_BYTES,
        )

    def _shape_staged(self, n_rows: int, planes_per_class: int) -> tuple[int, int, int, int]:
        """A node's tiles, a tile's warps, a staged column's length and a block's shared bytes."""
        training = self._training
        code_bytes = training.codes.matrix.dtype.itemsize
        # Sixteen bytes past a multiple of 128, so that neighbouring columns use other banks.
        column_bytes = divide_up(n_rows * code_bytes, 128) * 128 + 16
        warp_bytes = planes_per_class * PLANE_BYTES + column_bytes
        most_warps = min(training.shapes.staged_features, SHARED_BYTES // warp_bytes)
        n_tiles, n_warps = _even_parts(training.rules.max_features, most_warps)
        return n_tiles, n_warps, column_bytes // code_bytes, n_warps * warp_bytes

    def _search_staged(self, level: Level, scaled_targets: DeviceArray, size: Size) -> None:
        n_tiles, n_warps, column_size, shared_bytes = self._staged_shapes[size]
        self._training.device.launch(
            self._kernels("growing/search_staged.cu")["search_staged"],
            *(level.n_queued[size] * n_tiles, n_warps * WARP_SIZE),
            *(*self._on_chip_args(level, scaled_targets, size), n_tiles, column_size),
            shared_bytes=shared_bytes,
        )

    def _search_large(self, level: Level, scaled_targets: DeviceArray, slot_pass: int) -> None:
        training, kernels = self._training, self._kernels("growing/search_large.cu")
        device, rules, codes = training.device, training.kernel_rules, training.codes
        queue, n_planes = level.queues[Size.LARGE], self._n_planes
        slots = (slot_pass, self._pass_slots)
        n_lenses = level.n_queued[Size.LARGE] * self._pass_slots
        lenses = device.empty(n_lenses, struct_dtype("growing/search_large.cu", "Lens"))
        histograms = device.zeros(n_lenses * n_planes * PLANE_SIZE, np.uint32)

        def count_slabs() -> None:
            device.launch(
                kernels["count_slabs"],
                *(level.n_slabs * self._slab_tiles, self._slab_threads),
                *(rules, codes.matrix, codes.n_codes, level.entries, scaled_targets),
                *(level.nodes, level.searches, level.slab_nodes),
                *(*slots, self._tile_slots, n_planes, lenses, histograms),
                shared_bytes=self._slab_shared_bytes,
            )

        training.per_thread(
            kernels["aim_lenses"],
            n_lenses,
            *(rules, level.searches, queue, level.ranges, *slots, n_lenses, lenses),
        )
        count_slabs()
        scanned = (level.searches, queue, self._pass_slots, n_lenses, n_planes, lenses, histograms)
        if codes.matrix.dtype.itemsize > 1 or training.rules.random_thresholds:
            # Cheaper than asking the host: in the second count nearly every block leaves at once.
            training.per_warp(kernels["refocus_lenses"], n_lenses, rules, *scanned)
            count_slabs()
        training.per_warp(
            kernels["search_large"],
            n_lenses,
            *(rules, training.log_table, level.entries, level.nodes, *scanned),
        )


def histogram_bytes(rules: GrowthRules, shapes: LaunchShapes) -> int:
    """Of one large node."""
    n_planes, _, pass_slots = _plan_passes(rules, shapes)
    return pass_slots * n_planes * PLANE_BYTES


def _plan_passes(rules: GrowthRules, shapes: LaunchShapes) -> tuple[int, int, int]:
    """The planes of a feature's histogram, a large node's passes, and a pass's features."""
    n_planes = (rules.n_classes or 3 * rules.n_outputs) + (rules.min_samples_leaf > 1)
    most_slots = max(1, shapes.histogram_bytes // (n_planes * PLANE_BYTES))
    return n_planes, *_even_parts(rules.max_features, most_slots)


def _even_parts(total: int, most_per_part: int) -> tuple[int, int]:
    """The fewest parts that hold `total`, and the least size that they need."""
    n_parts = divide_up(total, most_per_part)
    return n_parts, divide_up(total, n_parts)
