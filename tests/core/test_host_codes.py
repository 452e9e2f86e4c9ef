import pickle
from itertools import cycle

import numpy as np
import pytest
from scipy import sparse

from gpu_rf.backends.cuda import transfer
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.backends.numpy.encoding.binning import encode, summarise_matrix
from gpu_rf.backends.numpy.encoding.sparse_binning import encode_sparse
from gpu_rf.core.host_codes import HostCodes, merge_summaries
from gpu_rf.core.values import CodeLimits
from gpu_rf.row_sources import SparseRows
from tests.backends.binning_cases import hard_matrix

CPU = NumpyBackend(1)
FEW_CODES = CodeLimits(max_codes=40, tail_codes=4)


def assert_same_summary(got, expected):
    for name in ("representatives", "n_codes", "has_missing", "is_sampled"):
        np.testing.assert_array_equal(getattr(got, name), getattr(expected, name), strict=True)


def sent(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_parts_binned_apart_give_the_codes_of_the_whole(device, dtype, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 4096)
    X, gpu = hard_matrix(dtype, 500), CudaBackend(device)
    parts = list(zip(cycle([gpu, CPU]), np.split(X, [1, 200, 200, 200, 410])))
    agreed = merge_summaries([sent(backend.summarise(part)) for backend, part in parts[::-1]])
    rows = [sent(backend.encode_against(agreed, part)) for backend, part in parts]
    whole, expected = sent(HostCodes.join(agreed, rows)), CPU.encode(X).on_host()

    assert_same_summary(agreed, expected.summary)
    np.testing.assert_array_equal(CPU.load(whole).on_host().columns, expected.columns, strict=True)
    loaded, binned = gpu.load(whole).codes, gpu.encode(X).codes
    for array in (lambda c: c.matrix, lambda c: c.n_codes, lambda c: c.summary.representatives):
        np.testing.assert_array_equal(*(device.download(array(c)) for c in (loaded, binned)))


def test_sampled_summaries_merge_exactly():
    X = hard_matrix("f4", 500)
    parts = [summarise_matrix(part, 1, FEW_CODES) for part in np.split(X, [30, 300])]
    merged = merge_summaries(parts, _limits=FEW_CODES)
    assert merged.is_sampled.any()
    assert_same_summary(merged, summarise_matrix(X, 1, FEW_CODES))


@pytest.mark.parametrize("n_rows", [1, 300, 3000])
def test_stored_values_give_the_dense_summary_and_codes_when_sampled(n_rows):
    rng = np.random.default_rng(0)
    X = hard_matrix("f4", n_rows)
    X[rng.random(X.shape) < np.linspace(0, 1, X.shape[1])] = 0
    got = encode_sparse(SparseRows(sparse.csr_array(X)), 2, _limits=FEW_CODES)
    expected = encode(X, 1, _limits=FEW_CODES)
    assert_same_summary(got.summary, expected.summary)
    np.testing.assert_array_equal(got.columns, expected.columns, strict=True)


def test_parts_of_different_precision_are_refused(device):
    narrow, wide = np.ones((3, 2), np.float32), np.ones((3, 2))
    with pytest.raises(ValueError, match="differ in their columns or precision"):
        merge_summaries([CPU.summarise(narrow), CPU.summarise(wide)])
    for backend in (CPU, CudaBackend(device)):
        with pytest.raises(ValueError, match="2 columns of float64"):
            backend.encode_against(CPU.summarise(narrow), wide)
