"""Work goes to the right GPU, and leaves the caller's choice of GPU alone."""

import numpy as np
import pytest

import gpu_rf
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.selection import gpu_of
from tests.estimators.support import run_python
from tests.through_cupy.support import USES, Tensor, assert_as_on_the_cpu, small

pytestmark = pytest.mark.stand_in


@pytest.mark.parametrize("kind", [lambda array: array, Tensor], ids=["CuPy", "DLPack"])
@pytest.mark.parametrize("use", USES)
def test_arrays_on_another_gpu_than_the_current_one(cupy, data, use, kind):
    with cupy.cuda.Device(1):
        X, y = (kind(cupy.asarray(array)) for array in data)
    found = USES[use](X, y, "cuda")
    assert cupy.cuda.runtime.getDevice() == 0
    assert {(gpu_of(array), type(array)) for array in found if gpu_of(array) is not None} <= {
        (1, type(X))
    }
    assert_as_on_the_cpu(use, found, *data)


@pytest.mark.parametrize("use", USES)
def test_both_gpus_together(data, use):
    assert_as_on_the_cpu(use, USES[use](*data, "cuda:all"), *data)


def test_the_selector_keeps_an_arrays_place_and_precision(cupy, data):
    selector = gpu_rf.OOBFeatureSelector(small(device="cpu"), step=2).fit(*data)
    half = data[0].astype(np.float16)
    with cupy.cuda.Device(1):
        X = cupy.asarray(half, order="F")
    kept = selector.transform(X)
    assert kept.device.id == 1
    np.testing.assert_array_equal(kept.get(), selector.transform(half), strict=True)
    with pytest.raises(ValueError, match="X has 4 features"):
        selector.transform(Tensor(X[:, :4]))
    with pytest.raises(ValueError, match="must be 2-D"):
        selector.transform(X[0])


def test_a_launch_refuses_another_gpus_array(cupy):
    with cupy.cuda.Device(1):
        array = cupy.zeros(4, np.uint32)
    with (device := cupy_device.open_device(0)).activate(), pytest.raises(TypeError) as raised:
        device.cumsum(array)
    assert "on cuda:1, not on cuda:0" in str(raised.value)


FIRST_FIT = """
import cupy, numpy as np
from gpu_rf.backends.cuda import transfer
from tests.stand_in.gpus import visible_gpus
from tests.through_cupy.support import small

transfer.PIECE_BYTES = 256
X = np.random.default_rng(0).random((100, 3))
small(device="cuda:1").fit(X, X[:, 0] > 0.5).predict(X)
print([gpu.is_started for gpu in visible_gpus()], cupy.zeros(1).device.id)
"""


def test_a_first_fit_on_gpu_1_neither_starts_gpu_0_nor_takes_its_place():
    assert run_python(FIRST_FIT) == "[False, True] 0\n"
