"""The hardware of a run, and meters for its memory and energy."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from threading import Event, Thread

import joblib
import numpy as np
import pynvml

POLL_SECONDS = 0.005
STAND_IN_WARNING = (
    "NOT A GPU MEASUREMENT. A stand-in ran these kernels in an emulator, so no time here says "
    "anything about a GPU."
)


class Card:
    """A GPU as NVML sees it. Memory and energy are the whole card's, whoever uses it."""

    def __init__(self, pci_bus_id: str) -> None:
        # NVML's indices ignore CUDA_VISIBLE_DEVICES.
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)

    def describe(self) -> dict[str, str]:
        memory = pynvml.nvmlDeviceGetMemoryInfo(self._handle).total
        return {
            "gpu": pynvml.nvmlDeviceGetName(self._handle),
            "gpu memory": f"{memory / 2**30:.0f} GiB",
            "driver": pynvml.nvmlSystemGetDriverVersion(),
        }

    def used_bytes(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._handle).used)

    def joules(self) -> float | None:
        """The energy counter, which not every card has."""
        try:
            return pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000
        except pynvml.NVMLError:
            return None


def gpu_name() -> str:
    """The name of the first GPU, as CuPy sees it."""
    return import_module("cupy").cuda.runtime.getDeviceProperties(0)["name"].decode()


def is_stand_in(gpu: str) -> bool:
    """Whether a GPU of this name is the tests' stand-in for CUDA."""
    return "stand-in" in gpu.lower()


def labelled(section: str, gpu: str) -> str:
    """A section of a report, led by a warning if the GPU that it comes from is a stand-in."""
    return f"**{STAND_IN_WARNING}**\n\n{section}" if is_stand_in(gpu) else section


def describe(device: str) -> dict[str, str]:
    """With `pci bus id` only if NVML can read the card."""
    cpu = re.search(r"model name\s*: (.*)", _proc_text("cpuinfo"))
    machine = {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": str(joblib.cpu_count()),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    if device == "cpu":
        return machine
    cupy = import_module("cupy")
    machine |= {"cupy": cupy.__version__, "gpu": gpu_name()}
    if is_stand_in(machine["gpu"]):
        # NVML would describe whatever real card the machine has.
        return machine | {"warning": STAND_IN_WARNING}
    pci_bus_id = cupy.cuda.runtime.deviceGetPCIBusId(0)
    try:
        return machine | Card(pci_bus_id).describe() | {"pci bus id": pci_bus_id}
    except pynvml.NVMLError as error:
        return machine | {"nvml": str(error)}


@dataclass
class Peak:
    """The most memory in use, above what was in use before. None where it can't be read."""

    host_bytes: int | None = None
    gpu_bytes: int | None = None


@contextmanager
def peak_memory(card: Card | None) -> Iterator[Peak]:
    """The host's figure is the process's high-water mark, so use this early in a new process."""
    peak, done = Peak(), Event()
    host_before = _status_bytes("VmRSS")
    readings = [card.used_bytes()] if card else []

    def poll() -> None:
        while card and not done.wait(POLL_SECONDS):
            readings.append(card.used_bytes())

    poller = Thread(target=poll)
    poller.start()
    try:
        yield peak
    finally:
        done.set()
        poller.join()
    host_most = _status_bytes("VmHWM")
    if host_before and host_most:
        peak.host_bytes = host_most - host_before
    if card:
        peak.gpu_bytes = max(*readings, card.used_bytes()) - readings[0]


def _status_bytes(field: str) -> int | None:
    # `getrusage` would not do: a child's maximum starts at its parent's.
    found = re.search(rf"{field}:\s*(\d+) kB", _proc_text("self/status"))
    return int(found[1]) * 1024 if found else None


def _proc_text(name: str) -> str:
    path = Path("/proc", name)
    return path.read_text() if path.exists() else ""
