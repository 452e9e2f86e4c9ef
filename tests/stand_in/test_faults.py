"""The stand-in catches the host's mistakes, and lets their sound twins through."""

from pathlib import Path

import numpy as np
import pytest

from gpu_rf.kernels import COMPILE_OPTIONS, Variant

pytestmark = pytest.mark.stand_in

SOURCE = Variant(str(Path(__file__).parents[1] / "emulator" / "faults.cu")).source


@pytest.fixture
def cupy():
    import cupy

    yield cupy
    cupy.cuda.Device().synchronize()


@pytest.fixture
def fails(capfd):
    def check(work, message):
        with pytest.raises(RuntimeError):
            work()
        assert message in capfd.readouterr().err

    return check


def test_a_missing_wait_between_streams_is_a_race(cupy, fails):
    first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with first:
        array = cupy.zeros(4, np.int32)
    fails(lambda: array.get(second), "race: a copy is not ordered after a memset")
    second.wait_event(first.record())
    assert array.get(second).tolist() == [0] * 4


def test_blocking_streams_wait_for_the_legacy_stream(cupy):
    assert cupy.zeros(4, np.int32).get(cupy.cuda.Stream()).tolist() == [0] * 4


def test_work_runs_only_when_the_host_waits(cupy):
    import cupyx

    host = cupyx.zeros_pinned(4, np.int32)
    cupy.asarray(np.ones(4, np.int32)).get(out=host, blocking=False)
    assert not host.any()
    cupy.cuda.get_current_stream().synchronize()
    assert host.all()


def test_a_launch_is_held_to_its_cubin(cupy, fails):
    exchange = cupy.RawKernel(SOURCE, "exchange", COMPILE_OPTIONS)
    x, sound = cupy.zeros(32, np.uint32), np.uint32(0)
    fails(lambda: exchange((1,), (33,), (x, sound)), "is given 33 threads")
    fails(lambda: exchange((1,), (32,), (x, sound), shared_mem=49153), "49153 bytes")
    with cupy.cuda.Device(1):
        fails(lambda: exchange((1,), (32,), (x, sound)), "x is not memory of cuda:1")
    exchange((1,), (32,), (x, sound))
    assert x.get().tolist() == [lane ^ 1 for lane in range(32)]


def test_a_kernels_fault_comes_at_the_next_wait(cupy, fails):
    cupy.RawKernel(SOURCE, "diverge", COMPILE_OPTIONS)((1,), (64,), (np.uint32(1),))
    fails(cupy.cuda.Device().synchronize, "divergent barrier")


def test_a_copy_stays_within_its_allocation(cupy, fails):
    with cupy.cuda.using_allocator(None):
        memory = cupy.cuda.alloc(16)
    host = np.zeros(17, np.uint8)
    fails(lambda: memory.copy_from_host(host.ctypes.data, 17), "17 bytes run past an allocation")
    memory.copy_from_host(host.ctypes.data, 16)


def test_a_call_with_no_stand_in_is_named(cupy, fails):
    fails(lambda: cupy.cuda.runtime.deviceGetLimit(0), "cudaDeviceGetLimit has no stand-in")
    fails(lambda: cupy.zeros(4) * 2, "cupy_multiply")
