"""3% positives and a weak signal, where no tree's top class is ever the rare one."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from gpu_rf import OOBFeatureSelector, RandomForestClassifier, oob_permutation_importance

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(15_000, 17)).astype(np.float32)
LABELS = RNG.random(len(ROWS)) < expit(ROWS[:, :3] @ [1.0, 0.75, 0.55] - 4.25)
X, Y, NEW_X, NEW_Y = ROWS[:5000], LABELS[:5000], ROWS[5000:], LABELS[5000:]


def held_out_auc(model, rows=NEW_X):
    return roc_auc_score(NEW_Y, model.predict_proba(rows)[:, 1])


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(50, min_samples_leaf=20, random_state=0, device="cpu").fit(X, Y)


def test_the_selector_keeps_the_auc_of_all_columns(forest):
    selector = OOBFeatureSelector(forest).fit(X, Y)
    assert selector.support_[:3].all()
    assert (
        held_out_auc(selector.estimator_, selector.transform(NEW_X)) > held_out_auc(forest) - 0.01
    )


def test_importance_ranks_as_the_held_out_loss_in_auc_does(forest):
    shuffled = (np.where(np.arange(17) == column, NEW_X[::-1], NEW_X) for column in range(17))
    by_auc = np.argsort([held_out_auc(forest, rows) for rows in shuffled])
    ranks = np.argsort(-oob_permutation_importance(forest, X, Y).importances_mean)
    assert ranks[:3].tolist() == by_auc[:3].tolist() == [0, 1, 2]


def test_growth_goes_on_while_the_auc_rises(forest):
    stopped = clone(forest).set_params(n_estimators=1000, early_stopping=True).fit(X, Y)
    assert 150 < stopped.n_estimators_ < 1000
    at_100 = roc_auc_score(NEW_Y, stopped.predict_trees(NEW_X)[:, :100, 1].mean(axis=1))
    assert held_out_auc(stopped) > at_100
