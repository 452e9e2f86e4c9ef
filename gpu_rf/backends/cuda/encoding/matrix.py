"""The host side of kernels/primitives/matrix.cuh."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.core.values import value_dtype
from gpu_rf.kernels import struct_dtype


def matrix_arguments(X: DeviceArray, transpose: bool = False) -> tuple[DeviceArray, NDArray[Any]]:
    """A 2-D device array, or its transpose, as the arguments `const void* data, Matrix X`."""
    axes = slice(None, None, -1 if transpose else 1)
    fields = (*X.strides[axes], *X.shape[axes], X.dtype.itemsize, ord(X.dtype.kind))
    return X, np.array(fields, struct_dtype("primitives/matrix.cuh", "Matrix"))


def key_dtype(input_dtype: DTypeLike) -> np.dtype[Any]:
    """The narrowest keys that can stand for entries of this dtype."""
    return np.dtype(f"u{value_dtype(input_dtype).itemsize}")


def unsigned_type(dtype: np.dtype[Any]) -> str:
    """What kernels call the unsigned integer of this dtype's width."""
    return f"u{8 * dtype.itemsize}"
