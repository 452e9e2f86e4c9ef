"""All that needs a GPU, in one run that needs no network and installs nothing."""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

from benchmarks import options
from benchmarks.gpu.steps import Finished, Step, run_steps
from benchmarks.skips import skips_in
from benchmarks.tables import table
from benchmarks.timing.cases import SUITES
from benchmarks.timing.harness import RESULTS_FILE, publish
from benchmarks.timing.libraries import OURS, REFERENCE
from benchmarks.timing.machine import labelled
from benchmarks.timing.report import targets_table
from benchmarks.timing.results import Results
from benchmarks.timing.runner import ROOT
from benchmarks.timing.targets import GPU_FIRST_FIT_SECONDS, GPU_SECONDS, judge

# Leaves time to start, and to draw the plot, within eight minutes.
BUDGET_SECONDS = 460
MAX_TEST_PROCESSES = 8
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
LOG_FILE, SUMMARY_FILE = "log.txt", "summary.md"
FILES_WRITTEN = [RESULTS_FILE, "benchmarks.md", "benchmarks.png", "profile.md", "sweep.md"]
FILES_WRITTEN += [LOG_FILE, SUMMARY_FILE]
# These go on for as long as they are let, and keep what they have measured.
OPEN_ENDED = ("peers", "sweep", "features", "scaling")
PROBE = "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())"


def plan(
    out: Path, data_dir: Path, cache: Path, scale: float, budget: float = BUDGET_SECONDS
) -> dict[str, Step]:
    """The steps, in order of worth. Time that a step leaves goes to the last ones.

    A budget above the usual one stretches every limit in proportion, for a slower machine.
    """
    stretch = max(budget / BUDGET_SECONDS, 1)
    module = [sys.executable, "-m"]
    shared = [f"--out={out}", f"--data-dir={data_dir}", f"--cache={cache}", f"--scale={scale}"]
    harness = [*module, "benchmarks", "--suite=full", "--resume", *shared]
    ours = [*harness, f"--libraries={OURS}", f"--time-limit={40 * stretch:g}"]
    # A time has no verdict without scikit-learn's quality beside it.
    headline = [*harness, "--cases=higgs-shape", "--libraries", OURS, REFERENCE]
    headline += [f"--time-limit={30 * stretch:g}"]
    peers = [*harness, "--cases=workloads", f"--time-limit={45 * stretch:g}"]
    targeted = {case for case, _ in GPU_SECONDS} | set(GPU_FIRST_FIT_SECONDS)
    timings = [*ours, "--cases", *(case.name for case in SUITES["full"] if case.name in targeted)]
    small_cases = [*module, "benchmarks.gpu.small_cases"]
    # CuPy probes for what a driver offers, and the refusals are no fault.
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    sanitizers = {tool: [*sanitizer, "--tool", tool, *small_cases] for tool in SANITIZERS}
    steps = {
        "parity": Step({"parity": small_cases}, 45),
        "headline": Step({"headline": headline}, 55),
        "tests": _tests_step(),
        "timings": Step({"timings": timings}, 110),
        "profile": Step({"profile": [*module, "benchmarks.profile", *shared]}, 40),
        "sanitizer": Step(sanitizers, 50),
        "peers": Step({"peers": peers}, 120),
        "sweep": Step({"sweep": [*module, "benchmarks.sweep", *shared]}, 65),
        "features": Step({"features": [*ours, "--cases=features"]}, inf),
        "scaling": Step({"scaling": [*ours, "--cases=scaling"]}, inf),
    }
    return {name: replace(step, seconds=step.seconds * stretch) for name, step in steps.items()}


