"""Format 1 noted the command line's markers. They become the model's, where they applied."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.data.markers import as_markers
from gpu_rf.data.spelling import Spelling

State = dict[str, Any]


def with_markers_1(state: State) -> State:
    """They marked the target and every feature, but for booleans and a Parquet file's levels."""
    notes = dict(state["notes"])
    notes["missing_target"] = notes.pop("missing")
    texts = list(filter(None, notes["missing_target"]))
    if markers := list(as_markers(texts, Spelling())):
        fitted, columns = state["fitted"], state["fitted"]["columns"]
        by_column = dict.fromkeys(range(columns["n_features"]), markers)
        if 0 in markers or 1 in markers:
            is_random = fitted["rules"]["random_thresholds"]
            for column in _booleans(fitted["forest"], is_random) - dict(columns["kinds"]).keys():
                by_column[column] = [marker for marker in markers if marker not in (0, 1)]
        for column, levels in columns["levels"]:
            unused = as_markers([text for text in texts if text not in levels], Spelling())
            by_column[column] = [marker for marker in unused if marker not in levels]
        is_alike = all(own == markers for own in by_column.values())
        by_column = {column: own for column, own in by_column.items() if own}
        columns["missing_values"] = list(by_column.items())
        state["parameters"]["missing_values"] = markers if is_alike else by_column
    return state | {"notes": notes}


def _booleans(forest: State, is_random: bool) -> set[int]:
    """The columns that are split as booleans are. The file itself does not tell them from numbers.

    That is at 0.5 or, with random thresholds, anywhere up to 1, and never twice on a path.
    """
    feature, threshold = forest["feature"], forest["threshold"]
    is_cut = np.isfinite(threshold)  # Other splits only set the missing values apart.
    fits = (threshold > 0) & (threshold <= 1) if is_random else threshold == 0.5
    columns = np.setdiff1d(feature[is_cut], feature[is_cut & ~fits])
    parent, above = _parents(forest), np.flatnonzero(is_cut & np.isin(feature, columns))
    own, found = feature[above], set(columns.tolist())
    while len(above):
        has_parent = parent[above] >= 0
        own, above = own[has_parent], parent[above[has_parent]]
        found.difference_update(np.unique(own[is_cut[above] & (feature[above] == own)]).tolist())
    return found


def _parents(forest: State) -> NDArray[np.int64]:
    """For each split, the one above it, or -1. A tree's j-th has the nodes 2j + 1 and 2j + 2."""
    sizes, nodes = forest["tree_size"], np.flatnonzero(forest["is_split"])
    roots = np.cumsum(sizes) - sizes
    root = roots[np.searchsorted(roots, nodes, "right") - 1]
    return np.where(nodes > root, np.searchsorted(nodes, root) + (nodes - root - 1) // 2, -1)
