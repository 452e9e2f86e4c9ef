"""The stored format: the key of every field, and the attribute of the code that it fills.

Model files, pickles and checkpoints all hold what these records write. The keys on the left belong
to the format, and docs/model-files.md lists them. Only the right side follows a change in the code.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gpu_rf.core.criteria import Criterion
from gpu_rf.core.leaf_index import QuantileRows
from gpu_rf.core.rules import GrowthRules
from gpu_rf.data.schema import Schema
from gpu_rf.data.spelling import Spelling
from gpu_rf.forest import Forest
from gpu_rf.io.errors import require, require_known
from gpu_rf.io.forest_checks import check_forest

FORMAT_VERSION = 2

# What a field's `if_absent` may be, other than a value to take.
REFUSE, LEAVE_OUT = object(), object()


class Form(NamedTuple):
    """How a value of the code becomes plain data, and back."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


class Field(NamedTuple):
    attribute: str
    form: "Form | Record" = Form(lambda value: value, lambda stored: stored)
    if_absent: Any = REFUSE


class Record(NamedTuple):
    """How an object becomes a dict of plain data, and back."""

    name: str
    build: Callable[..., Any]  # takes the attributes by name
    fields: Mapping[str, Field]
    check: Callable[[Any], None] = lambda built: None

    def write(self, value: Any) -> dict[str, Any]:
        return {
            key: field.form.write(getattr(value, field.attribute))
            for key, field in self.fields.items()
            if field.if_absent is not LEAVE_OUT or field.attribute in vars(value)
        }

    def read(self, stored: Mapping[str, Any]) -> Any:
        require_known(stored.keys() - self.fields.keys(), self.name)
        values = {}
        for key, (attribute, form, if_absent) in self.fields.items():
            if key in stored:
                values[attribute] = form.read(stored[key])
            elif if_absent is not LEAVE_OUT:
                require(if_absent is not REFUSE, f"it is damaged: its {self.name} has no {key}")
                values[attribute] = if_absent
        self.check(built := self.build(**values))
        return built


CRITERIA = {
    "two_class_gini": Criterion.TWO_CLASS_GINI,
    "gini": Criterion.GINI,
    "entropy": Criterion.ENTROPY,
    "variance": Criterion.VARIANCE,
    "poisson": Criterion.POISSON,
}


def _criterion(name: str) -> Criterion:
    require(name in CRITERIA, f"this gpu-rf has no criterion {name!r}. Upgrade gpu-rf")
    return CRITERIA[name]


CRITERION = Form({criterion: name for name, criterion in CRITERIA.items()}.__getitem__, _criterion)
TUPLE = Form(list, tuple)
NAMES = Form(lambda names: names and list(names), lambda names: names and tuple(names))
PAIRS = Form(lambda pairs: list(map(list, pairs)), lambda pairs: tuple(map(tuple, pairs)))
BY_COLUMN = Form(lambda values: list(map(list, values.items())), dict)
TUPLE_BY_COLUMN = Form(
    lambda values: [[column, list(items)] for column, items in values.items()],
    lambda pairs: {column: tuple(items) for column, items in pairs},
)

_FOREST_FIELDS = {
    "n_features": Field("n_features"),
    "n_classes": Field("n_classes"),
    "n_outputs": Field("n_outputs"),
    "output_classes": Field("output_classes", TUPLE),
    "categorical": Field("categorical", PAIRS),
    "tree_size": Field("tree_size"),
    "is_split": Field("is_split"),
    "weight": Field("weight"),
    "feature": Field("feature"),
    "threshold": Field("threshold"),
    "missing_left": Field("missing_left"),
    "gain": Field("gain"),
    "leaf_mean": Field("leaf_mean"),
    "leaf_n_classes": Field("leaf_n_classes"),
    "leaf_class": Field("leaf_class"),
    "leaf_class_weight": Field("leaf_class_weight"),
    "level_rank": Field("level_rank"),
    "rank_sets": Field("rank_sets", if_absent=LEAVE_OUT),
}
FOREST = Record("forest", Forest, _FOREST_FIELDS, check_forest)

_SPELLING_FIELDS = {
    "decimal": Field("decimal"),
    "thousands": Field("thousands"),
    "date_formats": Field("date_formats", TUPLE),
}
SPELLING = Record("spelling", Spelling, _SPELLING_FIELDS)

