"""What a schema changes in an array of numbers, and the twin of kernels/encoding/changes.cu."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.values import value_dtype


class Changes(NamedTuple):
    # Numbers that become NaN, each set with a mask of its columns. No column is in two masks.
    markers: Sequence[tuple[NDArray[Any], NDArray[np.bool_]]]
    replacements: Mapping[int, NDArray[np.float32]]  # by column: all of its values


def copy_changed(X: NDArray[Any], changes: Changes) -> NDArray[Any]:
    changed = X.astype(value_dtype(X.dtype))
    for numbers, mask in changes.markers:
        if mask.all():
            changed[np.isin(changed, numbers)] = np.nan
        else:
            part = changed[:, mask]
            changed[:, mask] = np.where(np.isin(part, numbers), np.nan, part)
    for column, values in changes.replacements.items():
        changed[:, column] = values
    return changed
