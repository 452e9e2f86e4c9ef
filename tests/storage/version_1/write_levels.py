"""Run with 0.1.0 to write levels/: a checkpoint on columns that are now read otherwise."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_rf
from gpu_rf.cli.commands import run

JOB = "train rows.csv --target y --n-estimators 3 --max-depth 5 --random-state 0 --device cpu"


def table(n_rows=200):
    rng = np.random.default_rng(0)
    town, word, code, hour = (rng.integers(n, size=n_rows) for n in (90, 5, 4, 3))
    columns = {
        "id": [f"user{row}" for row in range(n_rows)],
        "town": [f"town{number}" for number in town],
        "word": np.array(["None", "b", " a ", "NA", "c"])[word],
        "code": np.array(["007", "010", "9", "002"])[code],
        "hour": np.array(["09:30", "10:15", "18:00"])[hour],
    }
    return pd.DataFrame(columns | {"y": town % 2 + word % 3 + code + hour % 2 + 0.5})


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name("levels")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder):
        table().to_csv("rows.csv", index=False)
        assert run(f"{JOB} --out whole.npz --checkpoint checkpoint".split()) == 0
        assert set(gpu_rf.load("whole.npz").forest_.feature) >= {1, 2, 3, 4}
