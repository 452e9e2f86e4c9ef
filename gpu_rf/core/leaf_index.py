"""Which rows share each leaf: what both backends build their index from.

An index lists each leaf's **members** in ascending order, leaf after leaf and tree after tree. A
member is a row's rank by target, for quantiles, or its number, for proximities.
docs/quantiles.md defines the sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import slices
from gpu_rf.core.sampler import Sampler
from gpu_rf.forest import Forest
from gpu_rf.kernels import constant
from gpu_rf.row_sources import RowSource, binning_rows, numbered_chunks

# All trees together share out this much weight.
FOREST_SHARE = 2**62
# A quantile such as 0.1 is rounded, perhaps up. Within this much of it, a sum has reached it.
QUANTILE_SLACK = 2.0**-40
NO_MEMBER = constant("analysis/neighbours.cu", "NO_MEMBER")


@dataclass(frozen=True)
class LeafRows:
    """Rows, and the leaves that they reach. A row of weight 0 is no member of any."""

    tree_size: NDArray[np.int64]
    leaves: NDArray[np.unsignedinteger]  # (rows, trees): node numbers, each within its tree
    rows: NDArray[np.uint32]  # (outputs, members): the row that each member stands for
    values: NDArray[np.float64] | None = None  # (outputs, members): its target, ascending
    weights: NDArray[np.uint32] | None = None  # per row; their sum is below 2**31
    homes: NDArray[np.unsignedinteger] | None = None  # where rows are listed, if not at `leaves`

    @classmethod
    def by_number(cls, forest: Forest, leaves: NDArray[Any]) -> Self:
        return cls(forest.tree_size, leaves, np.arange(len(leaves), dtype=np.uint32)[None])

    @classmethod
    def by_target(
        cls,
        forest: Forest,
        leaves: NDArray[Any],
        targets: NDArray[np.float64],
        weights: NDArray[np.uint32] | None,
    ) -> Self:
        """Rank the rows by target. Ties may fall in any order, since that changes no quantile."""
        counted = np.arange(len(leaves)) if weights is None else np.flatnonzero(weights)
        columns = targets.reshape(len(leaves), -1).T
        rows = counted[np.argsort(columns[:, counted])]
        values = np.take_along_axis(columns, rows, 1)
        return cls(forest.tree_size, leaves, rows.astype(np.uint32), values, weights)

    def only_drawn(self, sampler: Sampler) -> Self:
        """List in each leaf only the rows that its tree drew. The rest go to a spare node."""
        homes = self.leaves.astype(np.min_scalar_type(int(self.tree_size.max())))
        for tree, key in enumerate(sampler.bag_keys(range(self.n_trees))):
            homes[sampler.row_weights(key) == 0, tree] = self.tree_size[tree]
        return replace(self, tree_size=self.tree_size + 1, homes=homes)

    @property
    def listed_at(self) -> NDArray[np.unsignedinteger]:
        """(rows, trees): the node that has the row as a member."""
        return self.leaves if self.homes is None else self.homes

    @property
    def n_trees(self) -> int:
        return len(self.tree_size)

    @property
    def n_members(self) -> int:
        return int(self.rows.shape[1])

    @property
    def member_bits(self) -> int:
        return self.n_members.bit_length()

    @property
    def tree_share(self) -> int:
        return FOREST_SHARE // self.n_trees

    def node_bounds(self) -> NDArray[np.int64]:
        """Each tree's first node, and then the end of the last."""
        return np.concatenate([[0], np.cumsum(self.tree_size)])

    def members_of_rows(self) -> NDArray[np.uint32]:
        """(outputs, rows): the inverse of `rows`."""
        members = np.full((len(self.rows), len(self.leaves)), NO_MEMBER, np.uint32)
        np.put_along_axis(members, self.rows, np.arange(self.n_members, dtype=np.uint32), 1)
        return members


@dataclass(frozen=True, eq=False)
class QuantileRows:
    """What a quantile forest predicts from. The order of the rows changes no quantile."""

    leaves: NDArray[np.unsignedinteger]  # (rows, trees)
    targets: NDArray[np.float64]  # (rows,) or (rows, outputs)
    weights: NDArray[np.uint32] | None  # as `integer_weights` gives them

    def ranked(self) -> "QuantileRows":
        """The rows that count, in the order of their targets, so that none has its number."""
        keys = [self.leaves.sum(axis=1), *self.targets.reshape(len(self.leaves), -1).T[::-1]]
        if self.weights is None:
            order = np.lexsort(keys)
            return QuantileRows(self.leaves[order], self.targets[order], None)
        order = np.lexsort([self.weights, *keys])
        order = order[self.weights[order] > 0]
        return QuantileRows(self.leaves[order], self.targets[order], self.weights[order])


def leaf_dtype(forest: Forest) -> np.dtype[Any]:
    """The narrowest type that numbers the nodes of every tree."""
    return np.min_scalar_type(int(forest.tree_size.max()) - 1)


def slackened(quantiles: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lower quantiles by the slack, for an index. 1 stays, so that it gives the greatest target."""
    return np.where(quantiles < 1, quantiles * (1 - QUANTILE_SLACK), 1.0)


def row_chunks(X: Any, max_rows: int) -> Iterator[tuple[slice, Any]]:
    """Yield slices of rows and their chunks, from a `RowSource` or a matrix on any device."""
    if isinstance(X, RowSource):
        yield from numbered_chunks(X, min(max_rows, binning_rows(X)))
        return
    for rows in slices(X.shape[0], max_rows):
        yield rows, X[rows]