_COLUMNS_FIELDS = {
    "n_features": Field("n_features"),
    "names": Field("names", NAMES),
    "kinds": Field("kinds", BY_COLUMN),
    "levels": Field("levels", TUPLE_BY_COLUMN),
    "dtype": Field("dtype"),
    "missing_values": Field("missing_values", TUPLE_BY_COLUMN, if_absent={}),
    "spelling": Field("spelling", SPELLING, if_absent=Spelling()),
    "date_formats": Field("date_formats", BY_COLUMN, if_absent={}),
    "rare_levels": Field("rare_levels", BY_COLUMN, if_absent={}),
    "ordered": Field("ordered", TUPLE, if_absent=()),
}
COLUMNS = Record("table of columns", Schema, _COLUMNS_FIELDS)

_RULES_FIELDS = {
    "seed": Field("seed"),
    "criterion": Field("criterion", CRITERION),
    "n_classes": Field("n_classes"),
    "n_outputs": Field("n_outputs"),
    "output_classes": Field("output_classes", TUPLE),
    "categorical": Field("categorical", PAIRS),
    "ordered": Field("ordered", PAIRS, if_absent=()),
    "n_draws": Field("n_draws"),
    "with_replacement": Field("with_replacement", if_absent=True),
    "class_draws": Field("class_draws", TUPLE, if_absent=()),
    "n_groups": Field("n_groups", if_absent=None),
    "rests_heavy_rows": Field("rests_heavy_rows", if_absent=False),
    "balance_bags": Field("balance_bags"),
    "max_features": Field("max_features"),
    "random_thresholds": Field("random_thresholds"),
    "max_depth": Field("max_depth"),
    "max_leaf_nodes": Field("max_leaf_nodes"),
    "min_samples_split": Field("min_samples_split"),
    "min_samples_leaf": Field("min_samples_leaf"),
    "min_weight_fraction_leaf": Field("min_weight_fraction_leaf"),
    "min_impurity_decrease": Field("min_impurity_decrease"),
    "ccp_alpha": Field("ccp_alpha"),
    "monotonic": Field("monotonic", TUPLE),
    "measured_rows": Field("measured_rows"),
}
RULES = Record("set of growth rules", GrowthRules, _RULES_FIELDS)

_RANKED_ROWS_FIELDS = {
    "leaves": Field("leaves"),
    "targets": Field("targets"),
    "weights": Field("weights"),
}
RANKED_ROWS = Record("table of ranked rows", QuantileRows, _RANKED_ROWS_FIELDS)

_FITTED_FIELDS = {
    "forest": Field("forest_", FOREST),
    "columns": Field("schema_", COLUMNS),
    "rules": Field("rules_", RULES),
    "seed": Field("seed_"),
    "device": Field("device_"),
    "n_trees": Field("n_estimators_"),
    "n_features": Field("n_features_in_"),
    "n_outputs": Field("n_outputs_"),
    "n_rows": Field("n_rows_"),
    "row_weights": Field("row_weights_", if_absent=LEAVE_OUT),
    "weights_hash": Field("weights_hash_", if_absent=LEAVE_OUT),
    "row_groups": Field("row_groups_", if_absent=LEAVE_OUT),
    "row_classes": Field("row_classes_", if_absent=LEAVE_OUT),
    "same_bags": Field("same_bags_"),
    "fingerprint": Field("fingerprint_", if_absent=LEAVE_OUT),
    "feature_names": Field("feature_names_in_", if_absent=LEAVE_OUT),
    "classes": Field("classes_", if_absent=LEAVE_OUT),
    "n_classes": Field("n_classes_", if_absent=LEAVE_OUT),
    "oob_score": Field("oob_score_", if_absent=LEAVE_OUT),
    "oob_curve": Field("oob_curve_", if_absent=LEAVE_OUT),
    "oob_prediction": Field("oob_prediction_", if_absent=LEAVE_OUT),
    "oob_class_shares": Field("oob_decision_function_", if_absent=LEAVE_OUT),
    "row_leaves": Field("leaves_", if_absent=LEAVE_OUT),
    "row_targets": Field("targets_", if_absent=LEAVE_OUT),
    "ranked_rows": Field("ranked_rows_", RANKED_ROWS, if_absent=LEAVE_OUT),
}
FITTED = Record("fitted model", dict, _FITTED_FIELDS)
