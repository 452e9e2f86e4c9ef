import numpy as np
import pandas as pd
import pytest

from benchmarks.timing.encoding import MAX_ONE_HOT_COLUMNS, after_encoding
from benchmarks.timing.ydf_forest import ydf_columns

FRAME = pd.DataFrame(
    {
        "size": pd.Categorical(["small", "big", None], ["small", "big"], ordered=True),
        "job": pd.Categorical(["b", "a", "b"]),
        "town": ["x", "y", None],
        "age": [7, 8, 9],
    }
)


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("ordinal", [[0, 1, 0, 7], [1, 0, 1, 8], [np.nan, 1, np.nan, 9]]),
        ("one-hot", [[0, 0, 1, 1, 0, 0, 7], [1, 1, 0, 0, 1, 0, 8], [np.nan, 0, 1, 0, 0, 1, 9]]),
    ],
)
def test_ordered_categories_keep_their_order(encoding, expected):
    encoded = after_encoding("passthrough", FRAME, encoding).fit_transform(FRAME)
    np.testing.assert_array_equal(encoded, expected)


def test_ids_get_a_bounded_number_of_columns():
    ids = pd.DataFrame({"id": np.arange(300).astype(str)})
    encoded = after_encoding("passthrough", ids, "one-hot").fit_transform(ids)
    assert encoded.shape == (300, MAX_ONE_HOT_COLUMNS)


def test_ydf_gets_numbers_and_strings():
    expected = [[0, 1, np.nan], ["b", "a", "b"], ["x", "y", ""], [7, 8, 9]]
    np.testing.assert_equal(list(ydf_columns(FRAME).values()), expected)
    np.testing.assert_equal(list(ydf_columns(np.eye(2)).values()), [[1, 0], [0, 1]])
