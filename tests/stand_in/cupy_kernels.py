"""The few element-wise kernels of CuPy's own that gpu-rf and its tests launch, done by NumPy.

A name such as `cupy_copy__float16_float32` gives the operation and the operands' types.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.stand_in.entry_points import CudaError, Status
from tests.stand_in.memory import access_to, array_at, block_at
from tests.stand_in.streams import Stream


def _copy(source: Any, out: NDArray[Any]) -> None:
    np.copyto(out, source, casting="unsafe")


def _add(first: Any, second: Any, out: NDArray[Any]) -> None:
    np.add(first, second, out=out, casting="unsafe")


def _take(source: Any, indices: Any, block: int, inner: int, length: int, out: Any) -> None:
    """The axis has `length` places, each of `inner` values. `block` results share one pass."""
    place = np.arange(out.size).reshape(out.shape)
    out[...] = source.flat[(indices % length + place // block * length) * inner + place % inner]


_OPERATIONS = {"copy": _copy, "add": _add, "take": _take}


def queue(stream: Stream, name: str, arguments: list[bytes]) -> None:
    operation, _, type_names = name.removeprefix("cupy_").partition("__")
    if operation not in _OPERATIONS:
        raise CudaError(Status.NOT_SUPPORTED, f"{name} has no stand-in")
    types = type_names.split("_")
    if operation == "take":  # The name leaves out the parameters whose types are fixed.
        types[2:2] = ["int64"] * 3
    # The last argument numbers the elements.
    operands = [_operand(*pair, types) for pair in zip(arguments[:-1], types, strict=True)]
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    if any(getattr(block_at(a.ctypes.data), "gpu", None) is not stream.gpu for a in arrays):
        raise CudaError(Status.ILLEGAL_ADDRESS, f"{name} is given memory of another GPU")
    accesses = [access_to(array, array is operands[-1]) for array in arrays]
    stream.add(name, lambda: _OPERATIONS[operation](*operands), accesses)


def _operand(argument: bytes, type_name: str, types: list[str]) -> Any:
    """A scalar, or a `CArray`: an address, a size, a shape and strides."""
    if len(argument) <= 8:
        # A Python number has taken the result's type.
        return np.frombuffer(argument, types[-1] if type_name in ("int", "float") else type_name)[0]
    address, _, *layout = np.frombuffer(argument, np.int64).tolist()
    shape, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    return array_at(address, shape or [1], type_name, strides)
