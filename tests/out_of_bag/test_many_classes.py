"""With many classes, the CPU's tally keeps only the votes that were cast."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf import RandomForestClassifier
from gpu_rf.backends.numpy.out_of_bag import tally, vote_totals
from gpu_rf.estimators.fitting import fit_estimator

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


@pytest.mark.parametrize("share", [0, 0.05, 1], ids=["dense", "sparse at first", "sparse"])
@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_however_the_votes_are_kept_both_backends_agree(
    cuda, monkeypatch, share, voting, n_outputs
):
    monkeypatch.setattr(vote_totals, "MOST_DENSE_CLASSES", 0)
    monkeypatch.setattr(vote_totals, "MOST_SPARSE_SHARE", share)
    monkeypatch.setattr(tally, "VOTES_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    X = rng.random((120, 2))
    y = (X[:, :n_outputs] * 20 + rng.integers(3, size=(120, 1))).astype(int).squeeze()
    options = {"max_depth": 3, "oob_score": True, "voting": voting, "random_state": 0}
    on_cpu, on_gpu = (
        RandomForestClassifier(6, device=device, **options).fit(X, y) for device in ("cpu", "cuda")
    )
    assert_array_equal(on_cpu.oob_curve_, on_gpu.oob_curve_)
    assert_array_equal(on_cpu.oob_decision_function_, on_gpu.oob_decision_function_)


def test_a_score_alone_takes_far_less_memory_than_rows_by_classes():
    def peak(oob_score):
        model = RandomForestClassifier(2, oob_score=oob_score, random_state=0, device="cpu")
        tracemalloc.start()
        try:
            fit_estimator(model, X, y, by_row=False)
            assert ("oob_score_" in vars(model)) == oob_score
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    y = np.arange(12_000) % 3000
    X = np.c_[y // 60, y % 60].astype(np.float32)
    assert peak(True) - peak(False) < len(y) * 3000 // 4  # A dense tally has 8 bytes a cell.