def _tests_step() -> Step:
    """The GPU tests, which take about 125 CPU seconds when the kernel cache is empty."""
    pytest = [sys.executable, "-m", "pytest", "-m", "gpu", "-q", "--tb=short"]
    pytest += ["-p", "no:cacheprovider", "-p", "benchmarks.gpu.optional_packages"]
    pytest += ["--require-gpu", "--continue-on-collection-errors"]
    n_processes = min(joblib.cpu_count(), MAX_TEST_PROCESSES) if find_spec("xdist") else 1
    if n_processes == 1:
        return Step({"tests": pytest}, 155, needs="pytest")
    pytest += [f"--numprocesses={n_processes}", "--dist=worksteal"]
    return Step({"tests": pytest}, 95, needs="pytest")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a step failed, or if time ran out for one that is not open-ended."""
    parser = _parser()
    args = parser.parse_args(argv)
    out = args.out.resolve()
    with TemporaryDirectory() as scratch:
        environment = {**os.environ, "TMPDIR": scratch, "PYTHONUNBUFFERED": "1"}
        probe = Step({"card": [sys.executable, "-c", PROBE]}, 30)
        (card,) = run_steps([probe], probe.seconds, ROOT, environment)
        if card.ending != "passed":
            parser.exit(1, f"CuPy finds no usable GPU: {_last_line(card.output)}\n")

        out.mkdir(parents=True, exist_ok=True)
        for name in FILES_WRITTEN:
            (out / name).unlink(missing_ok=True)
        steps = plan(out, args.data_dir.resolve(), Path(scratch, "data"), args.scale, args.budget)
        chosen = [steps[name] for name in args.steps]
        finished = [card]
        with (out / LOG_FILE).open("w") as log:
            for step in run_steps(chosen, args.budget - card.seconds, ROOT, environment):
                print(f"{step.name}: {step.ending} after {step.seconds:.0f} s", flush=True)
                print(f"==== {step.name}: {step.ending}\n{step.output}", file=log, flush=True)
                finished.append(step)

    text = labelled(_summary(finished, out), _last_line(card.output))
    (out / SUMMARY_FILE).write_text(text + "\n")
    print(f"\nResults are in {out}\n\n{text}")
    return int(not all(map(_is_fine, finished)))


def _is_fine(step: Finished) -> bool:
    if step.ending in ("out of time", "not run"):
        return step.name in OPEN_ENDED
    return step.ending != "failed"


def _summary(finished: list[Finished], out: Path) -> str:
    tables = []
    if (out / RESULTS_FILE).exists():
        # A harness that was cut short has written only its JSON.
        results = Results.load(out / RESULTS_FILE)
        publish(results, out)
        tables.append(targets_table(judge(results)))
    if skipped := _skipped_rows(finished):
        tables.append(table(["Skipped", "Why", "In"], skipped))
    rows = ([s.name, s.ending, f"{s.seconds:.0f} s", _last_line(s.output)] for s in finished)
    return "\n\n".join([*tables, table(["Step", "Result", "Time", "Last words"], rows)])


def _skipped_rows(finished: list[Finished]) -> list[list[str]]:
    """Each thing that was skipped, why, and the steps that skipped it."""
    steps_by_skip = defaultdict(list)
    for step in finished:
        skips = [("the step", step.output)] if step.ending == "skipped" else skips_in(step.output)
        for skip in dict.fromkeys(skips):
            steps_by_skip[skip].append(step.name)
    return [[what, why, ", ".join(names)] for (what, why), names in steps_by_skip.items()]


def _last_line(output: str) -> str:
    """Of those outside tables."""
    lines = [line.strip("= ") for line in output.splitlines() if not line.startswith(("|", "#"))]
    return next((line[:110] for line in reversed(lines) if line), "")


def _parser() -> argparse.ArgumentParser:
    names = list(plan(Path(), Path(), Path(), 1))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    add = parser.add_argument
    add("--steps", nargs="+", choices=names, default=names)
    add("--budget", type=options.positive, default=BUDGET_SECONDS, help="seconds for all steps")
    add("--data-dir", type=Path, default=Path("data"), help="holds mnist.npz and covertype.npz")
    options.add_scale(parser)
    options.add_out(parser)
    return parser


if __name__ == "__main__":
    sys.exit(main())
