import copy
import pickle
import time
from itertools import count

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import futures_of, wait
from distributed.comm.tcp import TCP
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error

import gpu_rf
import gpu_rf.dask
from gpu_rf.dask.source import MOST_TREES_IN_TASK, ClusterSource, share_size
from gpu_rf.estimators.fitting import fit_estimator
from gpu_rf.training import pace
from tests.dask.support import assert_same_fit, lazy, shop, sorted_by_label, twins
from tests.estimators.support import assert_same_trees, run_python
from tests.training.test_trainer import Store

pytestmark = pytest.mark.usefixtures("client")
X, LABELS = sorted_by_label()
NUMBERS = np.abs(X[:, 0] + X[:, 1]).astype(np.float64)
# The first partition weighs nothing.
WEIGHTS = np.random.default_rng(2).integers(0, 4, 300) * (np.arange(300) >= 90)


@pytest.mark.parametrize(
    ("name", "y", "weights", "parameters"),
    [
        ("RandomForestClassifier", LABELS, None, {"oob_score": True, "voting": "hard"}),
        ("RandomForestClassifier", LABELS, WEIGHTS, {"oob_score": True, "max_samples": 0.5}),
        ("RandomForestClassifier", LABELS, None, {"class_weight": {"a": 1, "b": 2, "rare": 0}}),
        ("RandomForestClassifier", LABELS, None, {"class_weight": "balanced_subsample"}),
        ("RandomForestClassifier", np.c_[X[:, 1] > 0, X[:, 4]], WEIGHTS, {"oob_score": True}),
        ("ExtraTreesClassifier", LABELS, WEIGHTS, {"categorical_features": [4]}),
        ("RandomForestRegressor", NUMBERS, None, {"oob_score": mean_absolute_error}),
        ("RandomForestRegressor", np.c_[NUMBERS, X[:, 2]], WEIGHTS, {"oob_score": True}),
        ("RandomForestRegressor", NUMBERS, None, {"monotonic_cst": {1: 1}, "ccp_alpha": 0.001}),
        ("ExtraTreesRegressor", NUMBERS, None, {"criterion": "poisson", "max_leaf_nodes": 9}),
    ],
)
def test_partitions_give_the_fit_of_one_process(name, y, weights, parameters):
    found, expected = twins(name, **parameters)
    lazy_weights = None if weights is None else lazy(weights, (7, 293))
    found.fit(lazy(X), lazy(y, (200, 100)), lazy_weights)
    assert_same_fit(found, expected.fit(X, y, weights))


def test_groups_and_draws_by_class_give_the_fit_of_one_process():
    ids = np.arange(300) // 3
    found, expected = twins(max_samples={"a": 9, "b": 9, "rare": 1}, replace=False)
    expected.fit(X, LABELS, WEIGHTS + 1, sample_group=ids)
    for rows in lazy(X), X:
        found.fit(rows, LABELS, WEIGHTS + 1, sample_group=lazy(ids, (7, 293)))
        assert_same_fit(found, expected)
    (frame, y), (found, expected) = shop(), twins("RandomForestRegressor", oob_score=True)
    found.fit(lazy(frame), lazy(y), sample_group=lazy(frame.city))
    assert_same_fit(found, expected.fit(frame, y, sample_group=frame.city))


@pytest.mark.parametrize("seed", range(3))
def test_any_partitioning_gives_the_same_fit(seed):
    rng = np.random.default_rng(seed)
    chunks = tuple(rng.multinomial(300, rng.dirichlet(np.full(rng.integers(1, 20), 0.4))).tolist())
    matrix = np.nan_to_num(X * 50).astype([np.int64, np.int16, np.float64][seed])
    found, expected = twins(random_state=seed, n_estimators=1 + 2 * seed)
    assert_same_fit(found.fit(lazy(matrix, chunks), LABELS), expected.fit(matrix, LABELS))


