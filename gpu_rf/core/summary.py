"""Each feature's representatives. The twin of kernels/encoding/summary.cu."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import spans
from gpu_rf.core.edges import Indices, Shares, Values, between, nearest_edge
from gpu_rf.core.streams import stream
from gpu_rf.core.values import CodeLimits
from gpu_rf.forest import Forest


class BinnedFeatures(Protocol):
    def representatives(self, feature: int) -> NDArray[Any]:
        """The value of each of a feature's codes, on the host."""


@dataclass(frozen=True)
class Summary:
    """Each feature's representatives in some rows, however those were divided or ordered."""

    representatives: Values  # ascending within a feature, one feature after another
    n_codes: NDArray[np.int32]  # per feature, as are the rest
    has_missing: NDArray[np.bool_]
    is_sampled: NDArray[np.bool_]

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Where each feature's representatives begin, and where the last one's end."""
        return np.concatenate([[0], np.cumsum(self.n_codes, dtype=np.int64)])

    def of_feature(self, feature: int) -> Values:
        return self.representatives[self.starts[feature] : self.starts[feature + 1]]

    def take(self, features: Indices) -> "Summary":
        """The summary of these features, in this order."""
        n_codes = self.n_codes[features]
        values = self.representatives[spans(self.starts[features], n_codes)]
        return Summary(values, n_codes, self.has_missing[features], self.is_sampled[features])

    def padded(self) -> Values:
        """(features, most codes): the representatives, then NaN."""
        is_used = np.arange(self.n_codes.max()) < self.n_codes[:, None]
        table = np.full(is_used.shape, np.nan, self.representatives.dtype)
        table[is_used] = self.representatives
        return table

    def thresholds(
        self, feature: Indices, left_code: Indices, right_code: Indices, share: Shares = None
    ) -> Values:
        values = self.representatives
        result = np.full(len(feature), np.inf, values.dtype)
        finite = np.flatnonzero(right_code < self.n_codes[feature])
        feature = feature[finite]
        start = self.starts[feature]
        left, right = start + left_code[finite], start + right_code[finite]
        point = between(values[left], values[right], 0.5 if share is None else share[finite])
        loose = np.flatnonzero(self.is_sampled[feature])
        point[loose] = nearest_edge(values, left[loose], right[loose], point[loose])
        result[finite] = point
        return result

    def code_thresholds(self, forest: Forest) -> NDArray[np.float32]:
        """Per split: how many of its feature's representatives, or ranks, lie below its threshold.

        It stays NaN for a split with a set.
        """
        values, starts = self.representatives, self.starts[forest.feature]
        found, span = starts.copy(), self.n_codes[forest.feature]
        # A threshold is above its feature's first representative. Find the last that it is above.
        for _ in range(int(span.max(initial=1) - 1).bit_length()):
            half = span >> 1
            found += half * (values.take(found + half, mode="wrap") < forest.threshold)
            span -= half
        on_ranks = forest.n_levels().astype(bool)[forest.feature]
        return np.where(on_ranks, np.ceil(forest.threshold), found + 1 - starts).astype(np.float32)


def summarise(columns: Values, limits: CodeLimits) -> Summary:
    """Summarise (features, rows) values, which are sorted in place."""
    columns.sort(axis=1)
    has_missing = np.isnan(columns[:, -1])
    is_kept = np.ones(columns.shape, np.bool_)
    np.not_equal(columns[:, 1:], columns[:, :-1], out=is_kept[:, 1:])
    if has_missing.any():
        is_kept &= columns == columns
    n_distinct: NDArray[Any]
    if columns.shape[1] <= limits.max_codes:
        n_distinct = np.asarray(is_kept.sum(axis=1, dtype=np.int32))
        values = columns[is_kept]
    else:
        n_distinct = np.array([np.count_nonzero(row) for row in is_kept], np.int32)
        values = np.concatenate(
            [sample(column[row], limits) for column, row in zip(columns, is_kept, strict=True)]
        )
    values += 0.0  # -0.0 becomes 0.0.
    n_codes = np.minimum(n_distinct, limits.max_codes)
    return Summary(values, n_codes, has_missing, n_distinct > limits.max_codes)


def merge(first: Summary, second: Summary, limits: CodeLimits) -> Summary:
    """The summary of both sets of rows."""
    padding = np.full((len(first.n_codes), 1), np.nan, first.representatives.dtype)
    both = summarise(np.hstack([first.padded(), second.padded(), padding]), limits)
    return Summary(
        both.representatives,
        both.n_codes,
        first.has_missing | second.has_missing,
        first.is_sampled | second.is_sampled | both.is_sampled,
    )


def side_by_side(parts: Sequence[Summary]) -> Summary:
    """One summary of the features of all the parts."""
    return Summary(
        np.concatenate([part.representatives for part in parts]),
        np.concatenate([part.n_codes for part in parts]),
        np.concatenate([part.has_missing for part in parts]),
        np.concatenate([part.is_sampled for part in parts]),
    )


def sample(distinct: Values, limits: CodeLimits) -> Values:
    """Of ascending distinct values, the two tails and those between with the lowest hashes."""
    if len(distinct) <= limits.max_codes:
        return distinct
    between = slice(limits.tail_codes, len(distinct) - limits.tail_codes)
    hashes = hash_keys(ordered_keys(distinct[between]))
    last = limits.sample_size - 1
    is_kept = np.ones(len(distinct), np.bool_)
    is_kept[between] = hashes <= np.partition(hashes, last)[last]
    return distinct.compress(is_kept)


def ordered_keys(values: Values) -> NDArray[Any]:
    """Unsigned integers of the values' width and order. NaN's are meaningless."""
    size = values.dtype.itemsize
    bits = (values + 0.0).view(f"i{size}")
    flips = bits >> (8 * size - 1)
    flips |= np.iinfo(bits.dtype).min
    bits ^= flips
    return bits.view(f"u{size}")


def hash_keys(keys: NDArray[Any]) -> NDArray[Any]:
    """Hash keys by a bijection, so that no two values tie. They may be overwritten."""
    if keys.dtype == np.uint64:
        return stream(keys, 0)
    keys ^= keys >> 16
    keys *= 0x7FEB352D
    keys ^= keys >> 15
    keys *= 0x846CA68B
    keys ^= keys >> 16
    return keys
