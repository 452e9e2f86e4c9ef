"""Run with 0.1.0 to write weights/: jobs whose heavy rows would now be left out of more trees."""

import contextlib
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from gpu_rf.cli.commands import run

OPTIONS = "rows.csv --target y --n-estimators 6 --max-depth 3 --random-state 0 --device cpu --quiet"
# Each has the model NAME.npz, and the checkpoint NAME/ with its first three trees.
JOBS = {"heavy": "--weight w", "rare": "--ignore w --class-weight balanced"}

if __name__ == "__main__":
    from gpu_rf.backends.numpy.growing.grower import NumpyGrower

    folder, rng = Path(__file__).resolve().with_name("weights"), np.random.default_rng(0)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder), mock.patch.object(NumpyGrower, "trees_per_batch", lambda *_: 3):
        columns = {"x": rng.permutation(60), "w": rng.integers(4, size=60) ** 3}
        rows = pd.DataFrame(columns | {"y": np.arange(60) % 20 == 0})
        rows.assign(w=rows.w + rows.y).to_csv("rows.csv", index=False)
        for name, job in JOBS.items():
            assert run(f"train {OPTIONS} {job} --out {name}.npz --checkpoint {name}".split()) == 0
            max(Path(name).glob("*.npz")).unlink()