@pytest.mark.filterwarnings("error::UserWarning")
def test_frames_agree_on_their_levels():
    frame, y = shop()
    found, expected = twins("RandomForestRegressor", oob_score=True)
    found.fit(lazy(frame), lazy(y), lazy(WEIGHTS))
    assert_same_fit(found, expected.fit(frame, y, WEIGHTS))
    np.testing.assert_array_equal(found.predict(lazy(frame)).compute(), expected.predict(frame))
    assert found.score(lazy(frame), lazy(y)) == expected.score(frame, y)


def test_a_filtered_persisted_and_reordered_frame_keeps_its_rows_in_order(client):
    frame, y = shop()
    held = client.persist(lazy(frame.assign(y=y), (25,) * 12)).partitions[::-1]
    for rows in (held, held[held.city != "Hull"]):
        found, expected = twins("RandomForestRegressor", n_estimators=2)
        whole = rows.compute()
        expected.fit(whole.drop(columns="y"), whole.y)
        assert_same_fit(found.fit(rows.drop(columns="y"), rows.y), expected)


def test_sparse_partitions_and_data_that_is_not_dasks():
    dense = np.where(X > 0.5, X, 0)
    found, expected = twins(oob_score=True)
    expected.fit(dense, LABELS, WEIGHTS)
    blocks = da.from_array(dense, (100, -1)).map_blocks(sparse.csr_matrix)
    for given in (blocks, dense, sparse.csr_array(dense)):
        assert_same_fit(found.fit(given, lazy(LABELS), WEIGHTS), expected)


def test_early_stopping_grows_no_later_window(monkeypatch):
    asked, grow = [], ClusterSource.grow
    monkeypatch.setattr(
        ClusterSource,
        "grow",
        lambda self, trees, paced: asked.append(trees) or grow(self, trees, paced),
    )
    options = {"early_stopping": True, "n_iter_no_change": 10, "max_depth": 4, "tol": 0}
    found, expected = twins("RandomForestRegressor", n_estimators=1000, **options)
    assert_same_fit(found.fit(lazy(X), NUMBERS), expected.fit(X, NUMBERS))
    assert 50 < found.n_estimators_ < 1000
    assert asked[-1].start < found.n_estimators_ <= asked[-1].stop


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_scorers_score_and_stop_as_they_do_in_one_process(scoring):
    options = {"early_stopping": True, "n_iter_no_change": 10, "max_depth": 2, "scoring": scoring}
    found, expected = twins(n_estimators=200, oob_score="roc_auc_ovr", **options)
    assert_same_fit(found.fit(lazy(X), LABELS), expected.fit(X, LABELS))
    assert found.n_estimators_ < 200


def test_a_warm_start_adds_trees_to_an_ordinary_model():
    found, expected = twins(n_estimators=3, oob_score=True, warm_start=True)
    found = gpu_rf.dask.from_local(expected.fit(X, LABELS)).set_params(n_estimators=8)
    expected.set_params(n_estimators=8).fit(X, LABELS)
    assert_same_fit(found.fit(lazy(X), LABELS), expected)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        assert_same_fit(found.fit(lazy(X), LABELS), expected)

    finer = X.astype(np.float64) / 3
    for forest, rows in ((found, lazy(finer)), (expected, finer)):
        forest.set_params(n_estimators=10, oob_score=False, random_state=None).fit(rows, LABELS)
    assert_same_fit(found, expected)


def test_a_drawn_seed_grows_the_forest_again():
    found = twins(random_state=None)[0].fit(lazy(X), LABELS)
    assert found.random_state is None
    assert_same_trees(found, twins(random_state=found.seed_)[1].fit(X, LABELS))


