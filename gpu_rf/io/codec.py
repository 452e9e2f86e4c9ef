"""Plain data as JSON values and named arrays, and back. Decoding builds only the types here."""

import math
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from gpu_rf.io.archive import Arrays
from gpu_rf.io.errors import require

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


def encode(value: Any, arrays: dict[str, NDArray[Any]], path: str = "") -> Any:
    """`value` as JSON. Its arrays are added to `arrays`, each named for the path that leads to it.

    What JSON has no type for becomes `{"$tag": content}`.
    """
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if isinstance(value, np.generic):
        return {"$scalar": [value.dtype.str, np.asarray(value).tobytes().hex()]}
    if isinstance(value, Mapping):
        # Any other key could pass for a tag, or give two arrays the same path.
        if all(type(key) is str and key.isidentifier() for key in value):
            return {k: encode(v, arrays, f"{path}.{k}".lstrip(".")) for k, v in value.items()}
        return {"$dict": _encode_items(map(list, value.items()), arrays, path)}
    if isinstance(value, list | tuple | range | set | frozenset):
        items = _encode_items(value, arrays, path)
        return {"$tuple": items} if kind is tuple else items
    for tag, (simple, write, _) in SIMPLE.items():
        if isinstance(value, simple):
            return {f"${tag}": write(value)}
    if not hasattr(value, "__array__"):
        raise TypeError(
            f"A model file holds plain data, and {path} is a {kind.__name__}. Use numbers or text "
            "there, or pickle the estimator."
        )
    array = np.asarray(value)
    if array.dtype.kind in "OT":
        items = _encode_items(array.flat, arrays, path)
        return {"$objects": [array.dtype.kind, list(array.shape), items]}
    arrays[path] = array
    return {"$array": path}


def _encode_items(items: Iterable[Any], arrays: dict[str, NDArray[Any]], path: str) -> list[Any]:
    return [encode(item, arrays, f"{path}.{index}") for index, item in enumerate(items)]


def decode(stored: Any, arrays: Arrays) -> Any:
    """The value that `encode` was given."""
    if isinstance(stored, list):
        return [decode(item, arrays) for item in stored]
    if not isinstance(stored, dict):
        return stored
    values = {key: decode(item, arrays) for key, item in stored.items()}
    key = next(iter(values), "")
    return untag(key[1:], values[key], arrays) if key.startswith("$") else values


def untag(tag: str, content: Any, arrays: Arrays) -> Any:
    """The value that a tag and its decoded content stand for."""
    match tag:
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "array":
            return arrays[content]
        case "objects":
            kind, shape, items = content
            objects = np.fromiter(items, object, len(items)).reshape(shape)
            return objects.astype("T") if kind == "T" else objects
        case "scalar":
            dtype, raw = np.dtype(content[0]), bytes.fromhex(content[1])
            return np.frombuffer(raw, dtype)[0] if dtype.itemsize else dtype.type()
    require(tag in SIMPLE, f"it holds a value of the unknown type {tag!r}")
    return SIMPLE[tag][2](content)
