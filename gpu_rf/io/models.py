"""An estimator's versioned state, which model files and pickles both hold."""

import os
from collections.abc import Mapping
from inspect import signature
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpu_rf.io import migrations
from gpu_rf.io.archive import read_archive, write_archive
from gpu_rf.io.codec import encode
from gpu_rf.io.errors import reading, require, require_known
from gpu_rf.io.file_schema import FITTED, FORMAT_VERSION

# The estimators that a file may name.
_ESTIMATORS: dict[str, type["Storable"]] = {}


class Storable:
    """Gives an estimator `save` and pickling. file_schema.py lists the fitted attributes."""

    # Attributes that `_restore` makes again.
    _transient: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("gpu_rf."):
            _ESTIMATORS.setdefault(cls.__name__, cls)  # Dask's twins have the same names.

    def save(self, path: str | os.PathLike[str], *, keep_rows: bool = False) -> None:
        """Write a model file for `gpu_rf.load`. If that fails, `path` stays as it was.

        The file has nothing for each training row, such as its weight or out-of-bag prediction,
        unless `keep_rows` is true. A quantile forest's file always has the training targets.
        """
        save_model(self, path, notes={}, keep_rows=keep_rows)

    def _without_rows(self) -> "Storable":
        """A copy that has nothing for each training row."""
        return self

    def _restore(self) -> None:
        """Check that loaded fitted attributes agree, and make the transient ones."""

    def __getstate__(self) -> dict[str, Any]:
        fitted = FITTED.write(self) if hasattr(self, "forest_") else {}
        names = parameter_defaults(type(self))
        others = {*names, *self._transient, *(FITTED.fields[key].attribute for key in fitted)}
        return {
            "format_version": FORMAT_VERSION,
            "estimator": type(self).__name__,
            "parameters": {name: vars(self)[name] for name in names if name in vars(self)},
            "fitted": fitted,
            "extra": {name: value for name, value in vars(self).items() if name not in others},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        with reading("This pickle"):
            _fill(self, migrations.pickled_state(state))


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote. A file can't run code, whoever made it.

    Raises a `ValueError` for a file that is truncated, damaged or from a later release.
    """
    return load_model(path)[0]


def save_model(
    estimator: Any, path: str | os.PathLike[str], notes: Mapping[str, Any], keep_rows: bool = False
) -> None:
    """`notes` are plain values that the file keeps beside the estimator."""
    kind = type(estimator)
    if _ESTIMATORS.get(kind.__name__) is not kind:
        raise TypeError(
            f"A model file holds no code, so it can't hold the subclass {kind.__name__}. Pickle it."
        )
    check_is_fitted(estimator)
    if not isinstance(keep_rows, bool | np.bool_):
        raise ValueError(f"keep_rows must be True or False, not {keep_rows!r}.")
    state = (estimator if keep_rows else estimator._without_rows()).__getstate__()
    state["extra"] = {name: value for name, value in state["extra"].items() if name.endswith("_")}
    if isinstance(estimator.random_state, np.random.RandomState):
        state["parameters"]["random_state"] = estimator.seed_
    if callable(estimator.oob_score):
        state["parameters"]["oob_score"] = True
    if callable(estimator.scoring):
        state["parameters"]["scoring"] = None
    arrays: dict[str, Any] = {}
    write_archive(path, encode(state | {"notes": notes}, arrays), arrays)


def load_model(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """The estimator and the notes."""
    with open(path, "rb") as file, reading(os.fspath(path)):
        state = migrations.file_state(*read_archive(file))
        name = state["estimator"]
        require(name in _ESTIMATORS, f"this gpu-rf has no {name}. Upgrade gpu-rf")
        kind = _ESTIMATORS[name]
        unknown = state["parameters"].keys() - parameter_defaults(kind).keys()
        unknown |= {key for key in state["extra"] if not key.endswith("_") or hasattr(kind, key)}
        require_known(unknown, name)
        require(state["fitted"], "it is damaged: it has no fitted model")
        _fill(estimator := kind.__new__(kind), state)
        return estimator, dict(state["notes"])


def parameter_defaults(kind: type) -> Mapping[str, Any]:
    declared = signature(kind).parameters.values()
    return {p.name: p.default for p in declared if p.default is not p.empty}


def _fill(estimator: Storable, state: Mapping[str, Any]) -> None:
    # A parameter that is newer than the state takes its default.
    vars(estimator).update(parameter_defaults(type(estimator)), **state["parameters"])
    vars(estimator).update(state["extra"])
    if state["fitted"]:
        vars(estimator).update(FITTED.read(state["fitted"]))
        estimator._restore()
