import fcntl
import os
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from benchmarks import gpu_check
from benchmarks.gpu import steps
from benchmarks.gpu.steps import Step, run_steps
from benchmarks.timing.results import Results, write_json
from benchmarks.timing.runner import ROOT
from tests.benchmarks.fakes import measurement


def shell(script):
    return ["sh", "-c", script]


def test_steps_go_on_past_failures_until_the_budget_is_spent(tmp_path):
    plan = [
        Step({"bad": shell("echo oops >&2; exit 3"), "good": shell("echo fine")}, 60),
        Step({"missing": [str(tmp_path / "nothing")]}, 60),
        Step({"slow": shell("sleep 600")}, 0.1),
        Step({"endless": shell("echo begun; sleep 600")}, float("inf")),
        Step({"late": shell("true")}, 60),
    ]
    finished = list(run_steps(plan, 2, tmp_path, os.environ))
    assert [(step.name, step.ending) for step in finished] == [
        ("bad", "failed"),
        ("good", "passed"),
        ("missing", "skipped"),
        ("slow", "out of time"),
        ("endless", "out of time"),
        ("late", "not run"),
    ]
    assert [finished[i].output for i in (0, 1, 4)] == ["oops\n", "fine\n", "begun\n"]


def test_what_a_step_started_dies_with_it(tmp_path):
    step = Step({"parent": shell("exec 9>lock; flock 9; sleep 600 &")}, 60)
    (finished,) = run_steps([step], 60, tmp_path, os.environ)
    assert finished.ending == "passed"
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Waits for as long as the sleeper lives.


def test_long_output_keeps_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "MAX_OUTPUT_BYTES", 8)
    (finished,) = run_steps([Step({"talk": shell("seq 9")}, 60)], 60, tmp_path, os.environ)
    assert finished.output == "1\n2\n\n[...]\n8\n9\n"


def limits(folder, *budget):
    plan = gpu_check.plan(folder, folder, folder, 1, *budget)
    return {name: step.seconds for name, step in plan.items()}


def test_the_plan_leaves_time_for_its_last_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check.joblib, "cpu_count", lambda: 16)
    seconds = limits(tmp_path)
    assert tuple(seconds)[-4:] == gpu_check.OPEN_ENDED
    assert sum(list(seconds.values())[:-4]) + 60 < gpu_check.BUDGET_SECONDS < 8 * 60
    assert len(gpu_check.FILES_WRITTEN) <= 8


def test_without_xdist_the_tests_have_time_to_run_in_one_process(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xdist", None)
    tests = gpu_check.plan(tmp_path, tmp_path, tmp_path, 1)["tests"]
    assert not [word for word in tests.commands["tests"] if word.startswith(("--num", "--dist"))]
    assert tests.seconds > 150
    assert sum(list(limits(tmp_path).values())[:-4]) < gpu_check.BUDGET_SECONDS


def test_parity_and_the_headline_time_come_first(tmp_path):
    assert list(limits(tmp_path))[:2] == ["parity", "headline"]


def test_the_timings_that_must_finish_are_those_with_a_target(tmp_path):
    command = gpu_check.plan(tmp_path, tmp_path, tmp_path, 1)["timings"].commands["timings"]
    cases = command[command.index("--cases") + 1 :]
    assert cases[:5] == ["higgs-shape", "mnist", "covertype", "small", "small-empty-cache"]
    assert cases[5:] == ["wide", "regression", "higgs-shape-5m"]


def test_only_a_larger_budget_changes_the_limits(tmp_path):
    usual = limits(tmp_path)
    assert limits(tmp_path, 10) == usual
    doubled = {name: 2 * seconds for name, seconds in usual.items()}
    assert limits(tmp_path, 2 * gpu_check.BUDGET_SECONDS) == doubled


def test_every_step_starts_without_the_optional_packages():
    optional = "click dask distributed hypothesis matplotlib onnx pandas polars pyarrow pytest shap"
    optional += " treelite xdist cuda"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({optional.split()}))\n"
        "from benchmarks import gpu_check, profile, sweep\n"
        "from benchmarks.gpu import small_cases\n"
        "from benchmarks.timing import harness, worker\n"
        "gpu_check.main(['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--budget" in done.stdout


