"""From an estimator's parameters and the caller's data to the plan of one fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Backend, Codes, Matrix
from gpu_rf.backends.selection import as_matrix, as_result, is_on_gpu, to_host
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import RowGroups, Sampler, Weights, bag_settings, hash_of_weights
from gpu_rf.core.values import value_dtype
from gpu_rf.core.votes import Voting
from gpu_rf.data.groups import as_groups
from gpu_rf.data.inputs import (
    as_labels,
    as_targets,
    as_weights,
    matching_table,
    summarise_table,
    training_matrix,
    training_table,
)
from gpu_rf.data.parquet import named_columns
from gpu_rf.data.schema import Schema
from gpu_rf.data.summary import Reading, TableSummary, declared_columns
from gpu_rf.data.targets import Labels, check_counts, encode_outputs, regression_targets
from gpu_rf.row_sources import ArrayRows, ChangedRows
from gpu_rf.training.class_weights import weigh_classes
from gpu_rf.training.draws import count_draws
from gpu_rf.training.parameters import balances_bags, growth_rules
from gpu_rf.training.placement import Placement
from gpu_rf.training.validation import Validation


@dataclass(frozen=True)
class Plan:
    """What a fit has learned from its data before any tree grows. With X, it fixes every tree."""

    schema: Schema
    classes: Sequence[Labels]  # per output; none for regression
    rules: GrowthRules
    n_rows: int
    weights: Weights  # with `class_weight` folded in
    # Whether the trees that a warm start keeps drew from the same rows in the same way.
    same_bags: bool = True
    # As `Codes.grower` takes them. A fitted estimator, or a cluster's client, does not have them.
    targets: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    # In place of `weights`, for a model that was saved without them.
    weights_hash: str | None = None
    groups: RowGroups = None

    def sampler(self) -> Sampler:
        return Sampler.of(self.rules, self.n_rows, self.weights, self.groups, self.targets)

    def same_weights(self, weights: Weights) -> bool:
        if self.weights_hash:
            return hash_of_weights(weights) == self.weights_hash
        return np.array_equal(np.asarray(self.weights), np.asarray(weights))

    def encode(self, backend: Backend, matrix: Matrix) -> Codes:
        """Bin the training matrix on a backend that is active."""
        return backend.encode(hide_weightless(matrix, self.weights), self.rules)


@dataclass(frozen=True)
class Recipe:
    """An estimator's parameters for one fit, checked as far as can be without the data."""

    owner: str  # the estimator's name, for messages
    parameters: Mapping[str, Any]
    criterion: Criterion
    random_thresholds: bool
    seed: int
    n_trees: int
    verbose: bool
    validation: Validation
    voting: Voting
    placement: Placement
    earlier: Plan | None  # the plan of the trees that a warm start keeps
    resumed_schema: Schema | None = None  # of a checkpoint's trees
    resumes_format_1: bool = False

    def plan_fit(
        self, X: Any, y: Any, sample_weight: Any = None, sample_group: Any = None
    ) -> tuple[Plan, Matrix]:
        """Check the arguments of `fit`. Returns the plan, and X as a backend takes it."""
        X, y, sample_weight, sample_group = named_columns(X, y, sample_weight, sample_group)
        device, kept = self.placement.device, self.kept_schema()
        if kept:
            table = matching_table(kept, X, device, self.owner)
        else:
            table = training_table(X, device, self.reading.expects_text)
        weights = as_weights(sample_weight, table.shape[0])
        if kept and self.knows_schema():
            schema = kept
        else:
            schema = self.schema_of(summarise_table(table, self.reading, weights, is_whole=True))
        matrix = training_matrix(schema, table)
        return self.plan_with(schema, matrix.shape[0], y, weights, sample_group), matrix

    @property
    def reading(self) -> Reading:
        """How to find the columns' kinds. A warm start has only the empty ones left to find."""
        reading = Reading.checked(self.parameters)
        if not (kept := self.kept_schema()):
            return reading
        declared = declared_columns(reading.categorical_features, kept) | kept.levels.keys()
        return Reading(sorted(declared) or None, kept.missing_values or None, kept.spelling)

    def kept_schema(self) -> Schema | None:
        """A checkpoint's schema, or a warm start's with this fit's spelling and markers."""
        if self.resumed_schema or not self.earlier:
            return self.resumed_schema
        reading, earlier = Reading.checked(self.parameters), self.earlier.schema
        kept = earlier.respelled(reading.spelling, reading.missing_values)
        if kept.markers(reading.missing_values) != kept.missing_values:
            raise ValueError(
                "missing_values must still hold the markers of the trees that warm_start keeps: "
                f"{earlier.markers_parameter()!r}."
            )
        return kept

    def knows_schema(self) -> bool:
        """Whether `kept_schema` is the fit's, with no column left whose kind is to be found."""
        kept = self.kept_schema()
        return kept is not None and (kept is self.resumed_schema or not kept.empty_columns)

    def schema_of(self, summary: TableSummary) -> Schema:
        """The fit's schema, from the summary of all of X."""
        if not (kept := self.kept_schema()):
            return summary.finish()
        return kept.filled(summary.only(kept.empty_columns).finish())

    def plan_with(
        self, schema: Schema, n_rows: int, y: Any, weights: Weights, sample_group: Any = None
    ) -> Plan:
        """Check y and the groups, and make the plan, given X's schema and checked weights."""
        classes, targets, weights = self._read_targets(y, n_rows, weights)
        groups = as_groups(sample_group, n_rows)
        rules = self._rules(schema, classes, targets, weights, groups)
        if earlier := self.earlier:
            _check_kept_constraints(earlier, rules)
        same_bags = not earlier or (
            earlier.same_bags
            and (bag_settings(earlier.rules), earlier.n_rows) == (bag_settings(rules), n_rows)
            and earlier.same_weights(weights)
        )
        # New trees draw as the kept ones did, so that one sampler knows all the bags.
        if earlier:
            rules = replace(rules, rests_heavy_rows=earlier.rules.rests_heavy_rows)
        if self.resumes_format_1:
            rules = replace(rules, rests_heavy_rows=False)
        return Plan(schema, classes, rules, n_rows, weights, same_bags, targets, groups=groups)

    def replan(self, plan: Plan, schema: Schema) -> Plan:
        """A plan for other columns, with `plan`'s rows and targets and this recipe's rules."""
        rules = self._rules(schema, plan.classes, plan.targets, plan.weights, plan.groups)
        rules = replace(rules, rests_heavy_rows=plan.rules.rests_heavy_rows)
        return replace(plan, schema=schema, rules=rules)

    def _read_targets(
        self, y: Any, n_rows: int, weights: Weights
    ) -> tuple[Sequence[Labels], NDArray[Any], Weights]:
        """Each output's classes, the targets, and the weights with `class_weight` folded in."""
        y = as_targets(y, n_rows) if self.criterion.is_regression else as_labels(y, n_rows)
        if self.earlier and y.size // n_rows != self.earlier.rules.n_outputs:
            raise ValueError(
                f"y has {y.size // n_rows} outputs, and the trees that warm_start keeps have "
                f"{self.earlier.rules.n_outputs}."
            )
        if self.criterion.is_regression:
            targets = regression_targets(y)
            if self.criterion is Criterion.POISSON:
                check_counts(targets, weights)
            return [], targets, weights
        classes, indices = encode_outputs(y, self.earlier.classes if self.earlier else None)
        class_weight = self.parameters["class_weight"]
        if class_weight is not None and not balances_bags(self.parameters):
            weights = weigh_classes(class_weight, classes, indices, weights)
        return classes, indices, weights

    def _rules(
        self,
        schema: Schema,
        classes: Sequence[Labels],
        targets: NDArray[Any],
        weights: Weights,
        groups: RowGroups,
    ) -> GrowthRules:
        n_counted = len(targets) if weights is None else int(np.count_nonzero(weights))
        n_classes = list(map(len, classes)) or [0] * (targets.size // len(targets))
        draws = count_draws(self.parameters, classes, targets, weights, groups)
        rules = growth_rules(
            self.parameters, self.criterion, self.seed, n_counted, schema, n_classes, draws
        )
        return replace(rules, random_thresholds=self.random_thresholds)


def _check_kept_constraints(earlier: Plan, rules: GrowthRules) -> None:
    """A forest is monotonic only if all its trees are. None has split on an empty column."""
    schema = earlier.schema
    kept = earlier.rules.monotonic or (0,) * schema.n_features
    for column, trend in enumerate(rules.monotonic):
        if trend not in (0, kept[column]) and schema.kind(column) != "empty":
            raise ValueError(
                f"monotonic_cst gives {schema.describe(column)} a constraint that the trees that "
                "warm_start keeps do not follow. Fit again with warm_start=False."
            )


def hide_weightless(matrix: Matrix, weights: Weights) -> Matrix:
    """Make the rows of weight 0 missing values, so that they have no effect on the binning."""
    if weights is None or weights.all():
        return matrix
    if is_on_gpu(matrix):
        host = to_host(matrix).astype(value_dtype(matrix.dtype), copy=False)
        host[weights == 0] = np.nan
        return as_matrix(as_result(host, matrix))
    source = ArrayRows(matrix) if isinstance(matrix, np.ndarray) else matrix
    dtype, is_hidden = value_dtype(source.dtype), weights[:, None] == 0

    def hide(rows: slice, chunk: NDArray[Any]) -> NDArray[Any]:
        return np.where(is_hidden[rows], dtype.type(np.nan), chunk)

    return ChangedRows(source, hide, source.shape, dtype)
