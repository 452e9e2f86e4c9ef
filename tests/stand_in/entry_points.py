"""Puts Python functions in the place of CUDA's C functions.

From 14.3, CuPy calls CUDA through `cuda.bindings`, whose function pointers it copies from a table
of capsules as it is imported. The pointers in those capsules are swapped before that.
"""

import atexit
import ctypes
import gc
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

# The C types of parameters. A function gets them as Python values, and writes `out[0]`.
Int, Unsigned, Text = ctypes.c_int, ctypes.c_uint, ctypes.c_char_p
Size = Address = Handle = ctypes.c_size_t
Out = ctypes.POINTER

# These need no driver, so the real ones stay.
_KEPT = re.compile(r"make_|get|cudaGetError|cudaRuntimeGetVersion")


class Status(IntEnum):
    """The runtime and the driver use the same numbers."""

    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    LAUNCH_FAILURE = 719
    NOT_SUPPORTED = 801
    UNKNOWN = 999


class CudaError(Exception):
    """The status that a call returns. A `fault` is printed, since a status holds no text."""

    def __init__(self, status: Status, fault: str = "") -> None:
        self.status, self.fault = status, fault


_functions: dict[str, Callable[..., None]] = {}
_lock = threading.RLock()


def entry_point(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Answer the C functions of these names. Parameters after the last used may be left out."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        _functions.update(dict.fromkeys(names, exclusively()(function)))
        return function

    return register


@contextmanager
def exclusively() -> Iterator[None]:
    """One call at a time. A collection could free an array, and so start a call within a call."""
    with _lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


def as_c_function(function: Callable[..., None]) -> int:
    """The address of a C function that takes the annotated types, and returns a `Status`."""
    has_exited: list[bool] = []
    atexit.register(has_exited.append, True)

    def call(*arguments: Any) -> int:
        if has_exited:  # CuPy frees its objects after this package has been torn down.
            return 0
        try:
            function(*arguments)
        except CudaError as error:
            if error.fault:
                print(f"Stand-in GPU: {error.fault}", file=sys.stderr)
            return error.status
        except BaseException:
            traceback.print_exc()
            return Status.UNKNOWN
        return Status.SUCCESS

    types = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    callback = ctypes.CFUNCTYPE(Int, *types)(call)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # It must outlive every module.
    return ctypes.cast(callback, ctypes.c_void_p).value


def replace_cudas() -> None:
    from cuda.bindings import cydriver, cyruntime

    for name, capsule in (cyruntime.__pyx_capi__ | cydriver.__pyx_capi__).items():
        if not _KEPT.match(name):
            address = as_c_function(_functions.get(name) or _refusal(name))
            ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), Address(address))


def _refusal(name: str) -> Callable[[], None]:
    def refuse() -> None:
        raise CudaError(Status.NOT_SUPPORTED, f"{name} has no stand-in")

    return refuse


_STATUS_NAMES = {status: status.name.encode() for status in Status}


@entry_point("cuGetErrorName", "cuGetErrorString")
def name_status(status: Int, name: Out(Text)) -> None:
    name[0] = _STATUS_NAMES[status]


@entry_point("cudaGetLastError")
def forget_last_error() -> None:
    """Every error is returned by the call that meets it, so none is kept."""