@pytest.mark.parametrize(
    ("rows", "y", "parameters", "error", "words"),
    [
        (lazy(X), lazy(LABELS[:9], (9,)), {}, ValueError, "inconsistent numbers of samples"),
        (lazy(X), None, {}, ValueError, "requires y"),
        (lazy(NUMBERS), LABELS, {}, ValueError, "2D array"),
        (lazy(X[:0], (0,)), LABELS[:0], {}, ValueError, "0 sample"),
        (lazy(np.where(X > 2.5, np.inf, X)), LABELS, {}, ValueError, "infinity"),
        (lazy(X), LABELS, {"max_depth": -1}, ValueError, "max_depth"),
        (lazy(X), LABELS, {"oob_score": True, "max_samples": 50.0}, ValueError, "bag"),
        (lazy(X), LABELS, {"device": "cuda:99"}, RuntimeError, "cuda:99 can't be used"),
        (lazy(X).map_blocks(lambda _: 1 / 0, meta=X[:0]), LABELS, {}, ZeroDivisionError, "zero"),
        (dask.delayed(X), LABELS, {}, TypeError, "Dask array, frame or series"),
    ],
)
def test_bad_input_is_named_and_leaves_the_estimator_unfitted(rows, y, parameters, error, words):
    found = twins(**parameters)[0]
    with pytest.raises(error, match=words):
        found.fit(rows, y)
    assert not [name for name in vars(found) if name.endswith("_")]


def test_prediction_is_lazy_and_matches():
    two_outputs = np.c_[LABELS, X[:, 1] > 0]
    for y in (LABELS, two_outputs):
        expected = twins()[1].fit(X, y)
        found = gpu_rf.dask.from_local(expected)
        for name in ("predict", "predict_proba", "predict_log_proba", "apply", "predict_trees"):
            result, wanted = getattr(found, name)(lazy(X)), getattr(expected, name)(X)
            first = result[0] if isinstance(result, list) else result
            assert isinstance(first, da.Array)
            np.testing.assert_equal(dask.compute(result)[0], wanted)
        assert found.score(lazy(X), lazy(y), WEIGHTS) == expected.score(X, y, WEIGHTS)
    np.testing.assert_array_equal(found.predict(X), expected.predict(X), strict=True)
    assert (found.decision_path(lazy(X))[0] != expected.decision_path(X)[0]).nnz == 0
    unreadable = lazy(X).map_blocks(lambda _: 1 / 0, meta=X[:0])
    assert found.predict(unreadable).shape == (300, 2)
    with pytest.raises(ValueError, match="expecting 5 features"):
        found.predict(unreadable[:, :3])


def test_the_model_saves_and_pickles_without_dask(tmp_path):
    found, expected = twins(oob_score=True)
    assert type(pickle.loads(pickle.dumps(found))) is type(found)
    found.fit(lazy(X), LABELS).save(tmp_path / "model.npz", keep_rows=True)
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(found))
    for again in (gpu_rf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(found))):
        assert type(again) is gpu_rf.RandomForestClassifier
        assert_same_fit(again, expected.fit(X, LABELS))
    assert {type(make(found)) for make in (clone, copy.copy, copy.deepcopy)} == {type(found)}
    script = """
import pickle, sys
sys.modules["dask"] = sys.modules["distributed"] = None
import gpu_rf
for model in pickle.load(open(sys.argv[1] + ".pickle", "rb")), gpu_rf.load(sys.argv[1] + ".npz"):
    print(*model.predict([[0] * 5]))
"""
    assert run_python(script, tmp_path / "model").split() == [*expected.predict([[0] * 5])] * 2


def test_rows_stay_where_they_lie_and_codes_avoid_the_client(client, monkeypatch):
    n_rows, (holder, _) = 1_000_000, client.nthreads()
    with dask.annotate(workers=[holder]):
        rows = da.random.default_rng(0).integers(0, 99, (n_rows, 10), chunks=(125_000, 10)) / 3
        y = rows[:, 0] > 9
    rows, y = client.persist([rows, y], optimize_graph=False)
    wait([rows, y])
    # The scheduler is in this process, and all that the client sends or gets passes through it.
    n_bytes, write = [], TCP.write

    async def counted_write(self, *arguments, **options):
        n_bytes.append(sent := await write(self, *arguments, **options))
        return sent

    started = time.time()
    monkeypatch.setattr(TCP, "write", counted_write)
    twins(max_depth=2, n_estimators=2, max_samples=1000)[0].fit(rows, y)
    monkeypatch.undo()
    assert 0 < sum(n_bytes) < y.nbytes  # and the codes are ten times that

    logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
    sent = [entry for log in logs.values() for entry in log if entry["start"] > started]
    assert not {key for entry in sent for key in entry["keys"]} & {f.key for f in futures_of(rows)}
    assert n_rows * 10 <= sum(entry["compressed"] for entry in sent) < rows.nbytes / 3


