"""Write the files of format 2 in `kept/`: `python -m tests.storage.version_2.write`.

Run it after a change to the format, until format 2 is released. From then on, never run it.
"""

import json
from functools import partialmethod
from pathlib import Path
from unittest import mock

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.io.locks import LOCK_FILE
from gpu_rf.io.models import Storable
from gpu_rf.training import pace
from tests.estimators.support import graded
from tests.storage.version_1.write_more import (
    COMMON,
    LABELS,
    ROWS,
    X,
    fitted,
    results,
    write_folder,
)

# The bags that format 1 could not hold: the parameters, and the arguments of `fit`.
BAGS = {
    "heavy_rows": ({}, {"sample_weight": ROWS**3}),
    "class_draws": ({"max_samples": {"yes": 20, "no": 3, "007": 0.5}}, {}),
    "no_replacement": ({"replace": False}, {"sample_weight": ROWS % 4}),
    "groups": ({}, {"sample_group": ROWS // 3}),
}


def write_ordered(folder):
    """A model with an ordered categorical, which format 1 could not hold."""
    model = RandomForestRegressor(3, monotonic_cst={"grade": 1}, **COMMON).fit(*graded())
    model.save(folder / "ordered.npz")
    later, _ = graded(every_grade=True)
    expected = {"rows": later[:20].to_dict("list"), "predict": model.predict(later[:20]).tolist()}
    (folder / "ordered.json").write_text(json.dumps(expected) + "\n")


def write_bags(folder):
    expected = {}
    for name, (parameters, arguments) in BAGS.items():
        model = RandomForestClassifier(3, oob_score=True, **COMMON, **parameters)
        model.fit(X, LABELS, **arguments).save(folder / f"{name}.npz", keep_rows=True)
        expected[name] = results(model, LABELS)
    (folder / "bags.json").write_text(json.dumps(expected) + "\n")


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
    write_bags(folder)
