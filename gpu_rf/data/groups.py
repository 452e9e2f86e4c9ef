"""Turn `sample_group` into numbers that follow only from which rows share an id."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import numbered_as_met
from gpu_rf.core.sampler import RowGroups
from gpu_rf.data.inputs import check_length, host_array
from gpu_rf.data.tables import text_levels


def as_groups(sample_group: Any, n_rows: int) -> RowGroups:
    """Check the ids, and number the groups in the order of their first rows."""
    if sample_group is None:
        return None
    if isinstance(sample_group, str):
        raise ValueError(
            f"sample_group is the name {sample_group!r}, and only a ParquetTable's columns can be "
            "named. Pass the values."
        )
    text = None if isinstance(sample_group, np.ndarray) else text_levels(sample_group)
    if text:  # A dictionary may list an id twice.
        ids = _hashed(np.array(text.distinct, object))[text.codes]
    else:
        ids = host_array(sample_group, "sample_group")
    if ids.ndim != 1:
        raise ValueError(
            f"sample_group must be 1-D, with an id for each row, and it has the shape {ids.shape}."
        )
    check_length(ids, "sample_group", n_rows)
    if ids.dtype.kind in "OT":
        return _hashed(ids)
    if (ids != ids).any():
        raise _missing_id(int((ids != ids).argmax()))
    return numbered_as_met(ids)


def _hashed(ids: NDArray[Any]) -> NDArray[np.uint32]:
    """Python objects go through a dict, since they need not be sortable."""
    number_of: dict[Any, int] = {}
    try:
        numbers = (number_of.setdefault(own, len(number_of)) for own in ids)
        groups = np.fromiter(numbers, np.uint32, len(ids))
    except TypeError as error:
        raise ValueError(f"sample_group must hold ids such as numbers or text: {error}") from None
    for own, number in number_of.items():
        # NaN and NaT differ from themselves, and pandas' NA can't say.
        if own is None or not (isinstance(same := own == own, bool | np.bool_) and same):
            raise _missing_id(int((groups == number).argmax()))
    return groups


def _missing_id(row: int) -> ValueError:
    return ValueError(
        f"sample_group has no id at position {row:,}. Give a row that stands alone its own id."
    )
