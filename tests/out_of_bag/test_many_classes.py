"""With many classes, the rows are tallied a chunk at a time, and the results are the same."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf import OOBFeatureSelector, RandomForestClassifier
from gpu_rf.backends.cuda.codes import ResidentCodes
from gpu_rf.backends.cuda.out_of_bag import streamed_tally
from gpu_rf.backends.cuda.out_of_bag.tally import CudaTally
from gpu_rf.backends.numpy.out_of_bag import tally
from gpu_rf.cli.commands import run
from gpu_rf.estimators.fitting import fit_estimator
from gpu_rf.training import chunked_scoring

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")

RNG = np.random.default_rng(0)
X = RNG.random((120, 2))
LABELS = (X * 20 + RNG.integers(3, size=(120, 1))).astype(int)


@pytest.fixture
def in_chunks(monkeypatch):
    """Call it, and from then on a tally has a few totals for each row, however large the trees."""

    def lower_the_limit(n_totals=6):
        monkeypatch.setattr(chunked_scoring, "TOTALS_PER_ROW", n_totals)
        monkeypatch.setattr(chunked_scoring, "TREE_BYTES_PER_TOTAL", 2**40)

    monkeypatch.setattr(tally, "VOTES_AT_ONCE", 100)
    return lower_the_limit


def assert_same_scores(found, wanted):
    assert_array_equal(found.oob_curve_, wanted.oob_curve_)
    assert_array_equal(found.oob_decision_function_, wanted.oob_decision_function_)


@pytest.mark.parametrize("is_streamed", [False, True], ids=["resident", "streamed"])
@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_both_backends_score_chunks_as_they_do_the_whole(
    cuda, in_chunks, monkeypatch, is_streamed, voting, n_outputs
):
    def fitted(device):
        options = {"max_depth": 3, "oob_score": True, "voting": voting, "random_state": 0}
        forest = RandomForestClassifier(6, device=device, **options)
        return forest.fit(X, LABELS[:, :n_outputs].squeeze(), np.arange(120) % 7 > 0)

    if is_streamed:
        monkeypatch.setattr(ResidentCodes, "tally", lambda self, *how: self.streamed().tally(*how))
        monkeypatch.setattr(streamed_tally, "MAX_CHUNK_BYTES", 7000)
    whole = fitted("cpu")
    assert_same_scores(fitted("cuda"), whole)
    in_chunks()
    for device in "cpu", "cuda":
        assert_same_scores(fitted(device), whole)


@pytest.mark.parametrize(
    ("n_kept", "n_trees", "tol"), [(0, 200, 0), (0, 200, 1), (0, 58, 1), (56, 200, 1), (0, 20, 1)]
)
@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_chunks_stop_early_where_the_whole_does(in_chunks, n_kept, n_trees, tol, scoring):
    def fitted():
        forest = RandomForestClassifier(n_kept, max_depth=2, random_state=0, device="cpu")
        if n_kept:
            forest.fit(X, LABELS[:, 0])
        stopping = {"early_stopping": True, "n_iter_no_change": 7, "tol": tol, "scoring": scoring}
        forest.set_params(n_estimators=n_trees, warm_start=True, **stopping)
        return forest.fit(X, LABELS[:, 0])

    whole = fitted()
    assert whole.n_estimators_ == min(56, n_trees) or not tol
    in_chunks()
    assert_same_scores(fitted(), whole)


@pytest.mark.parametrize("scoring", [None, "accuracy", "f1_micro"])
def test_chunks_select_what_the_whole_does(in_chunks, scoring):
    forest = RandomForestClassifier(5, scoring=scoring, random_state=0, device="cpu")
    whole = OOBFeatureSelector(forest).fit(X, LABELS[:, 0])
    in_chunks()
    found = OOBFeatureSelector(forest).fit(X, LABELS[:, 0])
    assert_array_equal(found.oob_errors_, whole.oob_errors_)
    assert_array_equal(*(own.estimator_.oob_decision_function_ for own in (found, whole)))


def test_a_gpus_tally_is_not_rows_by_classes(cuda, monkeypatch):
    def note_size(self, *arguments, real=CudaTally.__init__):
        real(self, *arguments)
        sizes.append(max(array.size for array in self.state))

    sizes, y = [], np.arange(600) % 300
    monkeypatch.setattr(CudaTally, "__init__", note_size)
    RandomForestClassifier(1, max_depth=1, oob_score=True, device="cuda").fit(y[:, None], y)
    assert 0 < max(sizes) <= 64 * len(y)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


MANY = np.arange(12_000) % 3000
GRID = np.c_[MANY // 60, MANY % 60].astype(np.float32)


@pytest.mark.parametrize("max_depth", [None, 2])
def test_a_score_alone_takes_far_less_memory_than_rows_by_classes(monkeypatch, max_depth):
    def peak(oob_score):
        options = {"max_depth": max_depth, "random_state": 0, "device": "cpu"}
        model = RandomForestClassifier(2, oob_score=oob_score, **options)
        n_bytes = peak_bytes(lambda: fit_estimator(model, GRID, MANY, by_row=False))
        assert ("oob_score_" in vars(model)) == oob_score
        return n_bytes

    if max_depth:  # The votes in flight are bounded apart, and here would outweigh the totals.
        monkeypatch.setattr(tally, "VOTES_AT_ONCE", 2**14)
    assert peak(True) - peak(False) < len(MANY) * 3000 // 4  # A dense tally has 8 bytes a cell.


def test_select_takes_less_than_a_byte_for_each_row_and_class(tmp_path):
    np.savez(tmp_path / "rows.npz", X=GRID, y=MANY)
    options = "--target y --task classification --n-estimators 2 --device cpu --n-jobs 1"
    line, codes = ["select", str(tmp_path / "rows.npz"), *options.split()], []
    assert peak_bytes(lambda: codes.append(run(line))) < len(MANY) * 3000
    assert codes == [0]
