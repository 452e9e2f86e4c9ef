from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gpu_rf.data.inputs import as_labels
from gpu_rf.data.targets import TextLabels, encode_labels, encode_outputs, regression_targets
from gpu_rf.limits import MAX_CLASSES

pl = pytest.importorskip("polars")


def assert_encoded_as_by_sorting(y):
    classes, indices = encode_labels(y)
    expected_classes, expected_indices = np.unique(y, return_inverse=True)
    assert (classes.dtype, indices.dtype) == (y.dtype, np.uint16)
    np.testing.assert_array_equal(classes, expected_classes)
    np.testing.assert_array_equal(indices, expected_indices)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "i8", "u8", "U2", "S2"]),
        st.integers(1, 30),
    )
)
def test_any_labels_are_encoded_as_by_sorting(y):
    assert_encoded_as_by_sorting(y)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-128, 127, 0], np.int8),
        np.array([2**64 - 1, 2**64 - 9], np.uint64),
        np.array([-(2**63), 2**63 - 1]),
        np.array([-(2**63), -(2**63) + 65_534]),
        np.array([3.0, -1.0, 1e300]),
        np.array([3.0, -0.0, 0.0, -1.0], np.float32),
        np.array(["2020-01-01", "1999-12-31"], "datetime64[D]"),
        np.array(["b", "a", "b"], object),
        np.array([10**30, 5], object),
        np.array([date(2020, 1, 1), date(1999, 1, 1)], object),
    ],
    ids=str,
)
def test_extreme_and_unusual_labels(labels):
    assert_encoded_as_by_sorting(labels)


def test_a_class_that_the_sample_misses_is_found():
    y = np.zeros(50_000, np.int64)
    y[[1, 2]] = 2**40, -(2**40)
    assert_encoded_as_by_sorting(y)


@pytest.mark.parametrize("spacing", [1, 1000])
def test_the_class_limit(spacing):
    assert_encoded_as_by_sorting(np.arange(MAX_CLASSES) * spacing)
    with pytest.raises(ValueError, match="65,536 classes"):
        encode_labels(np.arange(MAX_CLASSES + 1) * spacing)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.array([0, 0.5]), "continuous"),
        (np.array([0, 0.5], object), "continuous"),
        (np.r_[0, 0.5, np.zeros(50_000)], "continuous"),
        (np.r_[0, np.nan, np.zeros(50_000)], "NaN"),
        (np.array([0, np.inf]), "infinity"),
        (np.array(["a", None], object), "None"),
        (np.array(["a", np.nan], object), "NaN"),
        (np.array(["a", pd.NA], object), "missing"),
        (np.array(["2020", "NaT"], "datetime64[D]"), "NaN"),
        (np.array(["a", 1], object), "one sortable type"),
    ],
)
def test_bad_labels_are_refused(labels, cause):
    with pytest.raises(ValueError, match=cause):
        encode_labels(labels)


def test_regression_targets_lose_the_sign_of_zero_in_a_copy():
    y = np.array([-0.0, 1.5])
    assert not np.signbit(regression_targets(y)).any()
    assert np.signbit(y[0])


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([1, np.nan], "NaN"),
        ([1, None], "NaN"),
        ([1, -np.inf], "infinity"),
        ([1, -1e141], "limit"),
        (["a", "b"], "needs numbers"),
        (np.array(["a", 1], object), "needs numbers"),
    ],
)
def test_bad_regression_targets_are_refused(y, cause):
    with pytest.raises(ValueError, match=cause):
        regression_targets(np.asarray(y))


WORDS = ["pear", "apple", "pear", "fig"]
UNUSED_AND_TWICE = pa.DictionaryArray.from_arrays([0, 2, 3, 4], ["pear", "kiwi", *WORDS[1:]])


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(WORDS),
        pd.Series(WORDS, dtype=object),
        pd.Series(WORDS, dtype=pd.CategoricalDtype(["pear", "kiwi", "fig", "apple"])),
        pl.Series(WORDS),
        pl.Series(WORDS, dtype=pl.Enum(["pear", "kiwi", "fig", "apple"])),
        pa.chunked_array([WORDS[:1], WORDS[1:]]),
        pa.chunked_array([UNUSED_AND_TWICE]),
    ],
)
def test_a_frames_text_column_is_encoded_by_its_own_library(y):
    labels = as_labels(y, 4)
    assert isinstance(labels, TextLabels)
    (classes,), indices = encode_outputs(labels)
    assert (classes.tolist(), indices.tolist()) == (["apple", "fig", "pear"], [2, 0, 2, 1])
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        as_labels(y, 5)


@pytest.mark.parametrize("series", [pd.Series, pl.Series, lambda words: pa.chunked_array([words])])
def test_a_text_column_with_a_gap_is_refused(series):
    with pytest.raises(ValueError, match="NaN or None"):
        encode_outputs(as_labels(series([*WORDS, None]), 5))


def test_the_name_of_a_column_is_no_target():
    with pytest.raises(ValueError, match="only a ParquetTable's columns can be named"):
        as_labels("price", 5)
