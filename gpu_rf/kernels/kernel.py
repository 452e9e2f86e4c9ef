"""A kernel as host code sees it, and the check that stands before every launch."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.kernels.declarations import Declarations, Parameter
from gpu_rf.kernels.source import Variant, declared_defines

MAX_BLOCKS = 2**31 - 1
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024

# Says whether an array is C-contiguous. It raises TypeError for all but one device's own arrays.
ArrayCheck = Callable[[Any], bool]
_Converter = Callable[[Any, ArrayCheck], Any]


class Kernel:
    """An `extern "C" __global__` function, in one variant of one `.cu` file."""

    def __init__(
        self, variant: Variant, name: str, max_threads: int, parameters: tuple[Parameter, ...]
    ) -> None:
        self.variant = variant
        self.name = name
        self.max_threads = min(max_threads, MAX_THREADS)
        self.parameters = parameters
        self._converters = tuple(map(_converter, parameters))

    def __repr__(self) -> str:
        return f"<Kernel {self.name} of {self.variant}>"

    def checked_arguments(
        self,
        n_blocks: int,
        n_threads: int,
        shared_bytes: int,
        args: Sequence[Any],
        is_contiguous: ArrayCheck,
    ) -> tuple[Any, ...]:
        """Check a launch, as CuPy does not, and convert each number to its parameter's type."""
        if not 0 <= operator.index(n_blocks) <= MAX_BLOCKS:
            raise ValueError(f"{self.name}: {n_blocks} blocks; the limit is {MAX_BLOCKS}")
        if not 1 <= operator.index(n_threads) <= self.max_threads:
            raise ValueError(f"{self.name}: {n_threads} threads; it takes 1 to {self.max_threads}")
        if not 0 <= operator.index(shared_bytes) <= MAX_SHARED_BYTES:
            raise ValueError(
                f"{self.name}: {shared_bytes} bytes of shared memory; "
                f"the limit is {MAX_SHARED_BYTES}"
            )
        if len(args) != len(self._converters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise TypeError(
                f"{self.name} takes {len(self.parameters)} arguments ({names}), not {len(args)}"
            )
        converted = []
        try:
            for convert, value in zip(self._converters, args, strict=True):
                converted.append(convert(value, is_contiguous))
        except (TypeError, OverflowError) as error:
            name = self.parameters[len(converted)].name
            raise type(error)(f"{self.name}, argument {name}: {error}") from None
        return tuple(converted)


@cache
def kernels_of(file: str, **defines: object) -> Mapping[str, Kernel]:
    """The kernels of one variant of a file, by name. Nothing is compiled until a launch."""
    chosen = {
        name: str(int(value) if isinstance(value, int) else value)
        for name, value in defines.items()
    }
    declared = declared_defines(file)
    if chosen.keys() != declared.keys() or any(chosen[key] not in declared[key] for key in chosen):
        raise ValueError(f"{file} declares the variants {declared}, which {chosen} is not one of")
    variant = Variant(file, tuple(sorted(chosen.items())))
    kernels = (Kernel(variant, *found) for found in Declarations(variant.source).kernels())
    return MappingProxyType({kernel.name: kernel for kernel in kernels})


@cache
def struct_dtype(file: str, name: str, **defines: object) -> np.dtype[Any]:
    """The dtype with the layout of a plain struct that a file, or a header of it, declares."""
    return _declarations(file, **defines).dtype(name)


def new_struct(file: str, name: str, /, **fields: Any) -> NDArray[np.void]:
    """A struct to pass by value, with these fields set and the others zero."""
    struct = np.zeros((), struct_dtype(file, name))
    for field, value in fields.items():
        struct[field] = value
    return struct


@cache
def constant(file: str, name: str) -> int:
    """The value of an integer constant or enum member that a file, or a header of it, declares."""
    return _declarations(file).constant(name)


@cache
def _declarations(file: str, **defines: object) -> Declarations:
    variant = Variant(file, tuple((key, str(value)) for key, value in defines.items()))
    return Declarations(variant.source)


def _converter(parameter: Parameter) -> _Converter:
    dtype = parameter.dtype
    if parameter.is_pointer or dtype is None:
        return _pointer_converter(dtype, any_strides=dtype is None and parameter.is_const)
    if dtype.names:
        return _struct_converter(dtype)
    if dtype.kind == "f":
        return _float_converter(dtype)
    return _integer_converter(dtype)


def _pointer_converter(dtype: np.dtype[Any] | None, any_strides: bool) -> _Converter:
    def convert(array: Any, is_contiguous: ArrayCheck) -> Any:
        if array is None:
            return None
        if not is_contiguous(array) and not any_strides:
            raise TypeError("the array is not C-contiguous")
        if dtype is not None and array.dtype is not dtype and array.dtype != dtype:
            raise TypeError(f"expected an array of {dtype}, not of {array.dtype}")
        return array

    return convert


def _struct_converter(dtype: np.dtype[Any]) -> _Converter:
    def convert(value: Any, _: ArrayCheck) -> Any:
        if not isinstance(value, np.ndarray) or value.ndim or value.dtype != dtype:
            raise TypeError(f"expected a 0-d NumPy array of {dtype}")
        return value

    return convert


def _float_converter(dtype: np.dtype[Any]) -> _Converter:
    scalar, largest = dtype.type, float(np.finfo(dtype).max)

    def convert(value: Any, _: ArrayCheck) -> Any:
        if not isinstance(value, (float, int, np.floating, np.integer)):
            raise TypeError(f"expected a number, not {type(value).__name__}")
        if largest < abs(float(value)) < np.inf:
            raise OverflowError(f"{value} does not fit in {dtype}")
        return scalar(value)

    return convert


def _integer_converter(dtype: np.dtype[Any]) -> _Converter:
    scalar = dtype.type
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def convert(value: Any, _: ArrayCheck) -> Any:
        if type(value) is not int:
            if not isinstance(value, (int, np.integer, np.bool_)):
                raise TypeError(f"expected an integer, not {type(value).__name__}")
            value = int(value)
        if not low <= value <= high:
            raise OverflowError(f"{value} does not fit in {dtype}")
        return scalar(value)

    return convert
