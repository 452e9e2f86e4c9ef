"""Trees over codes, and their left-out rows. The twin of kernels/out_of_bag/held_out.cuh."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.predicting.prediction import WALKERS
from gpu_rf.backends.numpy.predicting.traversal import Reader, pack_nodes, walk
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, slices
from gpu_rf.core.held_out import HeldOut
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.forest import Forest

Result = TypeVar("Result")


class CodeReader:
    """Reads codes, with NaN for a missing value. It knows a row by its number."""

    def __init__(self, codes: HostCodes) -> None:
        self._values, self._by_column = codes.columns.ravel("K"), codes.columns.flags.c_contiguous
        self._stride = np.array(codes.n_rows if self._by_column else codes.n_features)
        self._n_codes = codes.n_codes
        self.has_missing = bool(codes.has_missing.any())
        self.dtype = np.dtype(np.float32) if self.has_missing else self._values.dtype

    def read(self, rows: Ints, features: Ints, out: NDArray[Any]) -> None:
        missing_codes = self._n_codes.take(features, mode="wrap") if self.has_missing else None
        if self._by_column:
            cells = np.add(np.multiply(features, self._stride, features), rows, features)
        else:
            cells = np.add(rows * self._stride, features, features)
        if missing_codes is None:
            self._values.take(cells, None, out, "wrap")
        else:
            out[:] = found = self._values.take(cells, mode="wrap")
            out[found == missing_codes] = np.nan


class CodeTrees:
    """A few trees, made ready to walk on codes."""

    def __init__(self, codes: HostCodes, held_out: HeldOut, part: Forest, first_tree: int) -> None:
        self.forest, self.first_tree, self._held_out = part, first_tree, held_out
        self.keys = streams.tree_keys(held_out.seed, range(first_tree, first_tree + part.n_trees))
        self.reader = CodeReader(codes)
        self.leaf_of_node = np.cumsum(~part.is_split) - 1
        thresholds = codes.summary.code_thresholds(part)
        self._nodes = pack_nodes(replace(held_out.with_code_ranks(part), threshold=thresholds))

    def left_out(self) -> Iterator[NDArray[np.bool_]]:
        """For each tree, whether each row is out of its bag."""
        sampler = self._held_out.sampler
        for key in sampler.bag_keys(range(self.first_tree, self.first_tree + self.forest.n_trees)):
            yield sampler.row_weights(key)[self._held_out.rows] == 0

    def walk(self, starts: Ints, rows: Ints, reader: Reader | None = None) -> Ints:
        """The leaves reached, as nodes."""
        leaves = starts.copy()
        for some in slices(len(rows), 2 * WALKERS):
            walk(self._nodes, leaves[some], rows[some], reader or self.reader)
        return leaves


def map_trees(
    work: Callable[[CodeTrees], Result],
    codes: HostCodes,
    held_out: HeldOut,
    part: Forest,
    first_tree: int,
    n_threads: int,
    n_trees: int,
) -> Iterator[Result]:
    """The results of `work` on `n_trees` at a time, in order. Each thread holds one at most."""

    def run(start: int) -> Result:
        trees = part.trees(start, start + n_trees)
        return work(CodeTrees(codes, held_out, trees, first_tree + start))

    starts = range(0, part.n_trees, n_trees)
    if n_threads == 1 or len(starts) == 1:
        yield from map(run, starts)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        for first in range(0, len(starts), n_threads):
            yield from pool.map(run, starts[first : first + n_threads])
