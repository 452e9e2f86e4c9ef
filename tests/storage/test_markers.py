"""Format 1 noted the command line's markers, and the model now holds them itself."""

import numpy as np
import pytest

from gpu_rf.io.migrated_markers import with_markers_1


def migrated(noted, thresholds, is_random=False):
    """A tree of one leaf, then one with two splits on feature 0 in a row, and two on feature 1."""
    forest = {
        "tree_size": np.array([1, 9]),
        "is_split": np.array([0, 1, 1, 1, 0, 0, 0, 1, 0, 0], bool),
        "feature": np.array([0, 0, 1, 1]),
        "threshold": np.array(thresholds),
    }
    columns = {"n_features": 2, "kinds": [], "levels": []}
    fitted = {"forest": forest, "columns": columns, "rules": {"random_thresholds": is_random}}
    return with_markers_1({"notes": {"missing": noted}, "parameters": {}, "fitted": fitted})


@pytest.mark.parametrize(
    ("noted", "parameter", "by_column"),
    [
        (["-999", "", "unknown"], [-999, "unknown"], {0: [-999, "unknown"], 1: [-999, "unknown"]}),
        (["0"], {0: [0]}, {0: [0]}),
    ],
    ids=["every column", "not the booleans"],
)
def test_noted_markers_become_the_models(noted, parameter, by_column):
    state = migrated(noted, [0.5, 7, 0.5, np.inf])
    assert state["parameters"] == {"missing_values": parameter}
    assert dict(state["fitted"]["columns"]["missing_values"]) == by_column
    assert state["notes"] == {"missing_target": noted}


@pytest.mark.parametrize(("is_random", "parameter"), [(True, {0: [0]}), (False, [0])])
def test_a_random_threshold_cuts_a_boolean_anywhere_but_only_once(is_random, parameter):
    state = migrated(["0"], [0.7, 0.2, np.inf, 0.9], is_random)
    assert state["parameters"] == {"missing_values": parameter}
