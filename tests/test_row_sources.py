import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from gpu_rf import RandomForestClassifier, row_sources
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core import host_memory
from gpu_rf.row_sources import ArrayRows, as_row_source, map_chunks

CPU = NumpyBackend(2)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(row_sources, "CHUNK_BYTES", 2000)


def mostly_zero(dtype=np.float32, n_rows=400):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 50, (n_rows, 9)) * (rng.random((n_rows, 9)) < np.linspace(0, 1, 9))
    X[:, -1] = np.abs(X[:, -1]) + 1  # A column without a zero, as the first has nothing else.
    if np.dtype(dtype).kind == "f":
        X[::7, 3] = np.nan
    return X.astype(dtype)


def assert_codes_of(dense, source, device):
    expected, on_cpu = CPU.encode(dense).codes, CPU.encode(source).codes
    on_gpu = CudaBackend(device).encode(source).codes
    assert on_cpu.columns.dtype == on_gpu.matrix.dtype == expected.columns.dtype
    assert on_cpu.summary.representatives.dtype == expected.summary.representatives.dtype
    assert on_gpu.value_dtype == expected.summary.representatives.dtype
    np.testing.assert_array_equal(on_cpu.columns, expected.columns)
    rows = device.download(on_gpu.matrix)
    np.testing.assert_array_equal(rows[:, : dense.shape[1]].T, expected.columns)
    for feature in range(dense.shape[1]):
        for codes in (on_cpu, on_gpu):
            np.testing.assert_array_equal(
                codes.representatives(feature), expected.representatives(feature)
            )


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_sparse_format_gives_the_dense_codes(device, small_chunks, layout, kind):
    dense = mostly_zero()
    assert_codes_of(dense, as_row_source(getattr(sparse, f"{layout}_{kind}")(dense)), device)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float64])
def test_sparse_values_keep_their_precision(device, small_chunks, dtype):
    dense = mostly_zero(dtype)
    assert_codes_of(dense, as_row_source(sparse.csr_array(dense)), device)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_duplicates_add_up_and_the_callers_matrix_stays_as_it_was(device, layout):
    values = np.array([1.0, 2.0, 0.0, -0.0, 5.0, -5.0, np.nan])
    indices, starts = np.array([2, 2, 0, 1, 0, 0, 1], np.int64), np.array([0, 3, 6, 7], np.int64)
    X = layout((values.copy(), indices.copy(), starts.copy()), shape=(3, 3))
    assert_codes_of(X.toarray(), as_row_source(X), device)
    for kept, given in zip((X.data, X.indices, X.indptr), (values, indices, starts), strict=True):
        np.testing.assert_array_equal(kept, given, strict=True)


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "F"), (">i2", "C"), ("f2", "C")])
def test_a_memory_map_gives_the_codes_of_its_array(device, small_chunks, tmp_path, dtype, order):
    np.save(tmp_path / "X.npy", np.asarray(mostly_zero(dtype), order=order))
    source = as_row_source(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert_codes_of(mostly_zero(dtype).astype(source.dtype), source, device)


def test_sparse_input_is_never_dense_as_floats():
    X = sparse.random_array((20_000, 1000), density=0.002, format="csr", rng=0)
    tracemalloc.start()
    codes = CPU.encode(as_row_source(X)).codes
    map_chunks(lambda chunk: chunk.sum(axis=1), as_row_source(X))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < codes.columns.nbytes + 2.5 * row_sources.CHUNK_BYTES < 8 * 20_000 * 1000 / 2


def test_codes_that_the_host_cannot_hold_are_refused_at_once():
    X = as_row_source(sparse.csc_array((2**30, 2**20), dtype=np.float32))
    with pytest.raises(MemoryError, match=r"needs about 1048576\.0 GiB of host memory"):
        CPU.encode(X)


@pytest.mark.parametrize(("where", "needed"), [("cpu", "3.8 GiB"), ("cuda", "1.9 GiB")])
def test_a_fit_keeps_to_the_containers_limit(emulated_cuda, monkeypatch, tmp_path, where, needed):
    (tmp_path / "v2").write_text(f"{2**30}\n")
    (tmp_path / "unset").write_text("max\n")
    limits = [tmp_path / name for name in ("v2", "unset", "absent")]
    monkeypatch.setattr(host_memory, "CONTAINER_LIMITS", limits)
    model = RandomForestClassifier(device=where, max_samples=100)
    with pytest.raises(MemoryError, match=f"needs about {needed} of host.* there is 1.0 GiB"):
        model.fit(sparse.eye_array(20_000, 100_000), np.arange(20_000) % 2)


def test_infinity_is_refused_with_its_column(device):
    dense = mostly_zero()
    dense[390, 5] = np.inf
    for backend in (CPU, CudaBackend(device)):
        for source in (ArrayRows(dense), as_row_source(sparse.csr_array(dense))):
            with pytest.raises(ValueError, match="infinity in column 5"):
                backend.encode(source)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (sparse.csr_array((0, 3)), "0 sample"),
        (sparse.coo_array(np.ones(3)), "2D"),
        (sparse.csr_array(np.ones((2, 2), complex)), "Complex"),
        (sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 3)), "indices must be < 3"),
    ],
)
def test_bad_sparse_input_is_refused(X, cause):
    with pytest.raises(ValueError, match=cause):
        as_row_source(X)


@pytest.mark.parametrize("n_claimed", [399, 401])
def test_a_source_that_changes_its_length_is_refused(n_claimed):
    source = ArrayRows(mostly_zero())
    source.shape = (n_claimed, 9)
    source.chunks = lambda max_rows: iter([mostly_zero()])
    with pytest.raises(ValueError, match=f"no longer has its {n_claimed} rows"):
        CPU.encode(source)


def test_predictions_come_back_in_order(small_chunks):
    dense, sizes = mostly_zero(), []
    result = map_chunks(
        lambda chunk: sizes.append(chunk.nbytes) or chunk[:, 2:4] * 2,
        as_row_source(sparse.csc_array(dense)),
    )
    np.testing.assert_array_equal(result, dense[:, 2:4] * 2, strict=True)
    assert max(sizes) <= 2000
