"""The `doctor` command, which checks that the GPUs work."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from time import perf_counter
from typing import Any

import click
import numpy as np
import pynvml

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.selection import GpuUnavailableError, select_backend
from gpu_rf.cli.console import show_rows

# More than the rows of a node whose ranges are measured, so that the kernels for large nodes run.
TRIAL_ROWS = 6000


@click.command()
def doctor() -> None:
    """Check the driver, CuPy and each GPU, and say how to mend what is wrong."""
    facts = [("gpu-rf", version("gpu-rf")), ("python", platform.python_version()), *_hardware()]
    show_rows([*facts, *cupy_device.versions().items()])
    expected = _trial("cpu")
    show_rows([("cpu", "works")])
    select_backend("cuda")
    faults = []
    for device in (f"cuda:{index}" for index in range(cupy_device.count_gpus())):
        started = perf_counter()
        if fault := _fault(device, expected):
            faults.append(fault)
        else:
            seconds = perf_counter() - started
            show_rows([(device, f"grows and predicts as the CPU does ({seconds:.1f} s)")])
    if faults:
        raise GpuUnavailableError("\n".join(faults))


def _hardware() -> Iterator[tuple[str, str]]:
    """Describe the driver and every GPU that NVML lists, whether or not CUDA may use it."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        yield "driver", f"none ({error})"
        return
    try:
        yield "driver", pynvml.nvmlSystemGetDriverVersion()
        for index in range(pynvml.nvmlDeviceGetCount()):
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
            name = pynvml.nvmlDeviceGetName(card)
            yield f"GPU {index}", f"{name}, compute capability {major}.{minor}, {_memory(card)}"
    except pynvml.NVMLError as error:
        yield "NVML", str(error)
    finally:
        pynvml.nvmlShutdown()


def _memory(card: Any) -> str:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(card)
    except pynvml.NVMLError:  # As for a part of a divided card.
        return "memory unknown"
    return f"{memory.free / 2**30:.1f} of {memory.total / 2**30:.1f} GiB free"


def _fault(device: str, expected: list[Any]) -> str | None:
    try:
        found = _trial(device)
    except GpuUnavailableError as error:
        return str(error)
    except MemoryError:
        return f"{device} has no free memory. See what holds it with nvidia-smi."
    except Exception as error:
        return (
            f"{device} failed ({type(error).__name__}: {error}). Check the card with nvidia-smi, "
            "and empty the kernel cache (CUPY_CACHE_DIR, or ~/.cupy/kernel_cache)."
        )
    if all(map(np.array_equal, found, expected)):
        return None
    return (
        f"{device} gives other results than the CPU. Train with --device cpu, check the card for "
        "memory errors with nvidia-smi -q, and report this with the lines above."
    )


def _trial(device: str) -> list[Any]:
    """The trees and predictions of a small classifier and a small regressor."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(TRIAL_ROWS, 5)).astype(np.float32)
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=TRIAL_ROWS)
    X[::17, 1] = np.nan
    parameters: dict[str, Any] = {"max_depth": 8, "random_state": 0, "device": device}
    classifier = RandomForestClassifier(2, **parameters).fit(X, np.digitize(y, [-1, 1]))
    regressor = RandomForestRegressor(1, bootstrap=False, **parameters).fit(X, y)
    trees = [*classifier.forest_.arrays().values(), *regressor.forest_.arrays().values()]
    return [*trees, classifier.predict_proba(X), regressor.predict(X)]
