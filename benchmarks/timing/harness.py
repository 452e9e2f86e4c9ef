"""Time gpu-rf beside the other forests that are installed."""

import argparse
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import options
from benchmarks.datasets.dataset import Origin
from benchmarks.skips import not_installed, skip_line
from benchmarks.tables import duration
from benchmarks.timing import machine
from benchmarks.timing.cases import SUITES, select
from benchmarks.timing.libraries import LIBRARIES, OURS
from benchmarks.timing.report import markdown, status_text
from benchmarks.timing.results import READY, Measurement, Results, write_json
from benchmarks.timing.runner import Runner, schedule

RESULTS_FILE = "benchmarks.json"
SUITE_DEVICE = {"quick": "cpu", "full": "cuda"}


def main(argv: Sequence[str]) -> int:
    """Returns 1 if gpu-rf failed or timed out on a case. A missed target is no failure."""
    parser = _parser()
    args = parser.parse_args(argv)
    device = args.device or SUITE_DEVICE[args.suite]
    try:
        cases = select(args.suite, args.cases)
        results = Results(args.suite, device, args.scale, args.threads, machine.describe(device))
        if args.resume:
            results = _resumed(results, args.out / RESULTS_FILE)
    except ValueError as error:
        parser.error(str(error))
    except (ImportError, RuntimeError) as error:
        parser.error(f"No usable GPU ({error}). Use the quick suite, or --device cpu.")
    results.commands.append(shlex.join(["python", "-m", "benchmarks", *argv]))

    pending = []
    for case, library in schedule(cases, [LIBRARIES[name] for name in args.libraries]):
        earlier = results.find(case.name, library.name)
        if earlier is None or earlier.status == "not run":
            results.record(Measurement(case.name, library.name))
            pending.append((case, library))

    args.out.mkdir(parents=True, exist_ok=True)
    measured = []
    with TemporaryDirectory() as scratch:
        runner = Runner(
            Origin(args.data_dir, args.scale),
            args.cache or Path(scratch),
            device,
            args.threads,
            args.repeats,
            args.time_limit,
            results.machine.get("pci bus id"),
        )
        for case, library in pending:
            write_json(args.out / RESULTS_FILE, results)
            result = runner.run(case, library)
            results.record(result)
            measured.append(result)
            print(_progress_line(result), file=sys.stderr, flush=True)
    print(publish(results, args.out))
    counts = Counter(m.status for m in measured)
    print("Runs: " + (", ".join(f"{n} {status}" for status, n in counts.items()) or "none"))
    return int(any(m.library == OURS and m.status in ("failed", "timed out") for m in measured))


def publish(results: Results, folder: Path) -> str:
    """Write the JSON, the Markdown and, given matplotlib, the plot. Returns the Markdown."""
    path, text = folder / RESULTS_FILE, markdown(results)
    write_json(path, results)
    path.with_suffix(".md").write_text(text)
    if find_spec("matplotlib"):
        from benchmarks.timing.plot import plot

        plot(results, path.with_suffix(".png"))
    else:
        print(skip_line("the plot", not_installed("matplotlib")), file=sys.stderr)
    return text


def _progress_line(m: Measurement) -> str:
    if m.status == "absent":
        return skip_line(m.library, m.note)
    if m.status == "no data":
        return skip_line(m.case, status_text(m))
    outcome = status_text(m) or f"{READY} in {duration(m.timings[READY].median)}"
    return f"{m.case}, {m.library}: {outcome}"


def _resumed(fresh: Results, path: Path) -> Results:
    if not path.exists():
        return fresh
    earlier = Results.load(path)
    if replace(earlier, commands=[], measurements=[]) != fresh:
        raise ValueError(f"{path} is from another suite, scale, thread count or machine.")
    return earlier


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suite", choices=SUITES, default="quick", help="quick for a CPU, full for a GPU")
    add("--cases", nargs="+", default=["*"], help="names, globs, workloads, features or scaling")
    add("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    add("--device", choices=["cpu", "cuda"], help="default: the suite's")
    add("--repeats", type=options.count, default=5, help="warm calls to take the median of")
    add("--time-limit", type=options.positive, default=120, help="seconds a library and case")
    add("--resume", action="store_true", help="run only what the results in --out lack")
    options.add_data(parser)
    options.add_threads(parser)
    options.add_cache(parser)
    options.add_out(parser)
    return parser
