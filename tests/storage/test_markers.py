"""Format 1 noted the command line's markers, and the model now holds them itself."""

import numpy as np
import pytest

from gpu_rf.io.migrations import _with_markers_1


@pytest.mark.parametrize(
    ("noted", "parameter", "by_column"),
    [
        (["-999", "", "unknown"], [-999, "unknown"], {0: [-999, "unknown"], 1: [-999, "unknown"]}),
        (["0"], {0: [0]}, {0: [0]}),
    ],
    ids=["every column", "not the booleans"],
)
def test_noted_markers_become_the_models(noted, parameter, by_column):
    forest = {"feature": np.array([0, 0, 1, 1]), "threshold": np.array([0.5, 7, 0.5, np.inf])}
    fitted = {"forest": forest, "columns": {"n_features": 2, "kinds": []}}
    state = _with_markers_1({"notes": {"missing": noted}, "parameters": {}, "fitted": fitted})
    assert state["parameters"] == {"missing_values": parameter}
    assert dict(state["fitted"]["columns"]["missing_values"]) == by_column
    assert state["notes"] == {"missing_target": noted}
