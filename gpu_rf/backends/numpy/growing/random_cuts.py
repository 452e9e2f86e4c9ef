"""Where an extra tree cuts each segment."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.groups import take_elements
from gpu_rf.core.arrays import Floats, Shorts
from gpu_rf.core.host_codes import HostCodes

# Neither changes a result. Below this width, reading each row's value costs less than a search.
SEARCH_WIDTH = 32
PROBES_AT_ONCE = 2**11


def random_cuts(
    matrix: HostCodes,
    feature: NDArray[np.uint32],
    share: Floats,
    codes: Shorts,
    low: Shorts,
    high: Shorts,
) -> Shorts:
    """A code of each segment that parts its `codes` as its drawn threshold does.

    It is from `low` to `high - 1`, or `low` where they are equal. Codes up to it go left.
    """
    values, first = matrix.summary.representatives, matrix.summary.starts.take(feature)
    lowest, highest = values.take(first + low), values.take(first + high)
    threshold = np.minimum(lowest * (1 - share) + highest * share, highest)
    if codes.shape[1] < SEARCH_WIDTH:
        is_below = take_elements(values, codes + first[:, None]) < threshold[:, None]
        return np.maximum((codes * is_below).max(axis=1), low)
    # Find the cut's bits from the top. With few segments, each round can try many at once.
    cut, last = first + low, first + high
    bits_at_once = min(max((PROBES_AT_ONCE // len(cut)).bit_length() - 1, 1), 8)
    steps = np.arange(1, 2**bits_at_once)[:, None]
    for shift in reversed(range(0, int((high - low).max()).bit_length(), bits_at_once)):
        probes = np.minimum(cut + (steps << shift), last)
        cut += (values.take(probes, mode="wrap") < threshold).sum(axis=0) << shift
    return (cut - first).astype(np.uint16)
