import re

import pytest

from benchmarks.timing.results import READY, Results, Timing
from benchmarks.timing.runner import ROOT
from benchmarks.timing.targets import GPU_FIRST_FIT_SECONDS, GPU_SECONDS, judge
from tests.benchmarks.fakes import measurement

H100 = {"gpu": "NVIDIA H100 80GB HBM3"}


def outcome(target, *measurements, suite="full", scale=1, machine=H100):
    device = "cuda" if suite == "full" else "cpu"
    results = Results(suite, device, scale, 2, machine, measurements=list(measurements))
    return next(o for o in judge(results) if o.target == target)


@pytest.mark.parametrize(
    ("seconds", "their_quality", "verdict"),
    [
        (0.09, 0.803, "met"),
        (0.11, 0.8, "missed"),
        (0.09, 0.81, "missed"),
        (0.09, None, "unmeasured"),
        (0.11, None, "missed"),
    ],
)
def test_a_time_counts_only_at_level_quality_on_as_many_trees(seconds, their_quality, verdict):
    runs = [measurement("higgs-shape", "gpu-rf", seconds, {100: 0.9, 16: 0.8})]
    if their_quality:
        runs.append(measurement("higgs-shape", "scikit-learn", 9, their_quality, n_trees=16))
    assert outcome("higgs-shape: ready to predict", *runs).verdict == verdict


@pytest.mark.parametrize(("error", "verdict"), [(50, "met"), (101, "met"), (103, "missed")])
def test_a_lower_error_is_better(error, verdict):
    ours = measurement("regression", "gpu-rf", 0.1, error, metric="RMSE")
    theirs = measurement("regression", "scikit-learn", 9, 100, metric="RMSE")
    assert outcome("regression: ready to predict", ours, theirs).verdict == verdict


def test_a_fast_fit_misses_if_the_first_prediction_is_slow():
    ours, theirs = measurement("mnist", "gpu-rf", 0.05), measurement("mnist", "scikit-learn", 0.2)
    ours.timings[READY] = Timing(3, [0.125])
    for target, measured in (
        ("mnist: ready to predict", "125 ms"),
        ("mnist: ready to predict, against the fastest peer", "1.60x scikit-learn"),
    ):
        result = outcome(target, ours, theirs)
        assert (result.measured, result.verdict) == (measured, "missed")


@pytest.mark.parametrize(
    ("quality", "verdict"), [({100: 0.967}, "met"), ({100: 0.965}, "missed"), ({}, "unmeasured")]
)
def test_covertype_needs_its_own_accuracy_beside_the_peers(quality, verdict):
    ours = measurement("covertype", "gpu-rf", 0.1, {16: 0.95, **quality})
    theirs = measurement("covertype", "scikit-learn", 9, 0.95, n_trees=16)
    result = outcome("covertype: ready to predict", ours, theirs)
    assert (result.goal, result.verdict) == ("200 ms at 96.6%", verdict)


def test_the_manual_gives_the_same_gpu_targets():
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \|[^|]+\| \+?([\d.]+) (m?s)\b[^|]*\| [a-z]+ \|", page, re.M)
    stated = [(case, float(number) / (1000 if unit == "ms" else 1)) for case, number, unit in rows]
    times = [(case, seconds) for (case, _), seconds in GPU_SECONDS.items()]
    assert stated == [*times, *GPU_FIRST_FIT_SECONDS.items()]


@pytest.mark.parametrize("setting", [{"scale": 0.1}, {"machine": {"gpu": "T4"}}, {"machine": {}}])
def test_no_verdict_at_another_size_or_on_other_hardware(setting):
    runs = measurement("mnist", "gpu-rf", 0.1), measurement("mnist", "scikit-learn", 9)
    result = outcome("mnist: ready to predict", *runs, **setting)
    assert (result.verdict, result.measured) == ("unmeasured", "100 ms")


def test_a_stand_in_gives_no_measurement_even_under_the_name_of_the_target_card():
    runs = measurement("mnist", "gpu-rf", 0.01), measurement("mnist", "scikit-learn", 9)
    assert outcome("mnist: ready to predict", *runs).verdict == "met"
    results = Results("full", "cuda", 1, 2, {"gpu": "Stand-in H100"}, measurements=list(runs))
    assert {(o.measured, o.verdict) for o in judge(results)} == {("", "unmeasured")}


def test_the_fastest_peer_is_found_after_scaling_to_the_same_trees():
    result = outcome(
        "wide: ready to predict, against the fastest peer",
        measurement("wide", "gpu-rf", 1),
        measurement("wide", "scikit-learn", 0.5, n_trees=10),
        measurement("wide", "cuml", 1.9),
    )
    assert (result.measured, result.verdict) == ("1.90x cuml", "missed")


def test_the_first_fit_is_judged_by_what_it_adds():
    result = outcome("small: first fit in a process", measurement("small", "gpu-rf", 3))
    assert (result.measured, result.verdict) == ("+500 ms", "met")


def test_numpy_targets():
    ours = measurement("continuous", "gpu-rf", 1, host_bytes=500e6, model_bytes=50e6)
    runs = ours, measurement("continuous", "scikit-learn", 3.1)
    assert outcome("continuous: fit", *runs, suite="quick").verdict == "met"
    assert outcome("mnist: fit", *runs, suite="quick").verdict == "unmeasured"
    memory = outcome("continuous: memory beside the model", *runs, suite="quick")
    assert (memory.goal, memory.measured, memory.verdict) == ("400 MB", "450 MB", "missed")
