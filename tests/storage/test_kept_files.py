"""What each format has stored opens whole."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

pytest.importorskip("click")
pytest.importorskip("pyarrow")
pytest.importorskip("distributed")

import gpu_rf
from gpu_rf.cli.commands import run
from gpu_rf.core import strata
from gpu_rf.core.criteria import Criterion
from gpu_rf.io import checkpoints
from gpu_rf.io.models import load_model
from tests.estimators.support import GRADES
from tests.storage.version_1.write_more import CASES, JOB, LABELS, NUMBERS, X, results
from tests.storage.version_2.write import BAGS

HERE = Path(__file__).parent
FOLDERS = {"format 1": HERE / "version_1" / "more", "format 2": HERE / "version_2" / "kept"}
# A Pipeline notes the scikit-learn that pickled it.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(params=FOLDERS.values(), ids=FOLDERS)
def expected(request, tmp_path, monkeypatch):
    """The results that were noted on writing. The test runs in a copy of the folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "kept"))
    return json.loads(Path("expected.json").read_text())


def unpickled(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def assert_same_trees(found, wanted):
    for name, array in wanted.arrays().items():
        np.testing.assert_array_equal(getattr(found, name), array, name, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_model_gives_the_results_that_it_gave(expected, name, request):
    loaded = gpu_rf.load(f"{name}.npz")
    is_classic = "format 1" in request.node.callspec.id and is_classifier(loaded)
    scoring = "accuracy" if is_classic else None
    loaded.save("again.npz", keep_rows=True)
    for model in loaded, unpickled("models")[name], gpu_rf.load("again.npz"):
        assert type(model) is CASES[name][0]
        assert results(model, CASES[name][2], scoring=scoring) == expected[name]


@pytest.mark.parametrize("name", CASES)
def test_a_model_keeps_its_trees_and_grows_on_as_a_new_one_would(expected, name, monkeypatch):
    *_, y, weights = CASES[name]
    if not gpu_rf.load(f"{name}.npz").rules_.rests_heavy_rows:  # It keeps the bags of format 1.
        monkeypatch.setattr(strata, "fair_share", lambda *_: 0.0)
    for model in gpu_rf.load(f"{name}.npz"), unpickled("models")[name]:
        kept, rules, n_kept = model.forest_, model.rules_, model.n_estimators_
        model.set_params(n_estimators=n_kept + 2, warm_start=True, early_stopping=False)
        whole = clone(model).fit(X, y, weights)
        model.fit(X, y, weights)
        assert model.rules_ == rules
        assert model.same_bags_ == (name != "changed_bags")
        assert_same_trees(model.forest_.trees(0, n_kept), kept)
        assert_same_trees(*(m.forest_.trees(n_kept, n_kept + 2) for m in (model, whole)))


@pytest.mark.parametrize("name", ["weighted", "balanced"])
def test_a_file_without_its_rows_still_knows_them(name):
    folder, (*_, y, weights) = FOLDERS["format 2"], CASES[name]
    model = gpu_rf.load(folder / f"{name}_without_rows.npz")
    expected = json.loads((folder / "expected.json").read_text())[name]
    found = gpu_rf.oob_permutation_importance(model, X, y, sample_weight=weights)
    assert found.importances_mean.tolist() == expected["shuffled"]
    assert name != "weighted" or model.predict(X, [0.1, 0.9]).tolist() == expected["quantiles"]


@pytest.mark.parametrize("name", BAGS)
def test_a_file_keeps_each_kind_of_bag(name):
    expected = json.loads((FOLDERS["format 2"] / "bags.json").read_text())[name]
    assert results(gpu_rf.load(FOLDERS["format 2"] / f"{name}.npz"), LABELS) == expected


def test_a_file_keeps_the_order_of_a_categorical():
    model = gpu_rf.load(FOLDERS["format 2"] / "ordered.npz")
    expected = json.loads((FOLDERS["format 2"] / "ordered.json").read_text())
    assert (model.schema_.levels[0], model.schema_.ordered) == (GRADES, (0,))
    assert model.predict(pd.DataFrame(expected["rows"])).tolist() == expected["predict"]


def test_the_models_have_every_criterion_of_their_day(expected):
    for name in "two_class_gini", "gini", "entropy", "variance", "poisson":
        assert gpu_rf.load(f"{name}.npz").rules_.criterion is Criterion[name.upper()]


def test_a_command_line_model_keeps_its_notes(expected, request):
    model, notes = load_model("command_line.npz")
    assert notes.pop("parts_by_text", False) == (request.node.callspec.id == "format 1")
    assert json.dumps(notes) == '{"target": ["label"], "weight": null, "missing_target": ["?"]}'
    assert (model.missing_values, model.schema_.missing_values) == (["?"], {0: ("?",), 1: ("?",)})
    assert model.predict(X).tolist() == expected["command_line"]
    assert run(["evaluate", "command_line.npz", "rows.csv", "--device", "cpu"]) == 0


def test_a_selector_opens_alone_and_in_a_pipeline(expected):
    selector = unpickled("selector")
    assert type(selector) is gpu_rf.OOBFeatureSelector
    assert selector.transform(NUMBERS).tolist() == expected["selector"]
    assert clone(selector).scoring is None and not hasattr(selector.estimator_, "oob_score_")
    assert len(selector.estimator_.estimators_samples_) == 5
    assert unpickled("pipeline").predict(NUMBERS).tolist() == expected["pipeline"]


def test_tree_views_open(expected):
    views, tree = unpickled("views"), gpu_rf.load("gini.npz").estimators_[1]
    assert len(views) == 3
    for view in unpickled("classifier_view"), views[1]:
        assert view.predict_proba(X).tolist() == expected["classifier_view"]
        assert view.to_text() == tree.to_text()
    drawn = unpickled("regressor_view")
    assert drawn.predict(NUMBERS).tolist() == expected["regressor_view"]
    assert drawn.tree_.n_leaves == drawn.get_n_leaves()


def test_the_parts_of_a_model_open(expected):
    model = gpu_rf.load("gini.npz")
    assert_same_trees(unpickled("forest"), model.forest_)
    assert unpickled("forest").categorical == model.forest_.categorical == ((1, 3),)
    assert unpickled("schema") == model.schema_
    assert model.schema_.levels == {1: ("blue", "green", "red")}
    assert unpickled("rules") == gpu_rf.load("poisson.npz").rules_


def test_a_table_and_a_display_open(expected):
    assert unpickled("parquet").read("colour").tolist() == X["colour"].tolist()
    assert unpickled("display").scores.tolist() == [0.5, 0.75]


def test_unfitted_estimators_open(expected):
    plain, remote = unpickled("unfitted"), unpickled("unfitted_dask")
    assert (plain.n_estimators, plain.class_weight) == (7, {"007": 2})
    assert plain.random_state.rand() == np.random.RandomState(0).rand()
    assert type(remote) is gpu_rf.dask.ExtraTreesRegressor
    assert remote.get_params() == gpu_rf.ExtraTreesRegressor(7, max_depth=2).get_params()


@pytest.mark.parametrize("name", ["selector", "schema", "rules", "views", "unfitted_dask"])
def test_a_pickle_may_be_the_first_to_import_the_package(expected, name):
    script = f"import pickle; print(type(pickle.load(open('{name}.pickle', 'rb'))))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == str(type(unpickled(name)))


def resume(capsys, out="resumed.npz"):
    """The model, the number of trees that were read, and what went to stderr."""
    assert run(f"{JOB} --out {out} --checkpoint checkpoint --report report.json".split()) == 0
    n_resumed = json.loads(Path("report.json").read_text())["resumed_trees"]
    return gpu_rf.load(out), n_resumed, capsys.readouterr().err


def test_a_checkpoint_resumes_to_the_uninterrupted_forest(expected, capsys, request):
    """If a change to the growth rules fails this, it must raise RULES_REVISION."""
    whole = gpu_rf.load("command_line.npz")
    for n_kept in 3, 6:
        model, n_resumed, errors = resume(capsys)
        assert n_resumed == n_kept
        # Revision 2 changed only columns of many levels, and this table has none.
        if request.node.callspec.id == "format 1":
            assert errors.count("\n") == errors.count("(revision 2, not 1)") == 1
        else:
            assert errors == ""
        assert (model.seed_, model.oob_score_) == (whole.seed_, whole.oob_score_)
        assert_same_trees(model.forest_, whole.forest_)


def test_a_checkpoint_keeps_its_trees_under_newer_rules_and_says_so(expected, capsys, monkeypatch):
    monkeypatch.setattr(checkpoints, "RULES_REVISION", 99)
    for n_kept in 3, 6:
        model, n_resumed, errors = resume(capsys)
        assert n_resumed == n_kept
        assert errors.count("from tree 3 on follow newer growth rules (revision 99, not") == 1
        assert_same_trees(
            *(m.forest_.trees(0, 3) for m in (model, gpu_rf.load("command_line.npz")))
        )


def test_a_checkpoint_still_refuses_another_job(expected, capsys):
    assert run(f"{JOB} --out m.npz --checkpoint checkpoint --max-leaf-nodes 3".split()) == 2
    assert "differs in: max_leaf_nodes." in capsys.readouterr().err
