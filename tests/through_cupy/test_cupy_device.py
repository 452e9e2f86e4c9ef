"""What the CuPy device does beyond the `Device` protocol."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from benchmarks.gpu import small_cases
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.kernels import kernels_of
from tests.through_cupy.support import Tensor

pytestmark = pytest.mark.gpu

KERNELS = kernels_of(str(Path(__file__).parents[1] / "emulator" / "faults.cu"))


@pytest.fixture
def gpu():
    device = cupy_device.open_device(0)
    with device.activate():
        yield device


@pytest.mark.parametrize("index", [0, pytest.param(1, marks=pytest.mark.stand_in)])
def test_a_small_case_of_every_kernel_equals_numpy(index):
    assert small_cases.check(cupy_device.open_device(index))


def test_a_budget_holds_until_the_last_view_goes(cupy):
    device = cupy_device.open_device(0, 4096)
    with device.activate():
        view = device.empty(3000, np.uint8)[5:]
        with pytest.raises(MemoryError, match="1,024 are left of max_device_memory=4,096"):
            cupy.cuda.alloc(1025)  # As a sort asks for its workspace.
        del view
        assert device.empty(256, "u8,u8").nbytes == 4096


def test_numbers_reach_a_kernel_in_its_own_types(gpu):
    x, table = gpu.zeros(1, np.uint32), gpu.upload(np.arange(10, 20, dtype=np.uint32))
    # CuPy alone would pass the index in one byte and `how` in eight.
    gpu.launch(KERNELS["touch"], np.int64(1), 1, x, table, np.uint8(7), 4, shared_bytes=32)
    assert gpu.download(x) == 17


def test_a_launch_refuses_what_cupy_would_let_through(gpu):
    with pytest.raises(TypeError, match="not C-contiguous"):
        gpu.launch(KERNELS["exchange"], 1, 32, gpu.zeros(64, np.uint32)[::2], 0)
    with pytest.raises(TypeError, match="expected a device array"):
        gpu.launch(KERNELS["exchange"], 1, 32, np.zeros(1, np.uint32), 0)


def test_threads_compile_a_file_once(cupy, monkeypatch):
    def launch(_):
        with (device := cupy_device.open_device(0)).activate():
            device.launch(KERNELS["diverge"], 1, 64, 0)

    def counted(*args, **options):
        compiled.append(args)
        return compile_module(*args, **options)

    compiled, compile_module = [], cupy.cuda.compiler._compile_module_with_cache
    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", counted)
    monkeypatch.setattr(cupy_device._gpu(0), "functions", {})
    monkeypatch.setattr(cupy_device._gpu(0), "modules", {})
    cupy.clear_memo()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(launch, range(8)))
    assert len(compiled) == 1


def test_the_callers_stream_and_ours_wait_for_each_other(cupy):
    device = cupy_device.open_device(0)
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(2**22, np.uint32)
        for _ in range(100):
            array += 1
        with device.activate():
            device.cumsum(device.adopt(array))
        assert array[-1:].get() == 100 * 2**22


def test_a_result_takes_the_callers_array_type(gpu, monkeypatch):
    library = ModuleType("tensors")
    library.from_dlpack = lambda array: ("tensor", array)
    monkeypatch.setitem(sys.modules, "tensors", library)
    tensor = type("Tensor", (), {"__module__": "tensors.core"})
    result = gpu.zeros(4, np.uint32)
    for like in (tensor(), type("Subclass", (tensor,), {})()):
        assert gpu.export(result, like)[0] == "tensor"
    assert gpu.export(result, Tensor(result)).array is result
    assert gpu.export(result, result) is gpu.export(result, object()) is result


def test_a_profile_names_and_times_each_launch(gpu):
    array = gpu.zeros(1000, np.uint32)
    with cupy_device.timed_launches() as times:
        gpu.sort(array)
        gpu.cumsum(array)
        gpu.launch(KERNELS["diverge"], 1, 64, 0)
    gpu.sort(array)
    assert [name for name, seconds in times if seconds > 0] == ["sort", "cumsum", "diverge"]


def test_an_old_cupy_is_refused(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    with pytest.raises(ImportError, match=r"13\.6\.0 is too old"):
        cupy_device.check_gpu(0)
