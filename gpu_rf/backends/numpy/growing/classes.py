"""The classes that each node of a group has, for criteria that sum a term per class."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Ints, run_starts, starts_of

# The bits of a word that the classes of a node may share. It changes no result.
WORD_BITS = 63


class Classes:
    """One output's classes. A class's rank counts only the classes of its node."""

    def __init__(
        self, labels: Ints, weights: Ints, term: Callable[[Ints], Ints], is_sorted: bool
    ) -> None:
        """Find each node's classes from (nodes, width) labels. `term` maps a class's weight."""
        n_nodes, width = self._shape = labels.shape
        self._weights = weights
        self._order = None if is_sorted else _order_within_nodes(labels)
        labels, weights = (
            values.reshape(-1) if self._order is None else values.take(self._order, mode="wrap")
            for values in (labels, weights)
        )
        starts_run = np.empty(len(labels) + 1, np.bool_)
        np.not_equal(labels[1:], labels[:-1], out=starts_run[1:-1])
        starts_run[::width] = True
        bounds = starts_run.nonzero()[0]
        starts, self._run_size = bounds[:-1], bounds[1:] - bounds[:-1]
        self._run_weight = np.add.reduceat(weights, starts, dtype=weights.dtype)
        node = starts // width
        self._first_run = run_starts(node)[node]
        self._run_rank = np.arange(len(starts)) - self._first_run

        self.term, self.n_ranks = term, int(self._run_rank.max()) + 1
        self.weight = np.zeros((n_nodes, self.n_ranks), weights.dtype)
        self.weight[node, self._run_rank] = self._run_weight
        self.total: Ints = term(self.weight).sum(axis=1, dtype=weights.dtype)

    @cached_property
    def rank(self) -> NDArray[np.int32]:
        return self._by_row(self._run_rank.astype(np.int32))

    @cached_property
    def weight_by_row(self) -> Ints:
        return self._by_row(self._run_weight)

    @cached_property
    def bit_fields(self) -> Ints | None:
        """Per row, `mask << 8 | offset` of its class in a word that holds all of its node's.

        None if they do not fit.
        """
        n_bits = np.frexp(self._run_weight)[1].astype(np.int64)
        offset = starts_of(n_bits)
        offset -= offset[self._first_run]
        if (offset + n_bits).max() > WORD_BITS:
            return None
        return self._by_row((1 << n_bits) - 1 << 8 | offset)

    @cached_property
    def packed(self) -> tuple[list[Ints], int]:
        """Words that have each row's weight in the field of its rank, and the bits of a field."""
        n_bits = int(self._run_weight.max()).bit_length()
        word, place = np.divmod(np.arange(self.n_ranks), max(1, WORD_BITS // n_bits))
        units = (word == np.arange(word[-1] + 1)[:, None]) << place * n_bits
        return [self._by_row(unit[self._run_rank]) * self._weights for unit in units], n_bits

    def unpacked(self, sums: list[Ints]) -> Ints:
        """(ranks, sums): the fields of sums of the `packed` words."""
        n_bits = self.packed[1]
        shifts = np.arange(min(self.n_ranks, max(1, WORD_BITS // n_bits)))[:, None] * n_bits
        fields = np.concatenate([word >> shifts for word in sums])[: self.n_ranks]
        fields &= (1 << n_bits) - 1
        return fields.astype(self.weight.dtype, copy=False)

    def _by_row(self, run_values: NDArray[Any]) -> NDArray[Any]:
        values = run_values.repeat(self._run_size)
        if self._order is not None:
            values[self._order] = values.copy()
        return values.reshape(self._shape)


def _order_within_nodes(labels: Ints) -> Ints:
    """The flat order that sorts each node's labels."""
    place_bits = (labels.shape[1] - 1).bit_length()
    keys = labels.astype(np.int64) << place_bits | np.arange(labels.shape[1])
    keys.sort(axis=1)
    keys &= (1 << place_bits) - 1
    keys += np.arange(0, labels.size, labels.shape[1])[:, None]
    return keys.reshape(-1)
