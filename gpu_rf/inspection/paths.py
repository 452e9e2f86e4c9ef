"""The nodes that rows pass on their way to their leaves."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.forest import Forest

# Paths are traced this many at a time, so that only the result is large.
_PATHS_AT_ONCE = 2**16


def paths_to(forest: Forest, leaves: NDArray[np.int64]) -> sparse.csr_matrix:
    """(rows, nodes) with a 1 on each path. `leaves` is (rows, trees), as `apply` gives it."""
    path_length = np.ones(forest.n_nodes, np.int64)
    for depth, splits in enumerate(forest.splits_by_depth(), 1):
        path_length[splits.children()] = depth + 1
    last_nodes = (leaves + forest.roots()).ravel()
    bounds = np.concatenate([[0], np.cumsum(path_length[last_nodes])])
    index_dtype = np.int32 if max(bounds[-1], forest.n_nodes) < 2**31 else np.int64
    passed, parents = np.empty(bounds[-1], index_dtype), forest.parents()
    for start in range(0, len(last_nodes), _PATHS_AT_ONCE):
        part = slice(start, start + _PATHS_AT_ONCE)
        nodes, places = last_nodes[part], bounds[1:][part] - 1
        while len(nodes):
            passed[places] = nodes
            nodes = parents[nodes]
            nodes, places = nodes[nodes >= 0], places[nodes >= 0] - 1
    entries = np.ones(len(passed), np.int64), passed, bounds[:: forest.n_trees].astype(index_dtype)
    return sparse.csr_matrix(entries, shape=(len(leaves), forest.n_nodes))