@pytest.mark.parametrize(("n_trees", "n_workers"), [(1, 3), (100, 1), (100, 2), (512, 64)])
def test_shares_keep_every_worker_busy(n_trees, n_workers):
    sizes = []
    while left := n_trees - sum(sizes):
        sizes.append(share_size(left, n_workers))
    assert min(n_trees, n_workers) <= len(sizes) and max(sizes) <= MOST_TREES_IN_TASK
    assert sizes == sorted(sizes, reverse=True) and max(sizes) <= -(-n_trees // n_workers)


def test_workers_on_emulated_gpus_grow_the_cpus_forest(client):
    def emulate(dask_worker):
        from gpu_rf.backends import selection
        from gpu_rf.backends.cuda import cupy_device
        from tests.emulator import EmulatedDevice

        gpu, patch = EmulatedDevice(), pytest.MonkeyPatch()
        patch.setattr(selection, "_gpus", selection.Gpus())
        patch.setattr(cupy_device, "check_gpu", lambda index: None)
        patch.setattr(cupy_device, "open_device", lambda index, most=None: gpu.within(most))
        dask_worker.patch = patch

    client.run(emulate)
    try:
        found, expected = twins(n_estimators=3, max_depth=3, oob_score=True)
        found.set_params(device="cuda").fit(lazy(X), LABELS)
        shares = found.predict_proba(lazy(X)).compute()
    finally:
        client.run(lambda dask_worker: dask_worker.patch.undo())
    assert found.device_ == "cuda:0"
    assert_same_fit(found, expected.fit(X, LABELS))
    np.testing.assert_array_equal(shares, expected.predict_proba(X))
    np.testing.assert_array_equal(found.predict_proba(X), shares)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_series_of_text_labels_is_scored():
    frame, _ = shop()
    X, y = frame.drop(columns="city"), frame.city.astype("string")
    local = twins()[1].fit(X, y)
    assert gpu_rf.dask.from_local(local).score(lazy(X), lazy(y)) == local.score(X, y)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_slow_trees_reach_a_checkpoint_one_for_each_thread(client, monkeypatch, n_jobs):
    """Each look at the clock finds it a minute later."""
    monkeypatch.setattr(pace, "monotonic", count(step=60).__next__)
    options = {"max_depth": 2, "oob_score": True, "random_state": 0, "device": "cpu"}
    found = gpu_rf.dask.RandomForestClassifier(24, n_jobs=n_jobs, **options)
    fit_estimator(found, X, LABELS, checkpoint=(store := Store()))
    assert max(part.n_trees for part in store.values()) == n_jobs
    whole = gpu_rf.RandomForestClassifier(24, n_jobs=n_jobs, **options)
    assert_same_fit(found, whole.fit(X, LABELS))


def test_quick_trees_reach_a_checkpoint_in_larger_parts(client, monkeypatch):
    monkeypatch.setattr(pace, "monotonic", lambda: 0.0)
    forest = gpu_rf.dask.RandomForestClassifier(60, max_depth=1, device="cpu")
    fit_estimator(forest, X, LABELS, checkpoint=(store := Store()))
    assert store[0].n_trees == 1 and max(part.n_trees for part in store.values()) >= 8


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_many_classes_stop_early_and_score_as_in_one_process(client):
    y = np.arange(len(X)) % 70
    stopping = {"early_stopping": True, "n_iter_no_change": 10, "tol": 1}
    options = {"max_depth": 1, "random_state": 0, "device": "cpu", **stopping}
    found = gpu_rf.dask.RandomForestClassifier(70, **options).fit(X, y)
    assert found.n_estimators_ < 70
    assert_same_fit(found, gpu_rf.RandomForestClassifier(70, **options).fit(X, y))
