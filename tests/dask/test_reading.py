"""Partitions are read as one table is: its text, its markers and its empty columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from tests.dask.support import lazy, twins
from tests.estimators.support import GRADES, assert_same_trees, graded

pytestmark = pytest.mark.usefixtures("client")
Y = np.arange(60.0) % 7


def test_text_markers_and_a_warm_start_give_the_fit_of_one_process():
    frame = pd.DataFrame(
        {
            "code": ["10", "11"] * 25 + ["07"] * 10,
            "amount": [f"{value},5" if value else "-" for value in Y.astype(int)],
            "day": [f"{day % 28 + 1}.01.2024" for day in range(60)],
            "late": [None] * 60,
        }
    )
    reading = {"decimal": ",", "date_format": "%d.%m.%Y", "missing_values": "-"}
    found, expected = twins("RandomForestRegressor", warm_start=True, **reading)
    for X in frame, frame.assign(late=["a", "b", "c"] * 20):
        parts = dd.from_pandas(X, npartitions=4)
        assert_same_trees(found.fit(parts, Y), expected.fit(X, Y))
        assert found.schema_ == expected.schema_
        np.testing.assert_array_equal(found.predict(parts).compute(), expected.predict(X))
        found.n_estimators = expected.n_estimators = found.n_estimators + 2
    assert found.schema_.kinds == {0: "category", 2: "datetime", 3: "category"}


def test_an_array_may_hold_markers():
    X = np.c_[Y, np.arange(60) % 5]
    found, expected = twins("RandomForestRegressor")
    found.set_params(missing_values={0: 3}).fit(lazy(X, (25, 35)), Y)
    X[Y == 3, 0] = np.nan
    assert_same_trees(found, expected.fit(X, Y))


def test_partitions_merge_the_orders_that_they_declare():
    def declaring_its_own(part):
        return part.assign(grade=part.grade.cat.remove_unused_categories())

    X, y = graded(every_grade=True)
    X = X.sort_values("grade", ignore_index=True)
    found, expected = twins("RandomForestRegressor", monotonic_cst={"grade": 1})
    parts = dd.from_pandas(X, npartitions=3).map_partitions(declaring_its_own)
    assert_same_trees(found.fit(parts, y), expected.fit(X, y))
    assert (found.schema_.levels[0], found.schema_.ordered) == (GRADES, (0,))
    np.testing.assert_array_equal(found.predict(parts).compute(), expected.predict(X))
