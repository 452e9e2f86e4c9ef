import sys
from dataclasses import replace

import numpy as np
import pytest

from gpu_rf.io.export import onnx_format, to_onnx
from gpu_rf.io.export.onnx_sets import FIRST_RANK
from tests.export.support import (
    CLASSES,
    LEVELS,
    estimator_of,
    expected,
    forests,
    rows_for,
    with_level_values,
)
from tests.reference.random_forests import SET_SIZES, forest_of, naive_proba
from tests.reference.shaped_forests import shaped_forest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def run(model, X):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"X": X}), strict=True))


@pytest.mark.parametrize("classes", CLASSES, ids=str)
@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("threshold_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnxruntime_predicts_alike(classes, categorical, threshold_dtype, dtype):
    for forest in forests(classes, threshold_dtype, categorical):
        X = rows_for(forest, dtype, 500)
        for voting in ["soft", "hard", "confidence"] if forest.n_classes else ["soft"]:
            model = to_onnx(estimator_of(forest, voting), dtype=dtype)
            results, ours = run(model, with_level_values(X, forest)), expected(forest, X, voting)
            if not forest.n_classes:
                means = np.hstack(ours).squeeze()
                np.testing.assert_allclose(results["prediction"], means, atol=1e-14, strict=True)
                continue
            for output, shares in enumerate(ours):
                suffix = f"_{output}" if len(ours) > 1 else ""
                np.testing.assert_array_equal(results[f"probabilities{suffix}"], shares)
                np.testing.assert_array_equal(results[f"label{suffix}"], shares.argmax(1) * 10 + 10)


@pytest.mark.parametrize(
    "labels",
    [["no", "sí"], np.array(["no", "yes"], object), [False, True], [-7, 2**60 + 1], [1.0, 3.0]],
    ids=str,
)
def test_labels_come_back_as_given(labels):
    estimator = estimator_of(forest := next(forests((2,), np.float32)))
    estimator.classes_ = np.asarray(labels)
    X = rows_for(forest, np.float64, 50)
    (shares,) = expected(forest, X)
    assert run(to_onnx(estimator), X)["label"].tolist() == [labels[i] for i in shares.argmax(1)]


def test_no_root_looks_like_a_leaf_to_an_older_runtime():
    for forest in forests((2,), np.float32):
        attributes = ensemble_of(to_onnx(estimator_of(forest)))
        lists = {name: np.array(attribute.ints) for name, attribute in attributes.items()}
        assert (lists["nodes_truenodeids"] != lists["nodes_falsenodeids"])[
            lists["tree_roots"]
        ].all()


def ensemble_of(model):
    (ensemble,) = (node for node in model.graph.node if node.op_type == "TreeEnsemble")
    return {attribute.name: attribute for attribute in ensemble.attribute}


def chain_of_sets(rank_sets):
    """One tree on 8 levels. Each split's left child is a leaf, of class 0 and 1 in turn."""
    n_splits = len(rank_sets)
    shape = [True] + [False, True] * (n_splits - 1) + [False, False]
    leaves = [{leaf % 2: 1} for leaf in range(n_splits + 1)]
    return replace(
        forest_of([shape], leaves, 2, thresholds=np.nan),
        categorical=((0, 8),),
        level_rank=np.arange(8, dtype=np.uint16),
        rank_sets=np.uint8(rank_sets),
    )


def test_the_runtime_does_not_merge_sets_whose_leaves_differ_only_in_class():
    forest, X = chain_of_sets([0b0001_0010, 0b0010_0100]), np.arange(9.0)[:, None]
    model = to_onnx(estimator_of(forest, levels=[np.arange(8.0)]))
    np.testing.assert_array_equal(run(model, X)["probabilities"], *expected(forest, X))


def test_only_the_fewer_levels_that_reach_a_split_are_listed():
    # Ranks 1, 3 and 5 go right. Of those, 3 goes left. A threshold then parts 1 from 5.
    forest = chain_of_sets([0b1101_0101, 0b1100_1001, 0b1000_0010, 0])
    attributes = ensemble_of(to_onnx(estimator_of(forest, levels=[np.arange(8.0)])))
    members = onnx.numpy_helper.to_array(attributes["membership_values"].t) - FIRST_RANK
    np.testing.assert_array_equal(members, [1, 3, 5, np.nan, 3, np.nan])


@pytest.mark.parametrize("n_levels", SET_SIZES, ids=str)
def test_the_runtime_and_the_standards_reference_read_sets_alike(n_levels):
    forest = shaped_forest(np.random.default_rng(0), (3,), n_levels, most_splits=60)
    X = rows_for(forest, np.float64, 200)
    model = to_onnx(estimator_of(forest, levels=[np.arange(float(n)) for n in n_levels]))
    shares = naive_proba(forest, X, "soft")
    np.testing.assert_allclose(run(model, X)["probabilities"], shares, rtol=0, atol=1e-9)
    reference = pytest.importorskip("onnx.reference").ReferenceEvaluator(model)
    np.testing.assert_allclose(
        *reference.run(["probabilities"], {"X": X}), shares, rtol=0, atol=1e-9
    )


def test_a_negative_zero_is_level_zero():
    forest = next(forests((0,), np.float32, categorical=True))
    X = rows_for(forest, np.float64, 200)
    X[:, :2] = 0.0
    model = to_onnx(estimator_of(forest))
    signed = np.where(X == 0, -0.0, X)
    np.testing.assert_array_equal(run(model, signed)["prediction"], run(model, X)["prediction"])


def test_what_onnx_cannot_hold_is_refused(monkeypatch):
    forest = next(forests((2,), np.float32, categorical=True))
    with pytest.raises(ValueError, match="float32 or float64"):
        to_onnx(estimator_of(forest), dtype=np.int64)
    with pytest.raises(ValueError, match="feature_0 need dtype=float64"):
        to_onnx(estimator_of(forest, levels=[LEVELS[0] + 0.1, LEVELS[1]]), dtype=np.float32)
    with pytest.raises(ValueError, match="too large for float64"):
        to_onnx(estimator_of(forest, levels=[np.arange(5) + 2**60, LEVELS[1]]))
    dated = estimator_of(forest)
    dated.classes_ = np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")
    with pytest.raises(ValueError, match="no type for labels"):
        to_onnx(dated)
    monkeypatch.setattr(onnx_format, "MAX_BYTES", to_onnx(estimator_of(forest)).ByteSize() - 2000)
    with pytest.raises(ValueError, match="fewer or smaller trees"):
        to_onnx(estimator_of(forest))


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"gpu-rf\[onnx\]"):
        to_onnx(estimator_of(next(forests((0,), np.float32))))
