"""An estimator's versioned state, which model files and pickles both hold."""

import os
from collections.abc import Mapping
from inspect import signature
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpu_rf.file_errors import FORMAT_VERSION, check_version, reading, require
from gpu_rf.io.archive import Arrays, read_archive, write_archive
from gpu_rf.io.codec import Decoder, Encoder

# The estimators that a file may name.
_ESTIMATORS: dict[str, type["Storable"]] = {}


class Storable:
    """Gives an estimator `save` and pickling.

    A file holds the parameters and every attribute whose name ends in an underscore. Their values
    are plain data: numbers, text, arrays, containers of those, and the types in `_records`.
    """

    _records: ClassVar[tuple[type, ...]] = ()
    # Attributes that `_restore` makes again.
    _transient: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("gpu_rf."):
            _ESTIMATORS.setdefault(cls.__name__, cls)  # Dask's twins have the same names.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file for `gpu_rf.load`. If that fails, `path` stays as it was."""
        save_model(self, path, notes={})

    def _restore(self) -> None:
        """Check that loaded attributes agree with one another, and make the transient ones."""

    def __getstate__(self) -> dict[str, Any]:
        encoder = Encoder(self._records, for_pickle=True)
        kept = {name: value for name, value in vars(self).items() if name not in self._transient}
        return _state(self, kept, encoder) | {"arrays": encoder.arrays}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        with reading("This pickle"):
            check_version(state.get("format_version"))
            _fill(self, state, Decoder(self._records, state["arrays"], for_pickle=True))


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote. A file can't run code, whoever made it.

    Raises a `ValueError` for a file that is truncated, damaged or from a later release.
    """
    return load_model(path)[0]


def save_model(estimator: Any, path: str | os.PathLike[str], notes: Mapping[str, Any]) -> None:
    """`notes` are JSON values that the file keeps beside the estimator."""
    kind = type(estimator)
    if _ESTIMATORS.get(kind.__name__) is not kind:
        raise TypeError(
            f"A model file holds no code, so it can't hold the subclass {kind.__name__}. Pickle it."
        )
    check_is_fitted(estimator)
    names = parameter_defaults(kind)
    kept = {k: v for k, v in vars(estimator).items() if k in names or k.endswith("_")}
    if isinstance(kept["random_state"], np.random.RandomState):
        kept["random_state"] = estimator.seed_
    if callable(kept["oob_score"]):
        kept["oob_score"] = True
    encoder = Encoder(kind._records)
    write_archive(path, _state(estimator, kept, encoder) | {"notes": notes}, encoder.arrays)


def load_model(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """The estimator and the notes."""
    with open(path, "rb") as file, reading(os.fspath(path)):
        state, arrays = read_archive(file)
        check_version(state.get("format_version"))
        return _estimator(state, arrays), dict(state["notes"])


def parameter_defaults(kind: type) -> Mapping[str, Any]:
    declared = signature(kind).parameters.values()
    return {p.name: p.default for p in declared if p.default is not p.empty}


def _state(estimator: Storable, values: Mapping[str, Any], encoder: Encoder) -> dict[str, Any]:
    names = parameter_defaults(type(estimator))
    return {
        "format_version": FORMAT_VERSION,
        "estimator": type(estimator).__name__,
        "parameters": encoder.fields({k: v for k, v in values.items() if k in names}),
        "attributes": encoder.fields({k: v for k, v in values.items() if k not in names}),
    }


def _estimator(state: Mapping[str, Any], arrays: Arrays) -> Storable:
    require("estimator" in state, "it holds no estimator, and may be part of a checkpoint")
    name = state["estimator"]
    require(name in _ESTIMATORS, f"this gpu-rf has no {name}. Upgrade gpu-rf")
    kind = _ESTIMATORS[name]
    unknown = sorted(state["parameters"].keys() - parameter_defaults(kind).keys())
    unknown += [key for key in state["attributes"] if not key.endswith("_") or hasattr(kind, key)]
    require(not unknown, f"this gpu-rf's {name} has no {', '.join(unknown)}. Upgrade gpu-rf")
    estimator = kind.__new__(kind)
    _fill(estimator, state, Decoder(kind._records, arrays))
    check_is_fitted(estimator)
    return estimator


def _fill(estimator: Storable, state: Mapping[str, Any], decoder: Decoder) -> None:
    # A parameter that is newer than the state takes its default.
    vars(estimator).update(parameter_defaults(type(estimator)))
    vars(estimator).update(decoder.fields(state["parameters"] | state["attributes"]))
    estimator._restore()
