import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_rf

ESTIMATORS = [gpu_rf.RandomForestClassifier, gpu_rf.RandomForestRegressor]
ALL_ESTIMATORS = [*ESTIMATORS, gpu_rf.ExtraTreesClassifier, gpu_rf.ExtraTreesRegressor]
GRADES = ("poor", "fair", "good", "very good", "great", "best")


class OnlyDlpack:
    """Another library's array, which offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def graded(every_grade=False):
    """An ordered categorical with gaps, a number and a town. By default no row is "good"."""
    rng = np.random.default_rng(0)
    codes = rng.choice(range(-1, 6) if every_grade else [-1, 0, 1, 3, 4, 5], 80)
    X = pd.DataFrame(
        {
            "grade": pd.Categorical.from_codes(codes, GRADES, ordered=True),
            "size": rng.normal(size=80).astype(np.float32),
            "town": rng.choice(["Bath", "Hull", "York"], 80),
        }
    )
    return X, np.digitize(codes + rng.normal(size=80) / 2, [1, 3.5])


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
