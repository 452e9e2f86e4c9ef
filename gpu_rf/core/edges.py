"""The values between representatives. The twins are in kernels/encoding/binning.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
# How far across its gap each threshold lies. None is halfway.
Shares = NDArray[np.float64] | None


def between(lower: Values, upper: Values, share: NDArray[np.float64] | float) -> Values:
    """The value `share` of the way from `lower` to `upper`: above the one, at most the other."""
    with np.errstate(under="ignore", over="ignore"):
        # Scaling first keeps the sum finite.
        wide = np.multiply(lower, 1 - share, dtype=np.float64)
        wide += np.multiply(upper, share, dtype=np.float64)
        point = wide.astype(lower.dtype, copy=False)
    point += 0.0
    np.copyto(point, upper, where=(point <= lower) | (point > upper))
    return point


def midpoint(lower: Values, upper: Values) -> Values:
    return between(lower, upper, 0.5)


def nearest_edge(values: Values, left: Indices, right: Indices, target: Values) -> Values:
    """The edge between `values[left]` and `values[right]` nearest `target`; the lower on a tie."""
    # Close in on the neighbours with values[low] < target <= values[low + 1].
    low, span = left.copy(), right - left
    for _ in range(int(span.max(initial=1) - 1).bit_length()):
        half = span >> 1
        low += half * (values[low + half] < target)
        span -= half
    # The edge between them is on one side of the target, and the next one is on the other.
    low -= midpoint(values[low], values[low + 1]) > target
    lower, upper = np.maximum(low, left), np.minimum(low + 1, right - 1)
    below = midpoint(values[lower], values[lower + 1])
    above = midpoint(values[upper], values[upper + 1])
    wide = target.astype(np.float64)
    return np.where(above - wide < wide - below, above, below)
