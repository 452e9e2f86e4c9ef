"""The `Device` protocol, which the emulator and a real GPU must both keep."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.cuda import cupy_device

MATRIX = np.arange(60, dtype=np.float32).reshape(6, 10)
LAYOUTS = {"C": MATRIX, "F": MATRIX.T, "strided": MATRIX[::-2, 1::3], "empty": MATRIX[:0]}


@pytest.mark.parametrize("host", [*LAYOUTS.values(), np.array(3)], ids=[*LAYOUTS, "0-d"])
def test_upload_and_download(device, host):
    assert_array_equal(device.download(device.upload(host)), host, strict=True)


def test_copy_and_zeros(device):
    target = device.zeros(5, np.uint32)
    device.copy(target[1:3], device.upload(np.array([7, 8], np.uint32)).view(np.uint8))
    assert device.download(target).tolist() == [0, 7, 8, 0, 0]
    with pytest.raises(ValueError, match="cannot copy"):
        device.copy(target, device.zeros(4, np.uint32))
    with pytest.raises(TypeError, match="contiguous"):
        device.download(target[::2])


@pytest.mark.parametrize("size", [0, 1, 5000])
@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.int64, np.uint64])
def test_sorts_and_running_sums_of_a_slice(device, dtype, size):
    host = np.random.default_rng(0).integers(100, size=size + 2).astype(dtype)
    array = device.upload(host)
    order = device.download(device.argsort(array[1:-1]))
    assert_array_equal(order, host[1:-1].argsort(kind="stable"), strict=True)
    device.sort(array[1:-1])
    device.cumsum(array[1:-1])
    host[1:-1] = np.sort(host[1:-1]).cumsum(dtype=dtype)
    assert_array_equal(device.download(array), host)


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_a_callers_array_is_adopted_where_it_lies(device, user_array, layout):
    host = LAYOUTS[layout]
    array = user_array(host)
    adopted = device.adopt(array)
    assert (adopted.shape, adopted.strides) == (host.shape, host.strides)
    assert device.address(adopted) == device.address(device.adopt(array))
    assert_array_equal(device.fetch(array), host)
    assert type(device.export(device.zeros(3, np.float64), array)) is type(array)


def test_half_precision_is_widened(device, user_array):
    adopted = device.adopt(user_array(MATRIX.astype(np.float16)))
    assert_array_equal(device.download(adopted), MATRIX, strict=True)


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_columns_are_taken_in_their_own_precision(device, user_array, layout):
    host, columns = LAYOUTS[layout], np.array([0, 2])
    taken = device.take_columns(user_array(host), columns)
    assert_array_equal(device.fetch(taken), host[:, columns], strict=True)


def test_a_budget_counts_arrays_and_workspace(cuda):
    device = cupy_device.open_device(0, 2**20)
    assert device == cupy_device.open_device(0, 2**20) != cupy_device.open_device(0)
    with device.activate():
        held = device.zeros(3 * 2**16, np.uint32)
        assert device.free_memory() == 2**18
        with pytest.raises(MemoryError):
            device.empty(2**18 + 1, np.uint8)
        with pytest.raises(MemoryError):
            device.argsort(held)
        del held
        assert device.free_memory() == 2**20
