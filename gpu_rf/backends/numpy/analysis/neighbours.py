"""The members that share the most leaves with a row. The twin of kernels/analysis/neighbours.cu."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.backends.numpy.analysis.quantiles import runs

# The counts that are held at once, unless there are more members than this.
COUNTS_AT_ONCE = 2**20


def find_nearest(
    incidence: sparse.csr_array, nodes: NDArray[np.int64], n_nearest: int, member_bits: int
) -> NDArray[np.uint64]:
    """Each row's keys, as `LeafIndex.nearest` defines them, from its (rows, trees) `nodes`."""
    n_trees, (n_nodes, n_members) = nodes.shape[1], incidence.shape
    starts, last_member = incidence.indptr, (1 << member_bits) - 1
    most_met = np.minimum((starts[nodes + 1] - starts[nodes]).sum(axis=1), n_members)
    nearest = np.zeros((len(nodes), n_nearest), np.uint64)
    # SciPy clears a table of all members for each product, so a product should be no smaller.
    for some in runs(most_met + n_trees + 1, max(COUNTS_AT_ONCE, n_members)):
        reached, n_rows = nodes[some].ravel().astype(starts.dtype), some.stop - some.start
        bounds = np.arange(n_rows + 1, dtype=starts.dtype) * n_trees
        ones = np.ones(len(reached), incidence.dtype)
        shared = sparse.csr_array((ones, reached, bounds), shape=(n_rows, n_nodes)) @ incidence

        # Only counts as high as a row's `n_nearest`-th need sorting.
        n_met, n_cells = np.diff(shared.indptr), n_rows * (n_trees + 1)
        cells = np.arange(0, n_cells, n_trees + 1).repeat(n_met) + shared.data
        by_count = np.bincount(cells, minlength=n_cells).reshape(n_rows, -1)
        n_higher = n_met[:, None] - by_count.cumsum(axis=1)
        kept = np.flatnonzero((n_higher < n_nearest).take(cells))
        keys = np.sort(cells[kept] << member_bits | last_member - shared.indices[kept])

        rows, keys = np.divmod(keys, (n_trees + 1) << member_bits)
        places = np.cumsum(np.bincount(rows, minlength=n_rows))[rows] - 1 - np.arange(len(keys))
        is_near = places < n_nearest
        nearest[some][rows[is_near], places[is_near]] = keys[is_near]
    return nearest
