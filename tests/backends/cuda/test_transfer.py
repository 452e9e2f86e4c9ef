import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpu_rf.backends.cuda import transfer

quick = settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 256)


@st.composite
def matrices(draw):
    """Of any layout, with rows both shorter and longer than a piece."""
    shape = draw(st.integers(0, 90)), draw(st.sampled_from([1, 3, 20, 150]))
    dtype = draw(st.sampled_from(["u1", "i2", "f4", "f8"]))
    values = np.random.default_rng(0).integers(250, size=shape).astype(dtype)
    return np.asarray(values, order=draw(st.sampled_from("CF")))[:: draw(st.sampled_from([1, -2]))]


def copied(device, chunk):
    result = device.empty(chunk.shape, chunk.dtype)
    device.copy(result, chunk)
    return result


@quick
@given(X=matrices())
def test_whole_arrays_go_and_come_back(device, X):
    assert_array_equal(device.download(device.upload(X)), X, strict=True)
    assert_array_equal(device.download(transfer.upload(device, X)), X, strict=True)


@quick
@given(X=matrices(), chunk_rows=st.integers(1, 100))
def test_chunks_cover_the_rows_in_order(device, X, chunk_rows):
    chunks = list(transfer.stream_rows(device, X, chunk_rows))
    assert [rows.start for rows, _ in chunks] == list(range(0, len(X), chunk_rows))
    for rows, chunk in chunks:
        assert rows.stop == min(rows.start + chunk_rows, len(X))
        assert_array_equal(device.download(chunk), X[rows], strict=True)


@quick
@given(X=matrices(), chunk_rows=st.integers(1, 100))
def test_results_flow_back(device, X, chunk_rows):
    out = transfer.map_rows(device, X, chunk_rows, lambda c: copied(device, c), np.empty_like(X))
    assert_array_equal(out, X)


def test_memory_does_not_grow_with_the_rows(emulator):
    X = np.ones((2000, 16), np.float64)
    transfer.map_rows(emulator, X, 8, lambda chunk: copied(emulator, chunk), np.empty_like(X))
    assert emulator.peak_bytes <= (2 * transfer.CHUNKS_AHEAD + 3) * X[:8].nbytes
    assert emulator.live_bytes == 0


def test_an_error_in_a_chunk_leaves_nothing_behind(emulator):
    X = np.arange(3200.0).reshape(200, 16)

    def compute(chunk):
        if emulator.read(chunk)[0, 0] > 1000:
            raise KeyboardInterrupt
        return copied(emulator, chunk)

    with pytest.raises(KeyboardInterrupt):
        transfer.map_rows(emulator, X, 8, compute, np.empty_like(X))
    assert emulator.live_bytes == 0
    assert_array_equal(emulator.download(emulator.upload(X)), X)


def test_an_error_on_a_worker_reaches_the_caller(device, monkeypatch):
    def fail(*_):
        raise ValueError("the copy failed")

    monkeypatch.setattr(device, "copy_in", fail)
    with pytest.raises(ValueError, match="the copy failed"):
        transfer.upload(device, np.ones(500))


@pytest.mark.parametrize("n_rows", [2, 200])
def test_a_result_of_the_wrong_dtype_is_refused(device, n_rows):
    X = np.ones((n_rows, 4), np.float32)
    with pytest.raises(TypeError, match="float64"):
        transfer.map_rows(device, X, 50, lambda chunk: chunk, np.empty(X.shape, np.float64))
