"""Write the files of format 2 in `kept/`: `python -m tests.storage.version_2.write`.

Run it after a change to the format, until format 2 is released. From then on, never run it.
"""

import json
from functools import partialmethod
from pathlib import Path
from unittest import mock

from gpu_rf import RandomForestRegressor
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.io.locks import LOCK_FILE
from gpu_rf.io.models import Storable
from gpu_rf.training import pace
from tests.estimators.support import graded
from tests.storage.version_1.write_more import COMMON, fitted, write_folder


def write_ordered(folder):
    """A model with an ordered categorical, which format 1 could not hold."""
    model = RandomForestRegressor(3, monotonic_cst={"grade": 1}, **COMMON).fit(*graded())
    model.save(folder / "ordered.npz")
    later, _ = graded(every_grade=True)
    expected = {"rows": later[:20].to_dict("list"), "predict": model.predict(later[:20]).tolist()}
    (folder / "ordered.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name("kept")
    with (
        mock.patch.multiple(pace, FIRST_SIZE=3, monotonic=lambda: 0.0),
        mock.patch.object(Storable, "save", partialmethod(Storable.save, keep_rows=True)),
    ):
        write_folder(folder, NumpyGrower)
    (folder / "checkpoint" / LOCK_FILE).unlink()
    for name in ("weighted", "balanced"):
        fitted(name).save(folder / f"{name}_without_rows.npz")
    write_ordered(folder)
