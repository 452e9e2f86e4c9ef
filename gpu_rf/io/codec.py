"""Plain data as JSON values and named arrays, and back. Decoding builds only listed types."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from gpu_rf.file_errors import require
from gpu_rf.forest import Forest
from gpu_rf.forest_checks import check_forest
from gpu_rf.io.archive import Arrays

# By tag: a type, how to write a value of it, and how to read that. Subclasses come first.
SIMPLE: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda t: timedelta(*t),
    ),
}


class Encoder:
    """`records` are the dataclasses, named tuples and enums that may occur.

    `for_pickle` leaves values of other types as they are. Otherwise each becomes the plain value
    that it stands for, or is refused.
    """

    def __init__(self, records: Iterable[type], for_pickle: bool = False) -> None:
        self._records, self._for_pickle = set(records), for_pickle
        self.arrays: dict[str, NDArray[Any]] = {}

    def fields(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        return {name: self.value(value, prefix + name) for name, value in values.items()}

    def value(self, value: Any, name: str) -> Any:
        """`name` says where the value lies, and names its arrays."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return self._items(value, name)
        if kind is tuple:
            return {"tuple": self._items(value, name)}
        if kind is dict:
            return {"dict": self._items(map(list, value.items()), name)}
        if kind in self._records:
            return {"record": [kind.__name__, self.fields(_fields_of(value), f"{name}.")]}
        if kind in (np.ndarray, np.memmap):
            return self._array(np.asarray(value), name)
        if isinstance(value, np.generic):
            return {"scalar": [value.dtype.str, np.asarray(value).tobytes().hex()]}
        if self._for_pickle:
            return {"object": value}
        return self._other(value, name)

    def _items(self, items: Iterable[Any], name: str) -> list[Any]:
        return [self.value(item, f"{name}.{index}") for index, item in enumerate(items)]

    def _array(self, array: NDArray[Any], name: str) -> dict[str, Any]:
        if array.dtype.kind in "OT":
            return {"objects": [array.dtype.kind, list(array.shape), self._items(array.flat, name)]}
        self.arrays[name] = array
        return {"array": name}

    def _other(self, value: Any, name: str) -> Any:
        for tag, (kind, write, _) in SIMPLE.items():
            if isinstance(value, kind):
                return {tag: write(value)}
        if isinstance(value, Mapping):
            return self.value(dict(value), name)
        if isinstance(value, list | tuple | range | set | frozenset):
            return self._items(value, name)
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value), name)
        raise TypeError(
            f"A model file holds plain data, and {name} is a {type(value).__name__}. Use numbers "
            "or text there, or pickle the estimator."
        )


class Decoder:
    """Every `Forest` is validated as it is built."""

    def __init__(self, records: Iterable[type], arrays: Arrays, for_pickle: bool = False) -> None:
        self._records = {record.__name__: record for record in records}
        self._arrays, self._for_pickle = arrays, for_pickle

    def fields(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in stored.items()}

    def value(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return list(map(self.value, stored))
        if not isinstance(stored, dict):
            return stored
        ((tag, content),) = stored.items()
        match tag:
            case "tuple":
                return tuple(map(self.value, content))
            case "dict":
                return dict(map(self.value, content))
            case "record":
                return self._record(*content)
            case "array":
                return self._arrays[content]
            case "objects":
                kind, shape, items = content
                objects = np.fromiter(map(self.value, items), object, len(items)).reshape(shape)
                return objects.astype("T") if kind == "T" else objects
            case "scalar":
                dtype, raw = np.dtype(content[0]), bytes.fromhex(content[1])
                return np.frombuffer(raw, dtype)[0] if dtype.itemsize else dtype.type()
            case "object" if self._for_pickle:
                return content
        require(tag in SIMPLE, f"it holds a value of the unknown type {tag!r}")
        return SIMPLE[tag][2](content)

    def _record(self, name: str, fields: Mapping[str, Any]) -> Any:
        require(name in self._records, f"it holds a value of the unknown type {name!r}")
        if name == "Criterion":
            return list(self._records[name])[fields["value"]]  # type: ignore[call-overload]
        record = self._records[name](**self.fields(fields))
        if isinstance(record, Forest):
            check_forest(record)
        return record


def _fields_of(record: Any) -> Mapping[str, Any]:
    """The arguments that build it again."""
    if isinstance(record, Enum):
        return {"value": list(type(record)).index(record)}
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
