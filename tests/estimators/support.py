import subprocess
import sys
from pathlib import Path

import numpy as np

import gpu_rf

ESTIMATORS = [gpu_rf.RandomForestClassifier, gpu_rf.RandomForestRegressor]
ALL_ESTIMATORS = [*ESTIMATORS, gpu_rf.ExtraTreesClassifier, gpu_rf.ExtraTreesRegressor]


class OnlyDlpack:
    """Another library's array, which offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def assert_same_trees(first, second):
    for name, array in first.forest_.arrays().items():
        np.testing.assert_array_equal(array, getattr(second.forest_, name), name, strict=True)


def run_python(script, *args):
    """Run a script in a fresh interpreter that imports this `gpu_rf`."""
    command = [sys.executable, "-c", script, *map(str, args)]
    root = Path(gpu_rf.__file__).parents[1]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout
