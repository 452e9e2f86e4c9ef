"""What a fit needs on the GPU, from its shape and rules. docs/scaling.md explains the formula."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from gpu_rf.backends.cuda.encoding.binning import padded_row_bytes
from gpu_rf.backends.cuda.growing.categories import LEVEL_SUMS
from gpu_rf.backends.cuda.growing.frontier import BOUNDS
from gpu_rf.backends.cuda.growing.search import histogram_bytes
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.host_memory import FitTooLargeError, as_size
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import expected_bag_rows
from gpu_rf.core.values import CODE_LIMITS, value_dtype

# The peak is at the greatest depth of a balanced tree: two frontiers, and all the nodes above.
BYTES_PER_LEAF = 200
# The sums of one level, to order it by.
LEVEL_BYTES = 8 * LEVEL_SUMS
# A slot's unit, bound and chance to rest.
SLOT_BYTES, STRATUM_BYTES = 14, 40
# Small tables, and the pool's rounding of each array.
SPARE_BYTES = 96 * 1024
# Even the smallest tree holds some thirty arrays, of 512 bytes at least.
FEWEST_BYTES = 12 * 1024


@dataclass(frozen=True)
class MemoryNeed:
    """Estimates a fit's bytes. If `streamed`, the codes stay on the host and bags are uploaded."""

    shapes: LaunchShapes
    rules: GrowthRules
    n_rows: int
    n_features: int
    code_bytes: int
    n_values: int  # the representatives of all features
    value_bytes: int

    @staticmethod
    def at_most(shapes: LaunchShapes, rules: GrowthRules, X: Any) -> "MemoryNeed":
        """The need before X is read, if it has as many distinct values as it could."""
        (n_rows, n_features), dtype = X.shape, X.dtype
        n_codes = min(n_rows, 256**dtype.itemsize, CODE_LIMITS.max_codes)
        widths = 1 + (n_codes > 256), n_features * n_codes, value_dtype(dtype).itemsize
        return MemoryNeed(shapes, rules, n_rows, n_features, *widths)

    @staticmethod
    def of_codes(
        shapes: LaunchShapes, rules: GrowthRules, codes: Any, matrix: NDArray[Any]
    ) -> "MemoryNeed":
        values = codes.summary.representatives
        widths = matrix.dtype.itemsize, values.size, values.dtype.itemsize
        return MemoryNeed(shapes, rules, codes.n_rows, codes.n_features, *widths)

    @property
    def bag_rows(self) -> int:
        return expected_bag_rows(self.rules, self.n_rows)

    def for_codes(self, streamed: bool) -> int:
        summary = self.n_values * self.value_bytes
        return 0 if streamed else self.n_rows * self._row_bytes + summary

    def for_all_trees(self, streamed: bool) -> int:
        """The bytes that are held from the first batch to the last."""
        rules = self.rules
        tables = 24 * self.n_features + 8 * self.n_values * rules.random_thresholds
        # A row's place and entry, and its class to balance.
        per_row = 12 + 4 * rules.balance_bags + self._target_bytes
        of_rows = self.n_rows * per_row + self._sampler_bytes
        return self.for_codes(streamed) + tables + (0 if streamed else of_rows)

    def for_a_tree(self, streamed: bool, n_leaves: int | None = None) -> int:
        """The bytes to grow one tree: by default, one that splits as often as the rules allow."""
        rules, n_entries = self.rules, self.bag_rows
        if n_leaves is None:
            n_leaves = divide_up(n_entries, rules.min_samples_leaf)
            if rules.max_depth is not None:
                n_leaves = min(n_leaves, 2 ** min(rules.max_depth, 31))
        per_entry = 17 + 4 * rules.n_outputs * (rules.is_regression or rules.n_outputs > 1)
        n_rank_columns = min(rules.max_features, len(rules.categorical))
        per_entry += n_rank_columns * self.code_bytes
        if streamed:
            per_entry += self._row_bytes + self._target_bytes
        large_node = histogram_bytes(rules, self.shapes) + 2 * BOUNDS.itemsize * self.n_features
        large_node += n_rank_columns * rules.most_set_levels * LEVEL_BYTES
        # A leaf and a split have a set each, and collecting them makes a copy.
        per_leaf = BYTES_PER_LEAF + 16 * (
            rules.n_outputs - 1 + divide_up(rules.most_set_levels, 32)
        )
        # Its tried features, and a bit for each that varies.
        per_chunk = 4 * rules.max_features + self.n_features // 8
        growing = (
            n_entries * per_entry
            + n_leaves * per_leaf
            + (n_leaves // 2 + n_entries // self.shapes.chunk_rows) * per_chunk
            + min(n_leaves, n_entries // rules.measured_rows) * large_node
        )
        # Each row's weight, and beside it first its unit's draws and then the bag.
        n_counts = rules.n_groups or (0 if rules.with_replacement else self.n_rows)
        drawing = 0 if streamed else 4 * self.n_rows + max(4 * n_counts, 8 * n_entries)
        n_levels = sum(min(n_levels, self.n_rows) for _, n_levels in rules.categorical)
        return max(growing, drawing) + (LEVEL_BYTES + 2) * n_levels

    def total(self, streamed: bool) -> int:
        """The bytes with which the fit is sure to work."""
        # The rows are sorted by target before any tree grows.
        sorting = 0 if streamed else 12 * self.n_rows
        # A bag may have some more rows, or groups of them, than it expects.
        n_units = expected_bag_rows(self.rules, self.rules.n_groups or self.n_rows)
        tree = self.for_a_tree(streamed) * (1 + 2 / math.sqrt(n_units))
        return self.for_all_trees(streamed) + max(math.ceil(tree), sorting) + SPARE_BYTES

    @property
    def enough(self) -> int:
        return min(self.total(streamed=False), self.total(streamed=True))

    def should_stream(self, available: int) -> bool:
        return self.total(streamed=False) > max(available, self.total(streamed=True))

    def may_keep_codes(self, available: int) -> bool:
        """Whether a tree with few leaves would grow beside the codes. Most have far from all."""
        return self.for_all_trees(False) + self.for_a_tree(False, 1) <= available

    def require(self, available: int, is_binned: bool = True) -> None:
        """Refuse a fit in which not even a tree of one leaf would grow."""
        best = self if is_binned else replace(self, code_bytes=1, n_values=0)
        least = min(best.for_all_trees(way) + best.for_a_tree(way, 1) for way in (False, True))
        if max(least, FEWEST_BYTES) > available:
            raise self.refusal(available)

    def refusal(self, available: int) -> FitTooLargeError:
        def enough_for(n_draws: int) -> int:
            return replace(self, rules=replace(self.rules, n_draws=n_draws)).enough

        fewer_draws = range(1, self.rules.n_draws or self.n_rows)
        n_draws = bisect_right(fewer_draws, available, key=enough_for)
        cures = ["Free some memory", "raise max_device_memory if it is set"]
        if self.enough <= available:  # Another process took it, or it lies in fragments.
            n_draws = 0
        if n_draws and self.rules.class_draws:
            cures.append(f"give max_samples {n_draws} draws in all, which fit")
        elif n_draws:
            bootstrap = "" if self.rules.bootstrap else "bootstrap=True and "
            cures.append(f"set {bootstrap}max_samples={n_draws}, which fits")
        return FitTooLargeError(
            f"This fit needs about {as_size(self.enough)} on the GPU, and has "
            f"{as_size(available)}. {', '.join(cures)}, or use device='cpu'."
        )

    @property
    def _sampler_bytes(self) -> int:
        """The bytes of the sampler's tables, under any weights."""
        rules = self.rules
        strata = STRATUM_BYTES * len(rules.class_draws)
        if rules.n_groups:  # Each row's group and weight.
            return 8 * self.n_rows + (strata and strata + SLOT_BYTES * rules.n_groups)
        has_bounds = rules.bootstrap and rules.with_replacement
        return strata + self.n_rows * (SLOT_BYTES if has_bounds else 8)

    @property
    def _row_bytes(self) -> int:
        return padded_row_bytes(self.n_features * self.code_bytes)

    @property
    def _target_bytes(self) -> int:
        """The bytes of a row's targets, their sort key, and its scores for ranking levels."""
        rules = self.rules
        n_floats = rules.n_outputs + 1 if rules.n_outputs > 1 else int(rules.is_regression)
        return 8 * n_floats + 2 * rules.n_outputs * bool(rules.categorical)
