"""The numbers that stand for a missing value in an exported model's X."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.data.markers import marked_numbers
from gpu_rf.data.schema import Schema
from gpu_rf.inspection.model import Model


def numeric_markers(schema: Schema, dtype: DTypeLike = np.float64) -> dict[int, NDArray[Any]]:
    """By column of numbers that has some: the values that are missing in rows of `dtype`.

    A category's marker is no level, so every format already takes it for a missing value.
    """
    found = {
        column: marked_numbers(markers, dtype)
        for column, markers in schema.missing_values.items()
        if schema.kind(column) == "number"
    }
    return {column: numbers for column, numbers in found.items() if len(numbers)}


def check_no_markers(model: Model, schema: Schema, target: str) -> None:
    """Refuse a format whose trees would read a marker as the number that it is."""
    if markers := numeric_markers(schema):
        column, numbers = next(iter(markers.items()))
        raise ValueError(
            f"{numbers[0]:g} stands for a missing value in {model.feature_name(column)}, and "
            f"{target} would read it as a number. Use to_onnx(), or pass markers_as_nan=True (on "
            "the command line, --markers-as-nan) if your rows will have NaN in its place."
        )
