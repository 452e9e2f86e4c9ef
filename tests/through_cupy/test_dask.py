"""A cluster with a worker on each GPU, and chunks that are CuPy arrays."""

import numpy as np
import pytest

from tests.estimators.support import assert_same_trees
from tests.through_cupy.support import small

pytestmark = pytest.mark.stand_in
da = pytest.importorskip("dask.array")

# A chunk that can't be sent is asked for again and again, so a fault shows as a hang.
PATIENCE_SECONDS = 240


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    from gpu_rf.dask import local_cluster

    with local_cluster("cuda:all") as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def give_up_on_a_hang(client):
    from threading import Timer

    timer = Timer(PATIENCE_SECONDS, client.close)
    timer.start()
    yield
    timer.cancel()


def on_the_gpus(client, values, chunks):
    """A Dask array whose CuPy chunks lie on the two workers in turn."""
    import cupy

    lazy, workers = da.from_array(values, chunks), sorted(client.nthreads())
    blocks = np.empty(lazy.numblocks, object)
    for number, place in enumerate(np.ndindex(lazy.numblocks)):
        host = lazy.blocks[place].compute(scheduler="sync")
        chunk = client.submit(cupy.array, host, workers=workers[number % 2], pure=False)
        meta = cupy.empty((0,) * host.ndim, host.dtype)
        blocks[place] = da.from_delayed(chunk, host.shape, meta=meta)
    return da.block(blocks.tolist())


@pytest.mark.parametrize("x_chunks", [(100, 5), (150, 3), None], ids=["rows", "tiles", "local"])
def test_a_fit_takes_cupy_chunks(client, data, x_chunks):
    import gpu_rf.dask

    (X, y), weights = data, np.arange(300.0) % 4
    lazy = on_the_gpus(client, X, x_chunks) if x_chunks else X
    targets = on_the_gpus(client, y, 80), on_the_gpus(client, weights, 120)
    found = small(gpu_rf.dask.RandomForestClassifier, device="cuda").fit(lazy, *targets)
    expected = small(device="cpu").fit(X, y, weights)
    assert_same_trees(found, expected)
    if x_chunks:
        assert found.score(lazy, *targets) == expected.score(X, y, weights)
        assert (found.decision_path(lazy)[0] != expected.decision_path(X)[0]).nnz == 0


def test_a_fit_takes_a_whole_cupy_y_and_gives_its_memory_back(client, cupy, data):
    import gpu_rf.dask

    def keep_nothing():
        import cupy

        from gpu_rf.backends.cuda import cupy_memory

        cupy_memory.KEPT_BYTES = 0
        cupy.get_default_memory_pool().free_all_blocks()

    def idle_bytes():
        import cupy

        pool = cupy.get_default_memory_pool()
        size = pool.total_bytes()
        pool.free_all_blocks()
        return size - pool.total_bytes()

    X, y = data
    client.run(keep_nothing)
    forest = small(gpu_rf.dask.RandomForestClassifier, device="cuda", oob_score=True)
    forest.fit(da.from_array(X, (100, 5)), cupy.asarray(y))
    assert set(client.run(idle_bytes).values()) == {0}
    assert_same_trees(forest, small(device="cpu").fit(X, y))
