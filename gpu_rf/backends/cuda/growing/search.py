"""Find each open node's best split, with a kernel chosen by its size.

The host side of kernels/growing/search_tiny.cu, search_staged.cu and search_large.cu.
"""

from functools import partial
from typing import Any

import numpy as np

from gpu_rf.backends.cuda.growing.features import scale_targets
from gpu_rf.backends.cuda.growing.frontier import Frontier, Size
from gpu_rf.backends.cuda.growing.inputs import GrowthInputs
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.rules import GrowthRules
from gpu_rf.kernels import constant, kernels_of, struct_dtype

# What a block may have on every card without asking, less room for its static arrays.
SHARED_BYTES = 47 * 1024
TINY_WORKSPACE_BYTES = constant("growing/search_tiny.cu", "WORKSPACE_BYTES")
PLANE_SIZE = constant("growing/histogram.cuh", "PLANE_SIZE")
PLANE_BYTES = 4 * PLANE_SIZE
REGRESSION_PLANES = constant("growing/histogram.cuh", "REGRESSION_PLANES")
HISTOGRAM_SPEC = struct_dtype("growing/search_large.cu", "HistogramSpec")


class SplitSearch:
    """Launches a batch's searches. Their shapes are worked out once, for all depths."""

    def __init__(self, inputs: GrowthInputs, n_entries: int) -> None:
        self._inputs = inputs
        rules, shapes = inputs.rules, inputs.shapes
        self._scaled_targets = None
        if inputs.targets is not None:
            self._scaled_targets = inputs.device.empty((n_entries, rules.n_outputs), np.uint32)
        variant = {"Code": inputs.code_type, "CRITERION": rules.criterion.name}
        self._kernels = partial(kernels_of, **variant, GENERAL=inputs.is_general)
        planes_per_class = REGRESSION_PLANES if rules.is_regression else 1
        row_planes = int(rules.min_samples_leaf > 1)

        limits = {Size.SMALL: shapes.small_rows, Size.MEDIUM: shapes.medium_rows}
        self._staged_shapes = {
            size: self._shape_staged(min(n_rows, rules.measured_rows), planes_per_class)
            for size, n_rows in (*limits.items(), (Size.MEASURED, rules.measured_rows))
        }

        self._n_planes, self._n_passes, self._pass_slots = _plan_passes(rules, shapes)
        slot_bytes = (planes_per_class + row_planes) * PLANE_BYTES
        self._slab_tiles, self._tile_slots = _even_parts(
            self._pass_slots, min(shapes.slab_features, SHARED_BYTES // slot_bytes)
        )
        self._slab_shared_bytes = self._tile_slots * slot_bytes
        self._slab_threads = shapes.slab_threads * (2 if self._slab_shared_bytes > 24 * 1024 else 1)

    def find_splits(self, frontier: Frontier) -> None:
        """Leave each open node's best candidate in its `Search`."""
        if self._scaled_targets is not None:
            scale_targets(self._inputs, frontier, self._scaled_targets)
        if frontier.n_queued[Size.LARGE]:
            for slot_pass in range(self._n_passes):
                self._search_large(frontier, slot_pass)
        for size in reversed(self._staged_shapes):
            if frontier.n_queued[size]:
                self._search_staged(frontier, size)
        if frontier.n_queued[Size.TINY]:
            self._search_tiny(frontier)

    def _on_chip_args(self, frontier: Frontier, size: Size) -> list[Any]:
        inputs = self._inputs
        return [
            *(inputs.kernel_rules, inputs.codes.matrix, inputs.codes.n_codes),
            *(inputs.log_table, frontier.entries, self._scaled_targets),
            *(frontier.nodes, frontier.searches, frontier.queues[size], frontier.tried),
        ]

    def _search_tiny(self, frontier: Frontier) -> None:
        n_nodes, n_warps = frontier.n_queued[Size.TINY], self._inputs.shapes.tiny_warps
        self._inputs.device.launch(
            self._kernels("growing/search_tiny.cu")["search_tiny"],
            *(divide_up(n_nodes, n_warps), n_warps * WARP_SIZE),
            *(*self._on_chip_args(frontier, Size.TINY), n_nodes),
            shared_bytes=n_warps * TINY_WORKSPACE_BYTES,
        )

    def _shape_staged(self, n_rows: int, planes_per_class: int) -> tuple[int, int, int, int]:
        """The blocks for a node, and each block's warps, column length and shared bytes."""
        inputs = self._inputs
        code_bytes = inputs.codes.matrix.dtype.itemsize
        # Sixteen bytes past a multiple of 128, so that neighbouring columns use other banks.
        column_bytes = divide_up(n_rows * code_bytes, 128) * 128 + 16
        warp_bytes = planes_per_class * PLANE_BYTES + column_bytes
        most_warps = min(inputs.shapes.staged_features, SHARED_BYTES // warp_bytes)
        n_tiles, n_warps = _even_parts(inputs.rules.max_features, most_warps)
        return n_tiles, n_warps, column_bytes // code_bytes, n_warps * warp_bytes

    def _search_staged(self, frontier: Frontier, size: Size) -> None:
        n_tiles, n_warps, column_size, shared_bytes = self._staged_shapes[size]
        self._inputs.device.launch(
            self._kernels("growing/search_staged.cu")["search_staged"],
            *(frontier.n_queued[size] * n_tiles, n_warps * WARP_SIZE),
            *(*self._on_chip_args(frontier, size), n_tiles, column_size),
            shared_bytes=shared_bytes,
        )

    def _search_large(self, frontier: Frontier, slot_pass: int) -> None:
        inputs, kernels = self._inputs, self._kernels("growing/search_large.cu")
        device, rules, codes = inputs.device, inputs.kernel_rules, inputs.codes
        queue, n_planes = frontier.queues[Size.LARGE], self._n_planes
        slots = (slot_pass, self._pass_slots)
        n_histograms = frontier.n_queued[Size.LARGE] * self._pass_slots
        specs = device.empty(n_histograms, HISTOGRAM_SPEC)
        histograms = device.zeros(n_histograms * n_planes * PLANE_SIZE, np.uint32)

        def build_histograms() -> None:
            device.launch(
                kernels["build_histograms"], frontier.n_slabs * self._slab_tiles,
                self._slab_threads, rules, codes.matrix, codes.n_codes, frontier.entries,
                self._scaled_targets, frontier.nodes, frontier.searches, frontier.slab_nodes,
                *slots, self._tile_slots, n_planes, specs, histograms,
                shared_bytes=self._slab_shared_bytes,
            )  # fmt: skip

        nodes = frontier.searches, queue, frontier.tried, frontier.ranges
        planning = *nodes, *slots, n_histograms, specs
        inputs.per_thread(kernels["plan_histograms"], n_histograms, rules, *planning)
        build_histograms()
        built = frontier.searches, queue, self._pass_slots, n_histograms, n_planes, specs
        if codes.matrix.dtype.itemsize > 1 or inputs.rules.random_thresholds:
            # Cheaper than asking the host: in the second count nearly every block leaves at once.
            inputs.per_warp(kernels["narrow_histograms"], n_histograms, rules, *built, histograms)
            build_histograms()
        scoring = rules, inputs.log_table, frontier.entries, frontier.nodes
        inputs.per_warp(kernels["search_large"], n_histograms, *scoring, *built, histograms)


def histogram_bytes(rules: GrowthRules, shapes: LaunchShapes) -> int:
    """The bytes of one large node's histograms."""
    n_planes, _, pass_slots = _plan_passes(rules, shapes)
    return pass_slots * n_planes * PLANE_BYTES


def _plan_passes(rules: GrowthRules, shapes: LaunchShapes) -> tuple[int, int, int]:
    """The planes of a feature's histogram, a large node's passes, and a pass's features."""
    row_planes = int(rules.min_samples_leaf > 1)
    n_planes = (rules.n_classes or REGRESSION_PLANES * rules.n_outputs) + row_planes
    most_slots = max(1, shapes.histogram_bytes // (n_planes * PLANE_BYTES))
    return n_planes, *_even_parts(rules.max_features, most_slots)


def _even_parts(total: int, most_per_part: int) -> tuple[int, int]:
    """The fewest parts that hold `total`, and the least size that they need."""
    n_parts = divide_up(total, most_per_part)
    return n_parts, divide_up(total, n_parts)
