"""Libraries that misbehave, for the harness's worker process to import."""

import os
import signal
import time

import numpy as np

from benchmarks.timing.libraries import Library
from benchmarks.timing.results import FIT, READY, Measurement, Timing


class Guesser:
    def __init__(self, data, settings):
        self.n_trees = settings.params["n_estimators"]

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(len(X), int)

    predict_proba = predict


class Raiser(Guesser):
    def predict_proba(self, X):
        raise RuntimeError(f"cache: {os.environ.get('CUPY_CACHE_DIR')}")


class Crasher(Guesser):
    def fit(self, X, y):
        os.kill(os.getpid(), signal.SIGKILL)


class Sleeper(Guesser):
    def fit(self, X, y):
        time.sleep(600)


def count_nodes(model):
    return model.n_trees


def library(build, module="numpy", devices=("cpu",)):
    return Library("fake", module, build, count_nodes, devices)


def measurement(
    case, library, seconds, quality=0.8, n_trees=100, operations=(FIT, READY), **fields
):
    """Warm times lie within a tenth of `seconds`, and the cold one half a second above."""
    timing = Timing(seconds + 0.5, [0.9 * seconds, seconds, 1.1 * seconds])
    usual = {"metric": "accuracy", "train_shape": [1000, 10], "case_trees": 100}
    return Measurement(
        case,
        library,
        "ok",
        n_trees=n_trees,
        timings=dict.fromkeys(operations, timing),
        quality=quality if isinstance(quality, dict) else {n_trees: quality},
        **usual | fields,
    )
