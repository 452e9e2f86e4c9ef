from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from gpu_rf.backends.numpy.growing import criteria
from gpu_rf.core.criteria import LOG_FRACTION_BITS, Criterion, log2_table
from gpu_rf.limits import MAX_DRAWS
from tests.reference import naive_forest
from tests.reference.naive_forest import CRITERIA, PLACE_OF


def scores_of(criterion, targets, left, right):
    """`left` and `right` are (candidates, targets) weights."""
    weights = left.sum(axis=1), right.sum(axis=1)
    if criterion == Criterion.TWO_CLASS_GINI:
        return criteria.two_class_scores(*weights, left @ targets, right @ targets)
    if criterion == Criterion.VARIANCE:
        mean = criteria.mean_of((left + right) @ targets, sum(weights))
        return criteria.variance_scores(*weights, left @ targets, *mean)
    gini = criterion == Criterion.GINI
    term = np.square if gini else criteria.n_log_n
    totals = [term(side).sum(axis=1) for side in (left + right, left, right)]
    return (criteria.gini_scores if gini else criteria.entropy_scores)(*weights, *totals)


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda criterion: criterion.name)
def test_scores_of_billion_row_sums_equal_those_of_python_integers(criterion):
    rng = np.random.default_rng(PLACE_OF[criterion])
    targets = np.array([[0, 1], [0, 1, 2], [0, 1, 2], [0, 12345, 2**24 - 1]][PLACE_OF[criterion]])
    n = len(targets)
    shares = rng.dirichlet(np.full(2 * n, 0.1), 300)
    lopsided = 1 + (shares * (MAX_DRAWS - 2 * n)).astype(np.int64)
    # Children that are all but alike gain all but nothing.
    alike = np.tile(rng.integers(1, MAX_DRAWS // (2 * n), (300, n)), 2) + rng.integers(
        0, 2, (300, 2 * n)
    )
    left, right = np.hsplit(np.vstack([lopsided, alike]), 2)

    ranks = criteria.score_ranks(scores_of(criterion, targets, left, right))
    weight = (left + right).sum(axis=1)
    expected = []
    for *sides, total in zip(left.tolist(), right.tolist(), weight.tolist(), strict=True):
        counters = (Counter(dict(zip(targets.tolist(), side, strict=True))) for side in sides)
        score = naive_forest.score(criterion, [counters])
        expected.append(naive_forest.gain(criterion, score, total, 0.5))
    assert criteria.gains(criterion, ranks, weight, 0.5).tolist() == expected


def test_the_least_two_class_gain_is_normal_and_right():
    half = MAX_DRAWS // 2
    left, right = np.array([[half - 1, 1]]), np.array([[half, 1]])
    scores = scores_of(Criterion.TWO_CLASS_GINI, np.arange(2), left, right)
    assert scores[0] >= 2.0**-62
    gain = criteria.gains(Criterion.TWO_CLASS_GINI, criteria.score_ranks(scores), 2 * half + 1, 1.0)
    exact = Fraction(4 * (2 * half - 1), 2 * half + 1)
    exact -= Fraction(2 * (half - 1), half) + Fraction(2 * half, half + 1)
    assert gain[0] == pytest.approx(float(exact), rel=1e-5, abs=0)


def test_n_log_n_is_close_to_the_real_one_at_every_size():
    counts = np.unique(np.r_[1:20, 8180:8200, np.geomspace(1, MAX_DRAWS, 2000)].astype(np.int64))
    logs = criteria.n_log_n(counts) / counts / 2**LOG_FRACTION_BITS
    np.testing.assert_allclose(logs, np.log2(counts), rtol=0, atol=2.0 ** (2 - LOG_FRACTION_BITS))


def test_no_logarithm_in_the_table_is_near_a_rounding_boundary():
    # An error of four units in the last place of a float64 logarithm moves an entry by 2**-21.
    unit = Decimal(2).ln() / 2**LOG_FRACTION_BITS
    errors = [Decimal(n).ln() / unit - entry for n, entry in enumerate(log2_table().tolist()) if n]
    assert max(map(abs, errors)) < 0.5 - 2.0**-21


@pytest.mark.parametrize("tolerance", [criteria.LOG_TOLERANCE, 1.0])
def test_poisson_scores_are_those_of_the_portable_logarithm(tolerance, monkeypatch):
    monkeypatch.setattr(criteria, "LOG_TOLERANCE", tolerance)
    rng = np.random.default_rng(0)
    weights = np.exp2(rng.uniform(0, 30, (2, 3000))).astype(np.int64)
    # From children that are alike, whose terms all but cancel, to very different ones.
    targets = rng.integers(0, 2**30, 3000) >> rng.integers(0, 31, 3000)
    targets = np.stack([targets, targets + (2**30 >> rng.integers(0, 33, 3000))])
    expected = [
        naive_forest.poisson_score(Counter({left: left_weight}), Counter({right: right_weight}))
        for left_weight, right_weight, left, right in np.vstack([weights, targets]).T.tolist()
    ]
    scores = criteria.poisson_scores(*weights, *(weights * targets))
    assert scores.tolist() == [-np.inf if score is None else score for score in expected]


def test_the_two_logarithms_are_well_within_their_tolerance():
    rng = np.random.default_rng(0)
    near_one = 1 + rng.uniform(-1, 1, 50_000) * np.exp2(rng.uniform(-52, 0, 50_000))
    values = np.append(np.exp2(rng.uniform(-62, 62, 50_000)), near_one)
    tolerance = criteria.LOG_TOLERANCE / 32
    np.testing.assert_allclose(criteria.portable_log(values), np.log(values), rtol=tolerance)
