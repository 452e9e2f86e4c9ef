"""The settings that define a forest. docs/algorithm.md gives their meaning."""

from dataclasses import dataclass

from gpu_rf.core.criteria import Criterion
from gpu_rf.kernels import constant

# Raise this when the same rules and data come to give other trees. A resumed checkpoint tells by it
# that its later trees are not those that its first release would have grown.
RULES_REVISION = 2
# Each node orders the levels of a feature with this many, and its split has a set of them.
SET_LEVELS = range(3, constant("growing/level_keys.cuh", "MAX_SET_LEVELS") + 1)


@dataclass(frozen=True)
class GrowthRules:
    """The settings that, with the data, fix every tree. Nothing else may change one."""

    seed: int  # below 2**64
    criterion: Criterion
    n_classes: int  # of all outputs together; 0 for regression
    max_features: int
    n_draws: int | None  # None: every row once
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_impurity_decrease: float = 0.0
    min_weight_fraction_leaf: float = 0.0
    balance_bags: bool = False  # give each class the same weight in each tree's bag
    random_thresholds: bool = False
    n_outputs: int = 1
    output_classes: tuple[int, ...] = ()  # each output's classes, if there are several outputs
    categorical: tuple[tuple[int, int], ...] = ()  # (feature, its number of levels), ascending
    ordered: tuple[tuple[int, int], ...] = ()  # likewise, for the categories that grow as numbers
    monotonic: tuple[int, ...] = ()  # -1, 0 or 1 for each feature, if any is not 0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    # The largest node whose code ranges are measured. Only tests lower it.
    measured_rows: int = 4096
    with_replacement: bool = True
    class_draws: tuple[int, ...] = ()  # each class's part of `n_draws`, if they are by class
    n_groups: int | None = None  # of those that have weight, if a draw takes a group of rows
    rests_heavy_rows: bool = True  # False for the bags of format 1

    @property
    def all_categorical(self) -> tuple[tuple[int, int], ...]:
        """As the finished `Forest.categorical`."""
        return tuple(sorted(self.categorical + self.ordered))

    @property
    def min_rows_to_split(self) -> int:
        return max(self.min_samples_split, 2 * self.min_samples_leaf)

    @property
    def most_set_levels(self) -> int:
        return max((n for _, n in self.categorical if n in SET_LEVELS), default=0)

    @property
    def is_regression(self) -> bool:
        return self.criterion.is_regression

    @property
    def bootstrap(self) -> bool:
        return self.n_draws is not None

    @property
    def label_bits(self) -> int:
        """What a label takes of the 32 bits that it shares with a row's weight."""
        return max(self.n_classes - 1, 0).bit_length() if self.n_outputs == 1 else 0

    @property
    def min_gain_per_weight(self) -> float:
        """The least gain of a split over the root's weight, with slack for the dropped bits."""
        return self.min_impurity_decrease * (1 - 2.0**-18)
