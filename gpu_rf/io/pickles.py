"""Pickles that name a class as users import it, so that its code is free to move.

Setting a class's `__module__` would do that too, but `inspect.getsource` could no longer find it.
"""

from importlib import import_module
from typing import Any

from gpu_rf.io import file_schema, migrations
from gpu_rf.io.errors import reading, require

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def pickle_under(module: str, *classes: type) -> None:
    """Pickle instances of these classes by their names in a public module."""
    for kind in classes:
        _pickle_as(f"{module}.{kind.__name__}", kind)


def reduced(value: Any, kind: type | None = None) -> tuple[Any, ...]:
    """What `__reduce__` returns, to pickle `value` as its own class or as `kind`."""
    kind = kind or type(value)
    if kind in _NAMES:
        return _blank_instance, (_NAMES[kind],), value.__getstate__()
    return object.__new__, (kind,), value.__getstate__()  # A user's subclass.


def _blank_instance(name: str) -> Any:
    """Pickles call this as `gpu_rf._blank_instance`, so that name must stay."""
    if name not in _CLASSES and name.startswith("gpu_rf.dask."):
        import_module("gpu_rf.dask")
    with reading("This pickle"):
        require(name in _CLASSES, f"this gpu-rf has no {name}. Upgrade gpu-rf")
    return object.__new__(_CLASSES[name])


_blank_instance.__module__ = "gpu_rf"


def _pickle_as(name: str, kind: Any) -> None:
    _CLASSES[name], _NAMES[kind] = kind, name
    kind.__reduce__ = reduced


def _pickle_record(name: str, record: file_schema.Record) -> None:
    """Its class lies in a layer that knows nothing of storage, so it gets these methods here."""

    def get_state(value: Any) -> dict[str, Any]:
        return {"format_version": file_schema.FORMAT_VERSION, **record.write(value)}

    def set_state(value: Any, state: dict[str, Any]) -> None:
        with reading(f"This {record.name}"):
            vars(value).update(vars(record.read(migrations.pickled_fields(state))))

    kind: Any = record.build
    kind.__getstate__, kind.__setstate__ = get_state, set_state
    _pickle_as(name, kind)


_pickle_record("gpu_rf.forest.Forest", file_schema.FOREST)
# These have no public name, and go by their keys.
_pickle_record("columns", file_schema.COLUMNS)
_pickle_record("rules", file_schema.RULES)
_pickle_record("ranked_rows", file_schema.RANKED_ROWS)
