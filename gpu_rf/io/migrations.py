"""Read stored data of any format as the present one. See also the two `migrated_` modules."""

import sys
from collections.abc import Mapping
from enum import IntEnum
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pkgutil import resolve_name
from typing import Any

from gpu_rf.io.archive import Arrays
from gpu_rf.io.codec import decode, untag
from gpu_rf.io.errors import NewerFormatError, require
from gpu_rf.io.file_schema import FORMAT_VERSION
from gpu_rf.io.migrated_markers import with_markers_1

State = dict[str, Any]

# The classes that pickles of format 1 name in a module that is gone, and where each is now.
MOVED = {
    "estimators.data.schema.Schema": "data.schema.Schema",
    "inspection.views.ClassifierView": "estimators.tree_views.ClassifierView",
    "inspection.views.RegressorView": "estimators.tree_views.RegressorView",
    "inspection.views.TreeViews": "estimators.tree_views.TreeViews",
    "out_of_bag.displays.InteractionDisplay": "InteractionDisplay",
    "out_of_bag.displays.OOBCurveDisplay": "OOBCurveDisplay",
    "out_of_bag.displays.OOBImportanceDisplay": "OOBImportanceDisplay",
    "out_of_bag.displays.SelectionPathDisplay": "SelectionPathDisplay",
    "out_of_bag.selection.OOBFeatureSelector": "OOBFeatureSelector",
    "parquet.ParquetTable": "ParquetTable",
    "rules.Criterion": "io.migrations.Criterion1",
    "rules.GrowthRules": "core.rules.GrowthRules",
}
Criterion1 = IntEnum("Criterion1", "TWO_CLASS_GINI GINI ENTROPY VARIANCE POISSON", start=0)
# The present key of each attribute that format 1 has. Any other was the user's own.
FITTED_KEYS_1 = {
    "schema_": "columns",
    "n_estimators_": "n_trees",
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "oob_decision_function_": "oob_class_shares",
    "leaves_": "row_leaves",
    "targets_": "row_targets",
    **{f"{key}_": key for key in ("forest", "rules", "seed", "device", "classes", "n_classes")},
    **{f"{key}_": key for key in ("n_outputs", "n_rows", "row_weights", "same_bags")},
    **{f"{key}_": key for key in ("fingerprint", "oob_score", "oob_curve", "oob_prediction")},
}


def file_state(document: State, arrays: Arrays) -> State:
    """What a model file holds, decoded."""
    version = _checked_version(document.get("format_version"))
    require("estimator" in document, "it holds no estimator, and may be part of a checkpoint")
    if version > 1:
        return decode(document, arrays)
    state = _estimator_1(document, arrays, False)
    if "missing" not in state.get("notes", {}):
        return state
    return with_markers_1(state | {"notes": state["notes"] | {"parts_by_text": True}})


def pickled_state(state: State) -> State:
    """What an estimator's pickle holds."""
    version = _checked_version(state.get("format_version"))
    return _estimator_1(state, state["arrays"], True) if version == 1 else state


def pickled_fields(state: State) -> State:
    """What the pickle of a record holds. In format 1, only a forest's had a version."""
    fields = {key: value for key, value in state.items() if key != "format_version"}
    return _record_1(fields) if _checked_version(state.get("format_version", 1)) == 1 else fields


def checkpoint_state(document: State, arrays: Arrays) -> State:
    """What a checkpoint's job.json or one of its parts holds, decoded."""
    job = dict(document["job"])
    if _checked_version(job.pop("format_version", document.get("format_version"))) > 1:
        return decode(document, arrays)
    del job["version"]
    forest = _decode_1(document.get("trees"), arrays, False)
    job["missing_target"] = job.pop("missing")
    return document | {"job": job, "columns": None, "forest": forest, "rules_revision": 1}


def viewed_estimator(state: Mapping[str, Any]) -> Any:
    """The estimator in format 1's pickle of a tree view, or of `estimators_`."""
    if "_alone" not in state:
        return state["_estimator"]
    # A classifier's view had set the labels and the voting aside.
    estimator, aside = state["_alone"], vars(state["_model"])
    if labels := aside["labels"]:
        estimator.classes_ = labels if len(labels) > 1 else labels[0]
        estimator.voting = aside["voting"]
    return estimator


def offer_moved_classes() -> None:
    """Let pickle import the classes in `MOVED` from where they were."""
    for old, new in MOVED.items():
        *packages, name = old.split(".")
        path = "gpu_rf"
        for package in packages:
            path += f".{package}"
            module = sys.modules.setdefault(path, module_from_spec(ModuleSpec(path, None)))
        setattr(module, name, resolve_name(f"gpu_rf:{new}"))


def _checked_version(version: Any) -> int:
    require(type(version) is int and version >= 1, "it has no format version")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it is stored in format {version}, and this gpu-rf reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gpu-rf"
        )
    return version


def _estimator_1(state: State, arrays: Arrays, is_pickle: bool) -> State:
    parameters, extra = (
        {name: _decode_1(value, arrays, is_pickle) for name, value in state[part].items()}
        for part in ("parameters", "attributes")
    )
    fitted = {key: extra.pop(name) for name, key in FITTED_KEYS_1.items() if name in extra}
    return state | {"parameters": parameters, "fitted": fitted, "extra": extra}


def _decode_1(stored: Any, arrays: Arrays, is_pickle: bool) -> Any:
    """In format 1, a tag has no $, and every JSON object but a record's fields is one."""
    if isinstance(stored, list):
        return [_decode_1(item, arrays, is_pickle) for item in stored]
    if not isinstance(stored, dict):
        return stored
    ((tag, content),) = stored.items()
    if tag == "object" and is_pickle:
        return content
    if tag != "record":
        return untag(tag, _decode_1(content, arrays, is_pickle), arrays)
    name, fields = content
    if name == "Criterion":
        return Criterion1(fields["value"])
    is_known = name in ("Forest", "GrowthRules", "Schema")
    require(is_known, f"it holds a value of the unknown type {name!r}")
    return _record_1({key: _decode_1(value, arrays, is_pickle) for key, value in fields.items()})


def _record_1(fields: State) -> State:
    """A forest, growth rules or columns have the same keys in format 2."""
    pairs = {key: list(fields[key].items()) for key in ("kinds", "levels") if key in fields}
    named = {"criterion": fields["criterion"].name.lower()} if "criterion" in fields else {}
    return fields | pairs | named
