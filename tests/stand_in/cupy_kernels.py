"""The few element-wise kernels of CuPy's own that gpu-rf and its tests launch, done by NumPy."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.stand_in.entry_points import CudaError, Status
from tests.stand_in.memory import access_to, array_at, block_at
from tests.stand_in.streams import Stream

_DTYPES = {"bool": "?", "float16": "f2", "float": "f4", "double": "f8", "signed char": "i1"}
for n_bytes, c_type in {1: "char", 2: "short", 4: "int", 8: "long long"}.items():
    _DTYPES |= {c_type: f"i{n_bytes}", f"unsigned {c_type}": f"u{n_bytes}"}


def _copy(source: Any, out: NDArray[Any]) -> None:
    np.copyto(out, source, casting="unsafe")


def _add(first: Any, second: Any, out: NDArray[Any]) -> None:
    np.add(first, second, out=out, casting="unsafe")


def _take(source: Any, indices: Any, block: int, inner: int, length: int, out: Any) -> None:
    """The axis has `length` places, each of `inner` values. `block` results share one pass."""
    place = np.arange(out.size).reshape(out.shape)
    out[...] = source.flat[(indices % length + place // block * length) * inner + place % inner]


_OPERATIONS = {"copy": _copy, "add": _add, "take": _take}


def queue(stream: Stream, name: str, source: str, arguments: list[bytes]) -> None:
    operation = name.removeprefix("cupy_").partition("__")[0]
    if operation not in _OPERATIONS:
        raise CudaError(Status.NOT_SUPPORTED, f"{name} has no stand-in")
    # The last parameter, which numbers the elements, is left out.
    declared = re.search(rf"void {name}\((.*), CIndexer", source)[1]
    types = re.findall(r"(?:const )?(?:CArray<([\w ]+),.*?>|([\w ]+)) \w+(?:, |$)", declared)
    operands = [_operand(*pair) for pair in zip(arguments[:-1], types, strict=True)]
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    if any(getattr(block_at(a.ctypes.data), "gpu", None) is not stream.gpu for a in arrays):
        raise CudaError(Status.ILLEGAL_ADDRESS, f"{name} is given memory of another GPU")
    accesses = [access_to(array, array is operands[-1]) for array in arrays]
    stream.add(name, lambda: _OPERATIONS[operation](*operands), accesses)


def _operand(argument: bytes, c_types: tuple[str, str]) -> Any:
    """A `CArray`, which is an address, a size, a shape and strides, or else a scalar."""
    of_array, of_scalar = c_types
    if of_scalar:
        return np.frombuffer(argument, _DTYPES[of_scalar])[0]
    address, _, *layout = np.frombuffer(argument, np.int64).tolist()
    shape, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    return array_at(address, shape or [1], _DTYPES[of_array], strides)
