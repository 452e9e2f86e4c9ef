import sys

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from gpu_rf.backends import selection
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.training import pace
from tests.emulator import EmulatedDevice

GPU_PROBLEM = selection.Gpus().problem(0)
HAS_GPU = GPU_PROBLEM is None
HAS_STAND_IN = HAS_GPU and "tests.stand_in.gpus" in sys.modules
DEVICES = ["emulator", *([pytest.param("gpu", marks=pytest.mark.gpu)] if HAS_GPU else [])]


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if CuPy finds no GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs through CuPy, on a GPU or on the stand-in")
    config.addinivalue_line("markers", "stand_in: needs two stand-in GPUs")
    if config.getoption("--require-gpu") and not HAS_GPU:
        raise pytest.UsageError(f"cuda:0 can't be used: {GPU_PROBLEM.cause}")


def pytest_report_header():
    gpu = "a stand-in GPU" if HAS_STAND_IN else "cuda:0"
    return "devices: the emulator" + (f" and {gpu}" if HAS_GPU else " only")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("stand_in") and not (HAS_STAND_IN and cupy_device.count_gpus() > 1):
        pytest.skip("needs two stand-in GPUs")


@pytest.fixture
def unpaced(monkeypatch):
    """A checkpoint's parts are the backend's own batches, whatever time they take."""
    monkeypatch.setattr(pace, "monotonic", lambda: 0.0)
    monkeypatch.setattr(pace, "FIRST_SIZE", 10**6)


@pytest.fixture
def emulator():
    return EmulatedDevice()


@pytest.fixture(params=DEVICES)
def device(request, emulator):
    """The emulator, and the real GPU where there is one. It is active on the test's thread."""
    chosen = emulator if request.param == "emulator" else cupy_device.open_device(0)
    with chosen.activate():
        yield chosen


@pytest.fixture
def cuda(device, request):
    """`device`, as the one that `device="cuda"` and `"auto"` find."""
    if isinstance(device, EmulatedDevice):
        request.getfixturevalue("emulated_cuda")
    return device


@pytest.fixture
def emulated_cuda(emulator, monkeypatch):
    """The same for the emulator alone. `max_device_memory` gives a handle with that budget."""

    def check_gpu(index):
        if index != emulator.index:
            raise IndexError("this process sees 1 GPU(s), numbered from 0")

    monkeypatch.setattr(selection, "_gpus", selection.Gpus())
    monkeypatch.setattr(cupy_device, "check_gpu", check_gpu)
    monkeypatch.setattr(cupy_device, "count_gpus", lambda: 1)
    monkeypatch.setattr(
        cupy_device, "open_device", lambda index, max_memory=None: emulator.within(max_memory)
    )
    return emulator


@pytest.fixture
def user_array(device):
    """Makes a caller's array on `device`, with the values and strides of a NumPy array."""
    if isinstance(device, EmulatedDevice):
        return device.user_array

    def on_gpu(host):
        import cupy

        begin, end = byte_bounds(host)
        offset = host.ctypes.data - begin
        memory = np.zeros(end - begin, np.uint8)
        np.ndarray(host.shape, host.dtype, memory, offset, host.strides)[...] = host
        return cupy.ndarray(host.shape, host.dtype, cupy.array(memory).data + offset, host.strides)

    return on_gpu
