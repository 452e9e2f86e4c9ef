"""Inputs that bring threads together at an atomic or a barrier where no other test does."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.predicting.prediction import CudaPredictor
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.kernels import kernels_of
from gpu_rf.kernels.source import KERNEL_FOLDER
from tests.backends.test_prediction import STUMP, random_rows
from tests.backends.test_shapley import explain
from tests.reference.random_forests import forest_of
from tests.reference.shaped_forests import shaped_forest


def test_rows_with_infinity_in_different_columns_name_the_last_column(device):
    forest = forest_of([STUMP], [1.0, 2.0], 0, 3, thresholds=np.float32(0))
    X = np.zeros((300, 3), np.float32)
    X[:, 0] = X[150, 2] = np.inf
    with device.activate(), pytest.raises(ValueError, match="infinity in column 2"):
        CudaPredictor(device, LaunchShapes(), forest).predict_mean(X)


@pytest.mark.parametrize("classes", [(0,), (3,)], ids=["regression", "classes"])
def test_warps_that_share_the_shap_tasks_agree_with_numpy(emulator, monkeypatch, tmp_path, classes):
    # The emulator's first warp would empty the queue alone, so this copy deals the tasks in turn.
    source = (KERNEL_FOLDER / "analysis/shapley.cu").read_text()
    queued = re.compile(r"while \(true\) \{\s+//.*\s+const u64 task = .*next_task.*;")
    dealt = "for (u64 task = warp_in_grid();; task += gridDim.x * blockDim.x / WARP_SIZE) {\n\n"
    source, n_replaced = queued.subn(dealt, source)
    assert n_replaced == 1
    (path := tmp_path / "shapley.cu").write_text(source)
    launch, n_warps = emulator.launch, []

    def launch_dealt(kernel, n_blocks, n_threads, *args, **options):
        if kernel.name == "explain_trees":
            kernel = kernels_of(str(path), **dict(kernel.variant.defines))[kernel.name]
            n_warps.append(n_blocks * n_threads // WARP_SIZE)
        launch(kernel, n_blocks, n_threads, *args, **options)

    monkeypatch.setattr(emulator, "launch", launch_dealt)
    rng = np.random.default_rng(0)
    forest = shaped_forest(rng, classes, (), n_features=30, most_splits=60)
    X = random_rows(rng, 45, 30)
    found = explain(CudaBackend(emulator, LaunchShapes(shap_threads=64)), forest, X, "soft")[0]
    assert min(n_warps) > 2
    assert_array_equal(found, explain(NumpyBackend(1), forest, X, "soft")[0])
