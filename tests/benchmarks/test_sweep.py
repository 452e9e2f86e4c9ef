import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from benchmarks import sweep
from benchmarks.gpu import small_cases
from benchmarks.gpu.backend_fit import BackendFit
from gpu_rf import kernels
from gpu_rf.backends.cuda.out_of_bag.tally import CudaTally
from gpu_rf.backends.cuda.shapes import LaunchShapes

NAMES = [field.name for field in fields(LaunchShapes)]
ARGS = ["--cases=small", "--scale=0.004", "--trees=1", "--repeats=1"]


def test_each_shape_is_varied_within_its_bounds():
    changes = list(sweep.variations(NAMES, sweep.FACTORS))
    assert {name for name, _ in changes} == set(NAMES)
    assert max(value for name, value in changes if name == "tiny_rows") < 32
    assert all(value % 32 == 0 for name, value in changes if name.endswith("threads"))


def test_the_usual_sweep_runs_whole_and_changes_nothing(emulator):
    _, fit = next(small_cases.small_fits())
    fit = replace(fit, n_trees=1, rules=replace(fit.rules, max_depth=3))
    changes = list(sweep.variations(NAMES, [0.5, 2]))
    trials = list(sweep.sweep(fit, emulator, changes, repeats=1))
    assert len(trials) == len(changes) + 2
    assert [trial for trial in trials if not trial.is_same] == []
    assert sum(bool(trial.refusal) for trial in trials) < 4


def test_packing_the_forest_counts_in_the_time_to_be_ready(emulator, monkeypatch):
    # A clock that ticks only when a forest is packed for prediction.
    monkeypatch.setattr(sweep, "perf_counter", lambda: emulator.launches["pack_nodes"])
    _, fit = next(small_cases.small_fits())
    fit = replace(fit, n_trees=1, rules=replace(fit.rules, max_depth=1))
    trials = sweep.sweep(fit, emulator, [], repeats=2)
    assert [(trial.ready_seconds, trial.predict_seconds) for trial in trials] == [(1, 0), (1, 0)]


def test_a_shape_that_cannot_launch_is_shown_as_refused(emulator):
    _, fit = next(small_cases.small_fits())
    fit = replace(fit, n_trees=1, rules=replace(fit.rules, max_depth=1))
    trials = list(sweep.sweep(fit, emulator, [("block_threads", 2048)], repeats=1))
    assert [bool(trial.refusal) for trial in trials] == [False, True, False]
    assert "refused" in sweep.markdown("case", trials)


def test_a_shape_that_changes_the_forest_fails_the_sweep(emulated_cuda, tmp_path, monkeypatch):
    args = [*ARGS, "--fields=tiny_rows", f"--out={tmp_path}"]
    monkeypatch.setattr(sweep.machine, "gpu_name", lambda: "Stand-in GPU")
    assert sweep.main(args) == 0
    assert (tmp_path / "sweep.md").read_text().startswith("**NOT A GPU MEASUREMENT")
    grow = BackendFit.grow

    def grow_by_shape(fit, backend):
        rules = replace(fit.rules, seed=backend.shapes.tiny_rows)
        return grow(replace(fit, rules=rules), backend)

    monkeypatch.setattr(BackendFit, "grow", grow_by_shape)
    assert sweep.main(args) == 1
    assert (tmp_path / "sweep.md").read_text().count("CHANGED") == 1


def test_the_sanitizer_cases_equal_numpy_and_reach_every_kernel(emulator):
    assert small_cases.check(emulator)
    sources = "".join(path.read_text() for path in Path(kernels.__file__).parent.glob("*/*.cu*"))
    names = re.findall(r"^KERNEL\(\w+\)\s+(\w+)", sources, re.MULTILINE)
    assert sorted(emulator.launches) == sorted(names)  # So no two kernels share a name either.


def test_a_sanitizer_case_that_differs_names_the_stage(emulator, monkeypatch, capsys):
    first = next(small_cases.small_fits())
    monkeypatch.setattr(small_cases, "small_fits", lambda: [first])
    monkeypatch.setattr(CudaTally, "predictions", lambda tally: np.zeros((small_cases.N_ROWS, 2)))
    assert not small_cases.check(emulator)
    assert "DIFFERS from NumPy's in out-of-bag predictions" in capsys.readouterr().out