@pytest.mark.parametrize(
    "name", ["headline", "timings", "profile", "peers", "sweep", "features", "scaling"]
)
def test_each_planned_command_takes_its_arguments(name, tmp_path, monkeypatch):
    class ReachedTheCard(Exception):
        pass

    def reach(*args):
        raise ReachedTheCard

    _, _, target, *args = gpu_check.plan(tmp_path, tmp_path, tmp_path, 1)[name].commands[name]
    module = import_module("benchmarks.timing.harness" if target == "benchmarks" else target)
    monkeypatch.setattr("benchmarks.timing.machine.describe", reach)
    monkeypatch.setattr(module, "open_card", reach, raising=False)
    with pytest.raises(ReachedTheCard):
        module.main(args)


@pytest.mark.parametrize(("tests_exit", "exit_code"), [(0, 0), (1, 1)])
def test_a_check_ends_on_its_tables(tests_exit, exit_code, tmp_path, monkeypatch, capsys):
    runs = [measurement("mnist", "gpu-rf", 0.05), measurement("mnist", "scikit-learn", 5)]
    write_json(tmp_path / "saved", Results("full", "cuda", 1, 2, {"gpu": "H100"}, [], runs))
    out = tmp_path / "out"
    copy = shlex.join(["cp", str(tmp_path / "saved"), str(out / "benchmarks.json")])
    plan = {
        "tests": Step({"tests": shell(f"echo == the end ==; exit {tests_exit}")}, 60),
        "peers": Step({"peers": shell(f"{copy}; sleep 600")}, 0.5),
    }
    monkeypatch.setattr(gpu_check, "plan", lambda *args: plan)
    monkeypatch.setattr(gpu_check, "PROBE", "print('H100')")
    out.mkdir()
    (out / "sweep.md").write_text("from an earlier run")

    assert gpu_check.main([f"--out={out}"]) == exit_code
    summary = (out / "summary.md").read_text()
    assert capsys.readouterr().out.endswith(summary)
    assert "| mnist: ready to predict | 100 ms | 50 ms | met |" in " ".join(summary.split())
    assert "| the end" in summary
    written = {path.name for path in out.iterdir()}
    assert written == set(gpu_check.FILES_WRITTEN) - {"profile.md", "sweep.md"}


def check_with(plan, out, monkeypatch, *args):
    """The exit code of a check with this plan, and its summary on one line."""
    monkeypatch.setattr(gpu_check, "plan", lambda *args: plan)
    monkeypatch.setattr(gpu_check, "PROBE", "print('H100')")
    exit_code = gpu_check.main([f"--out={out}", *args])
    return exit_code, " ".join((out / "summary.md").read_text().split())


def test_what_is_skipped_is_listed_and_fails_nothing(tmp_path, monkeypatch):
    say = shell("echo 'Skipped mnist: no data: no file'; echo done")
    plan = {
        "tests": Step({"tests": shell("exit 1")}, 60, needs="no_such_package"),
        "sanitizer": Step({"memcheck": ["no-such-tool"], "racecheck": ["no-such-tool"]}, 60),
        "timings": Step({"timings": say, "profile": say}, 60),
    }
    exit_code, summary = check_with(plan, tmp_path, monkeypatch)
    assert exit_code == 0
    assert "| the step | no_such_package is not installed | tests |" in summary
    assert "| the step | no-such-tool is not installed | memcheck, racecheck |" in summary
    assert "| mnist | no data: no file | timings, profile |" in summary
    assert "NOT A GPU" not in summary


@pytest.mark.parametrize(("last", "exit_code"), [("sweep", 0), ("tests", 1)])
def test_only_an_open_ended_step_may_be_left_no_time(last, exit_code, tmp_path, monkeypatch):
    plan = {last: Step({last: shell("true")}, 60)}
    found, summary = check_with(plan, tmp_path, monkeypatch, "--budget=1e-9")
    assert found == exit_code
    assert f"| {last} | not run |" in summary


def test_with_no_gpu_earlier_results_are_left_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "PROBE", "raise SystemExit('no driver')")
    (tmp_path / "summary.md").write_text("earlier")
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main([f"--out={tmp_path}"])
    assert "no usable GPU: no driver" in capsys.readouterr().err
    assert (tmp_path / "summary.md").read_text() == "earlier"
