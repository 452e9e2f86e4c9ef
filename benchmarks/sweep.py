"""Time a fit and a prediction with each launch shape changed in turn."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import options
from benchmarks.gpu.backend_fit import (
    BackendFit,
    add_case_options,
    chosen_fits,
    open_card,
    same_forest,
)
from benchmarks.tables import duration, table
from benchmarks.timing import machine
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.device import Device
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes
from gpu_rf.forest import Forest

REPORT_FILE = "sweep.md"
# The bounds that the table of shapes states.
MOST = {"tiny_rows": 32, "tiny_warps": 8, "staged_features": 8, "slab_features": 32}
MOST |= {"tile_threads": 256, "column_threads": 1024, "walk_threads": 256, "compact_node_bits": 30}
# Some shapes must stay powers of two.
FACTORS = (0.125, 0.25, 0.5, 2, 4, 8)


@dataclass(frozen=True)
class Trial:
    """The fastest calls under one table of shapes, or why it gave none."""

    change: str
    ready_seconds: float = 0.0
    predict_seconds: float = 0.0
    is_same: bool = True
    refusal: str = ""


def variations(names: Sequence[str], factors: Sequence[float]) -> Iterator[tuple[str, int]]:
    usual = asdict(LaunchShapes())
    for name in names:
        step = WARP_SIZE if name.endswith("threads") else 1
        values = {max(round(usual[name] * factor / step), 1) * step for factor in factors}
        for value in sorted({min(value, MOST.get(name, value)) for value in values}):
            if value != usual[name]:
                yield name, value


def sweep(
    fit: BackendFit, device: Device, changes: Sequence[tuple[str, int]], repeats: int
) -> Iterator[Trial]:
    """The usual shapes come first and last, which shows the drift between equal trials."""
    # The extra call compiles.
    forest, predicted, *seconds = _time(fit, CudaBackend(device), repeats + 1)
    yield Trial("usual", seconds[0], seconds[1])
    tables = {
        f"{name}={value}": replace(LaunchShapes(), **{name: value}) for name, value in changes
    }
    for change, shapes in (tables | {"usual, again": LaunchShapes()}).items():
        try:
            new_forest, new_predicted, *seconds = _time(fit, CudaBackend(device, shapes), repeats)
        except (ValueError, MemoryError) as error:
            yield Trial(change, refusal=str(error))
        else:
            is_same = same_forest(forest, new_forest) and np.array_equal(predicted, new_predicted)
            yield Trial(change, seconds[0], seconds[1], is_same)


def markdown(name: str, trials: Sequence[Trial]) -> str:
    usual = trials[0]
    rows = [
        [trial.change, "", "", f"refused: {trial.refusal}"]
        if trial.refusal
        else [
            trial.change,
            _against(trial.ready_seconds, usual.ready_seconds),
            _against(trial.predict_seconds, usual.predict_seconds),
            "same" if trial.is_same else "CHANGED",
        ]
        for trial in trials
    ]
    header = ["Shapes", "Ready to predict", "Predict", "Forest and predictions"]
    return f"## {name}\n\n{table(header, rows)}"


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 as soon as a shape changes a result, or if no case had data."""
    names = [field.name for field in fields(LaunchShapes)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add_case_options(parser, ["higgs-shape", "mnist", "covertype"])
    parser.add_argument("--fields", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--factors", nargs="+", type=float, choices=FACTORS, default=[0.5, 2])
    parser.add_argument("--repeats", type=options.count, default=2)
    args = parser.parse_args(argv)
    device, changes = open_card(parser), list(variations(args.fields, args.factors))
    args.out.mkdir(parents=True, exist_ok=True)
    gpu = machine.gpu_name()
    heading = f"# Sweep\n\n{gpu}. Rows scaled by {args.scale:g}. Usual shapes: `{LaunchShapes()}`."
    sections = [machine.labelled(heading, gpu)]
    with device.activate():
        for name, fit in chosen_fits(parser, args):
            trials = []
            for trial in sweep(fit, device, changes, args.repeats):
                trials.append(trial)
                text = "\n\n".join([*sections, markdown(name, trials)])
                (args.out / REPORT_FILE).write_text(text + "\n")
                print(f"{name}: tried {trial.change}", flush=True)
                if not trial.is_same:
                    break
            sections.append(markdown(name, trials))
            changed = [trial.change for trial in trials if not trial.is_same]
            verdict = f"results CHANGED by {', '.join(changed)}" if changed else "no result changed"
            print(machine.labelled(sections[-1], gpu))
            print(f"\n{name}: {len(trials)} trials, {verdict}\n", flush=True)
            if changed:
                return 1
    return int(len(sections) == 1)


def _time(fit: BackendFit, backend: CudaBackend, repeats: int) -> tuple[Forest, Any, float, float]:
    """The forest, its predictions, and the best times to be ready to predict and to predict."""
    ready_seconds, predict_seconds = [], []
    for _ in range(repeats):
        start = perf_counter()
        forest = fit.grow(backend)
        predictor = backend.predictor(forest)
        backend.device.synchronize()  # The packing kernels are only queued.
        ready_seconds.append(perf_counter() - start)
    for _ in range(repeats + 1):
        start = perf_counter()
        predicted = fit.predict(predictor)
        predict_seconds.append(perf_counter() - start)
    return forest, predicted, min(ready_seconds), min(predict_seconds)


def _against(seconds: float, usual: float) -> str:
    return f"{duration(seconds)} ({seconds / usual - 1:+.1%})"


if __name__ == "__main__":
    sys.exit(main())
