import tracemalloc
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.numpy.encoding import binning, lookup
from gpu_rf.backends.numpy.encoding.binning import encode
from gpu_rf.core.summary import merge, summarise
from gpu_rf.core.values import CODE_LIMITS
from tests.backends.binning_cases import (
    INPUT_DTYPES,
    LAYOUTS,
    LOW_LIMITS,
    NaiveFeature,
    hard_matrix,
    some_splits,
    with_distinct_values,
)

pytestmark = pytest.mark.filterwarnings("error")


def assert_same_summary(first, second):
    assert first.representatives.tobytes() == second.representatives.tobytes()
    for name in ("n_codes", "has_missing", "is_sampled"):
        assert_array_equal(getattr(first, name), getattr(second, name))


def assert_follows_definition(X, limits):
    codes = encode(X, 2, _limits=limits)
    naive = [NaiveFeature(column, limits) for column in X.T]
    assert codes.summary.representatives.dtype == naive[0].type
    assert codes.columns.flags.c_contiguous
    assert_array_equal(codes.columns, [feature.codes for feature in naive])
    assert_array_equal(codes.n_codes, [len(feature.representatives) for feature in naive])
    assert_array_equal(codes.has_missing, np.isnan(X).any(axis=0))
    splits = some_splits(codes.n_codes)
    expected = [naive[f].threshold(left, right) for f, left, right in zip(*splits, strict=True)]
    assert (
        codes.summary.thresholds(*splits).tobytes()
        == np.array(expected, codes.summary.representatives.dtype).tobytes()
    )


@pytest.mark.parametrize("limits", [LOW_LIMITS, CODE_LIMITS], ids=["sampled", "exact"])
@pytest.mark.parametrize("n_rows", [1, 300, lookup.LONG_COLUMN_ROWS])
@pytest.mark.parametrize("dtype", INPUT_DTYPES)
def test_codes_and_thresholds_follow_the_definition(dtype, n_rows, limits):
    assert_follows_definition(hard_matrix(dtype, n_rows), limits)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_definition_holds_at_the_real_limit(dtype):
    X = np.random.default_rng(0).normal(size=(70_000, 1)).astype(dtype)
    assert_follows_definition(X, CODE_LIMITS)


def test_values_that_share_a_hash_slot_keep_their_codes(monkeypatch):
    monkeypatch.setattr(lookup, "MIN_TABLE_BITS", 1)
    monkeypatch.setattr(lookup, "SPARE_BITS", 0)
    assert_follows_definition(hard_matrix("f4", 2000), CODE_LIMITS)


@pytest.mark.parametrize("limits", [LOW_LIMITS, CODE_LIMITS], ids=["sampled", "exact"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_thresholds_route_values_as_their_codes_went(dtype, limits):
    X = hard_matrix(dtype, 500, seed=1)
    codes = encode(X, 1, _limits=limits)
    feature, left, right = some_splits(codes.n_codes)
    goes_left = X.T[feature] < codes.summary.thresholds(feature, left, right)[:, None]
    row_codes = codes.columns[feature]
    assert goes_left[row_codes <= left[:, None]].all()
    assert not goes_left[row_codes >= right[:, None]].any()


@pytest.mark.parametrize(
    ("n_distinct", "n_missing", "dtype"),
    [
        (256, 0, np.uint8),
        (255, 1, np.uint8),
        (256, 1, np.uint16),
        (257, 0, np.uint16),
        (65_535, 1, np.uint16),
    ],
)
def test_an_exact_feature_has_its_ranks_as_codes(n_distinct, n_missing, dtype):
    X = with_distinct_values(n_distinct, n_missing)
    codes = encode(X, 1)
    assert codes.columns.dtype == dtype
    assert not codes.summary.is_sampled[0]
    assert_array_equal(codes.columns, np.nan_to_num(X.T, nan=n_distinct))


def test_one_value_too_many_costs_one_code_in_the_middle():
    X = with_distinct_values(65_536, n_missing=1)
    codes = encode(X, 1)
    assert codes.summary.is_sampled[0]
    assert codes.columns[0, np.isnan(X[:, 0])] == codes.n_codes[0] == 65_535
    (dropped,) = np.setdiff1d(np.arange(65_536), codes.summary.representatives)
    assert 2048 <= dropped < 65_536 - 2048


def test_a_dominant_value_spends_one_code():
    X = with_distinct_values(300)
    crowded = np.vstack([X, np.full((5000, 1), 150, np.float32)])
    summaries = (encode(rows, 1, _limits=LOW_LIMITS).summary for rows in (X, crowded))
    assert_same_summary(*summaries)


@pytest.mark.parametrize("seed", range(10))
def test_summaries_merge_exactly_in_any_order(seed):
    rng = np.random.default_rng(seed)
    X = hard_matrix(["f4", "f8"][seed % 2], 400, seed)
    chunks = np.split(X, np.unique(rng.integers(1, len(X), size=1 + 2 * seed)))
    parts = [summarise(chunks[i].T.copy(), LOW_LIMITS) for i in rng.permutation(len(chunks))]
    merged = reduce(lambda first, second: merge(first, second, LOW_LIMITS), parts)
    assert_same_summary(merged, summarise(X.T.copy(), LOW_LIMITS))


@pytest.mark.parametrize("chunk_rows", [37, 1100])
def test_chunks_and_threads_change_nothing(monkeypatch, chunk_rows):
    X = hard_matrix("f4", 2200)
    whole = encode(X, 1, _limits=LOW_LIMITS)
    monkeypatch.setattr(binning, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr(binning, "TILE_VALUES", 1)
    chunked = encode(X, 3, _limits=LOW_LIMITS)
    assert_same_summary(chunked.summary, whole.summary)
    assert_array_equal(chunked.columns, whole.columns)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_order_changes_nothing_and_the_input_is_kept(layout):
    X = hard_matrix("f4", 200)
    arranged = LAYOUTS[layout](X)
    assert_array_equal(encode(arranged, 1).columns, encode(X, 1).columns)
    assert arranged.tobytes() == X.tobytes()


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinity_is_refused_with_its_first_column(infinity):
    X = hard_matrix("f4", 200)
    X[150, 17] = X[3, 18] = infinity
    with pytest.raises(ValueError, match="infinity in column 17"):
        encode(X, 1, _limits=LOW_LIMITS)


def test_working_memory_is_under_half_of_the_input():
    X = np.random.default_rng(0).integers(1000, size=(100_000, 64)).astype(np.float32)
    tracemalloc.start()
    codes = encode(X, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - codes.columns.nbytes < X.nbytes * 0.5


def test_no_splits_have_no_thresholds():
    codes = encode(hard_matrix("f4", 10), 1)
    assert codes.summary.thresholds(*some_splits(codes.n_codes, per_feature=0)).shape == (0,)
