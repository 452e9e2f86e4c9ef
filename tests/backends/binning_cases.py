"""Matrices that are hard to bin, and the definition of their codes, one value at a time."""

from bisect import bisect_right
from itertools import pairwise

import numpy as np

from gpu_rf.core.values import CodeLimits

LOW_LIMITS = CodeLimits(max_codes=40, tail_codes=5)
INPUT_DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


def hard_floats(dtype, n_rows, seed=0):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    bits = f"u{info.bits // 8}"

    def steps_from(value, n_steps):
        first = np.array(value, dtype).view(bits)
        return (first + rng.integers(n_steps, size=n_rows, dtype=bits)).view(dtype)

    def signs():
        return rng.choice(np.array([-1, 1], dtype), n_rows)

    any_float = rng.integers(np.array(np.inf, dtype).view(bits), size=n_rows, dtype=bits)
    below_max = (np.array(info.max).view(bits) - np.array(99, bits)).view(dtype)
    normal = rng.normal(size=n_rows)
    columns = [
        normal,
        rng.lognormal(sigma=3, size=n_rows),
        any_float.view(dtype) * signs(),
        steps_from(1, 2),
        steps_from(1, 200),
        steps_from(0, 4) * signs(),
        steps_from(0, 200) * signs(),
        steps_from(info.smallest_normal - 50 * info.smallest_subnormal, 100) * signs(),
        steps_from(below_max, 100),
        steps_from(below_max, 100) * signs(),
        info.max * signs(),
        0 * signs(),
        1.7e9 + rng.permutation(n_rows),
        rng.integers(100, size=n_rows),
        np.full(n_rows, 3.5),
        np.full(n_rows, np.nan),
        np.where(normal > 0, np.nan, 2),
        np.where(rng.random(n_rows) < 0.3, np.copysign(np.nan, normal), normal),
        np.where(rng.random(n_rows) < 0.7, 0, normal),
        np.where(np.arange(n_rows) < n_rows // 2, np.nan, np.sort(normal)),
    ]
    return np.stack([column.astype(dtype) for column in columns], axis=1)


def hard_matrix(dtype, n_rows, seed=0):
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "f":
        return hard_floats(dtype.type, n_rows, seed)
    if dtype.kind == "b":
        return rng.random((n_rows, 3)) < [0, 0.5, 1]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ranges = [(low, high), (low, low + 3), (high - 100, high), (0, 1), (7, 7)]
    columns = [rng.integers(*ends, n_rows, dtype, endpoint=True) for ends in ranges]
    return np.stack(columns, axis=1)


def with_distinct_values(n_distinct, n_missing=0):
    column = np.concatenate([np.arange(n_distinct), np.full(n_missing, np.nan)])
    return np.random.default_rng(0).permutation(column).astype(np.float32)[:, None]


def _read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


LAYOUTS = {
    "column-major": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "reversed column-major": lambda X: np.asfortranarray(X[::-1])[::-1],
    "spaced": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "read-only": _read_only,
}


def some_splits(n_codes, per_feature=30, seed=0):
    """Features, left codes and right codes, with neighbours and missing codes among them."""
    rng = np.random.default_rng(seed)
    feature = np.flatnonzero(n_codes).repeat(per_feature)
    left = rng.integers(n_codes[feature])
    anywhere = rng.integers(left + 1, n_codes[feature] + 1)
    right = np.minimum(anywhere, left + rng.choice([1, 2, 3, 2**16], len(left)))
    return feature.astype(np.int32), left.astype(np.uint16), right.astype(np.uint16)


class NaiveFeature:
    """docs/algorithm.md, for one column."""

    def __init__(self, column, limits):
        narrow = column.dtype == np.float32 or column.dtype.itemsize <= 2
        self.type = np.float32 if narrow else np.float64
        values = [float(self.type(entry)) + 0.0 for entry in column]
        kept = sorted({value for value in values if value == value})
        self.is_sampled = len(kept) > limits.max_codes
        if self.is_sampled:
            tail = limits.tail_codes
            sample = sorted(kept[tail:-tail], key=self._hash)[: limits.max_codes - 2 * tail]
            kept = kept[:tail] + sorted(sample) + kept[-tail:]
        self.representatives = kept
        self.edges = [self._midpoint(*pair) for pair in pairwise(kept)]
        self.codes = [bisect_right(self.edges, x) if x == x else len(kept) for x in values]

    def threshold(self, left, right):
        if right == len(self.representatives):
            return np.inf
        middle = self._midpoint(self.representatives[left], self.representatives[right])
        if not self.is_sampled:
            return middle
        return min(self.edges[left:right], key=lambda edge: abs(edge - middle))

    def _midpoint(self, lower, upper):
        middle = float(self.type(lower / 2 + upper / 2)) + 0.0
        return middle if middle > lower else upper

    def _hash(self, value):
        width = 8 * self.type().itemsize
        bits = int.from_bytes(self.type(value).tobytes(), "little")
        key = 2**width - 1 - bits if value < 0 else bits + 2 ** (width - 1)
        rounds, last_shift = [(16, 0x7FEB352D), (15, 0x846CA68B)], 16
        if width == 64:
            key = (key + 0x9E3779B97F4A7C15) % 2**64
            rounds, last_shift = [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)], 31
        for shift, factor in rounds:
            key = (key ^ key >> shift) * factor % 2**width
        return key ^ key >> last_shift
