"""What every stage of growth reads, prepared once for a fit and kept on the device."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.binning import DeviceCodes
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes, per_thread
from gpu_rf.core.categories import LevelRanker
from gpu_rf.core.criteria import log2_table
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import BagBalancer, RowGroups, Sampler, Weights
from gpu_rf.core.streams import feistel_shape
from gpu_rf.kernels import Kernel, new_struct, struct_dtype

NO_LIMIT = 2**32 - 1


@dataclass(frozen=True)
class Bags:
    """The bags of a batch's trees, on the device."""

    entries: DeviceArray  # every tree's, end to end
    chunk_starts: DeviceArray  # where the rows drawn from each tree's each chunk begin
    root_weights: DeviceArray


class GrowthInputs(ABC):
    """The codes, the targets and the rules, in the form that the kernels take."""

    # By row. A classifier's one output travels in the entries instead.
    targets: DeviceArray = None
    sort_keys: DeviceArray = None
    row_values: DeviceArray = None  # `LevelRanker`'s

    def __init__(
        self,
        device: Device,
        shapes: LaunchShapes,
        codes: DeviceCodes,
        targets: NDArray[Any],
        rules: GrowthRules,
        weights: Weights = None,
        groups: RowGroups = None,
    ) -> None:
        self.device, self.shapes, self.codes, self.rules = device, shapes, codes, rules
        self.code_type = codes.code_type
        self.per_thread = partial(per_thread, device, shapes)
        self.kernel_rules = _kernel_rules(codes, rules, shapes)
        self._tables: dict[str, DeviceArray] = {}
        self.log_table = device.upload(log2_table()) if rules.criterion.uses_log_table else None
        self.sampler = Sampler.of(rules, codes.n_rows, weights, groups, targets)
        self._load_options(targets, weights)
        self._load_rows(targets)

    @abstractmethod
    def draw_bags(self, trees: range) -> tuple["GrowthInputs", Bags]:
        """Draw these trees' bags. Also returns the inputs whose rows the bags refer to."""

    @abstractmethod
    def _load_rows(self, targets: NDArray[Any]) -> None:
        """Prepare all that is needed of each row, beside its codes."""

    @property
    def is_general(self) -> bool:
        """Whether the searches need their variant for the less usual options."""
        return bool(self._tables) or self.rules.n_outputs > 1

    def upload(self, host: NDArray[Any] | None) -> DeviceArray:
        return None if host is None else self.device.upload(host)

    def with_ranks(self, tree_ranks: DeviceArray, entry_ranks: DeviceArray) -> "GrowthInputs":
        """A copy for one batch, with its tables of the categorical features' ranks."""
        batch = copy.copy(self)
        batch.kernel_rules, batch._tables = self.kernel_rules.copy(), dict(self._tables)
        batch._add_table("ranks", tree_ranks)
        batch._add_table("entry_ranks", entry_ranks)
        batch.kernel_rules["n_entries"] = entry_ranks.shape[1]
        return batch

    def per_warp(self, kernel: Kernel, n_items: int, *args: Any) -> None:
        self.per_thread(kernel, n_items * WARP_SIZE, *args)

    def _upload_targets(self, targets: NDArray[Any], keys: NDArray[Any]) -> None:
        """Upload what the entries can't carry: targets, and the `keys` that rows are sorted by."""
        if self.rules.n_outputs > 1:
            self.targets = self.device.upload(targets.astype(np.float64, copy=False))
            self.sort_keys = self.device.upload(keys)
        elif self.rules.is_regression:
            self.targets = self.sort_keys = self.device.upload(targets)

    def _load_options(self, targets: NDArray[Any], weights: Weights) -> None:
        device, codes, rules = self.device, self.codes, self.rules
        self.balancer = BagBalancer(targets, rules) if rules.balance_bags else None
        self.ranker = None
        if rules.categorical:
            self.ranker = LevelRanker(codes, codes.n_features, targets, rules, weights)
            self._add_table("categories", device.upload(_categories(self.ranker)))
            self.kernel_rules["n_ranks"] = self.ranker.table_size
        if rules.monotonic:
            self._add_table("trends", device.upload(np.array(rules.monotonic, np.int8)))
        if rules.random_thresholds:
            self._add_table("code_values", codes.code_values())
            self._add_table("code_value_starts", codes.code_value_starts())
        if rules.output_classes:
            first_classes = np.cumsum([0, *rules.output_classes], dtype=np.uint32)
            self._add_table("first_classes", device.upload(first_classes))

    def _add_table(self, name: str, table: DeviceArray) -> None:
        self._tables[name] = table
        self.kernel_rules[name] = self.device.address(table)


def _categories(ranker: LevelRanker) -> NDArray[np.void]:
    table = np.zeros(len(ranker.set_bytes), struct_dtype("growing/options.cuh", "Category"))
    table["number"], table["has_sets"] = -1, ranker.set_bytes > 0
    table["number"][ranker.features] = np.arange(len(ranker.features))
    table["first_rank"][ranker.features] = ranker.starts[:-1]
    return table


def _kernel_rules(codes: DeviceCodes, rules: GrowthRules, shapes: LaunchShapes) -> NDArray[np.void]:
    grid_height, grid_width, round_pairs = feistel_shape(codes.n_features)
    return new_struct(
        "growing/batch.cuh",
        "Rules",
        seed=rules.seed,
        min_gain_per_weight=rules.min_gain_per_weight,
        min_weight_fraction=rules.min_weight_fraction_leaf,
        n_categorical=len(rules.categorical),
        most_set_levels=rules.most_set_levels,
        n_outputs=rules.n_outputs,
        n_rows=codes.n_rows,
        n_features=codes.n_features,
        row_stride=codes.matrix.shape[1],
        label_bits=rules.label_bits,
        bootstrap=rules.bootstrap,
        criterion=rules.criterion.value,
        max_features=rules.max_features,
        max_depth=NO_LIMIT if rules.max_depth is None else min(rules.max_depth, NO_LIMIT),
        min_rows_to_split=min(rules.min_rows_to_split, NO_LIMIT),
        min_samples_leaf=min(rules.min_samples_leaf, NO_LIMIT),
        grid_height=grid_height,
        grid_width=grid_width,
        round_pairs=round_pairs,
        tiny_rows=shapes.tiny_rows,
        small_rows=shapes.small_rows,
        medium_rows=shapes.medium_rows,
        measured_rows=rules.measured_rows,
        chunk_rows=shapes.chunk_rows,
        slab_rows=shapes.slab_rows,
    )
