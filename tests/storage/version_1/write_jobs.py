"""Run with 0.1.0 to write jobs/: models and checkpoints of tables that are now read otherwise."""

import contextlib
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from gpu_rf.cli.commands import run

OPTIONS = "--target y --max-depth 5 --random-state 0 --device cpu --quiet"
# Each has the model NAME.npz, and the checkpoint NAME/ with its first three trees.
JOBS = {
    "folder": "parts --n-estimators 6",
    "glob": "parts/* --n-estimators 6",
    "keys": "partitions --n-estimators 6",
    "marked": "flags.parquet --n-estimators 6 --missing 0 --missing unknown",
    "extra": "flags.parquet --n-estimators 6 --missing 0 --forest extra --bootstrap",
    "text": "flags.tsv --n-estimators 6 --missing 0 --missing unknown",
    "warm": "flags.parquet --n-estimators 12 --warm-start marked.npz",
}


def write_tables(n_rows=120):
    rng = np.random.default_rng(0)
    x = rng.integers(100, size=n_rows)
    rows = pd.DataFrame({"x": x, "y": x + rng.integers(30, size=n_rows) + 0.5})
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for number in range(12):
        write(rows[number::12], f"parts/part.{number}.parquet")
    # As text, "a-b/" comes before "a/". As a path, it comes after.
    for number, key in enumerate(["a", "a-b", "a10", "a2"]):
        Path(f"partitions/key={key}").mkdir(parents=True)
        write(rows[number::4], f"partitions/key={key}/rows.parquet")

    flag, share, state = (rng.integers(n, size=n_rows) for n in (2, 8, 3))
    y = np.where(x < 10, 0, 9 * flag + np.where(share, share, 20) + 5 * state + 0.5)
    columns = {
        "flag": pd.array(np.where(x % 7, flag == 1, None), "boolean"),
        "share": share / 8,
        "state": pd.Categorical(np.array(["open", " shut", "unknown"])[state]),
        "serial": [f"{number:04}" for number in np.argsort(np.argsort(x))],
    }
    flags = pd.DataFrame(columns | {"y": np.where(x % 7, y, 30.5)})
    write(flags, "flags.parquet")
    flags.to_csv("flags.tsv", sep="\t", index=False)


def write(frame, path):
    frame.to_parquet(path, index=False, store_schema="state" in frame, write_statistics=False)


if __name__ == "__main__":
    from gpu_rf.backends.numpy.growing.grower import NumpyGrower

    folder = Path(__file__).resolve().with_name("jobs")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder), mock.patch.object(NumpyGrower, "trees_per_batch", lambda *_: 3):
        write_tables()
        for name, job in JOBS.items():
            assert run(f"train {job} {OPTIONS} --out {name}.npz --checkpoint {name}".split()) == 0
            max(Path(name).glob("*.npz")).unlink()
            if name in ("marked", "extra"):
                predict = f"predict {name}.npz flags.parquet --out {name}.csv --device cpu"
                assert run(predict.split()) == 0
