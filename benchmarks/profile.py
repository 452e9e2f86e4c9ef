"""Where a fit's time goes on a GPU: by stage, kernel and depth."""

import argparse
import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, cast

import numpy as np

from benchmarks.cost_model import modelled_bytes
from benchmarks.gpu.backend_fit import BackendFit, add_case_options, chosen_fits, open_card
from benchmarks.gpu.timeline import Span, TimedGrower, Timeline, WatchedDevice
from benchmarks.tables import duration, size, table
from benchmarks.timing import machine
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.codes import ResidentCodes
from gpu_rf.backends.cuda.device import Device
from gpu_rf.forest import Forest
from gpu_rf.training.growth import grow_forest

REPORT_FILE = "profile.md"
# Far more than any card's cache.
COPY_BYTES = 2**30
N_COPIES = 10


@dataclass(frozen=True)
class Profile:
    """Host times are from a plain run, and kernel times from another with CUDA events."""

    spans: list[Span]
    depth_bytes: list[int]


def profile(fit: BackendFit, device: Device) -> Profile:
    watched = WatchedDevice(device)
    warm_up, plain, evented = (Timeline(watched, events) for events in (False, False, True))
    for timeline in (warm_up, plain, evented):
        gc.collect()  # Or a full collection may land on one depth.
        forest, code_bytes = _run(fit, timeline)
    depth_bytes = modelled_bytes(forest, len(fit.targets), code_bytes, fit.rules.max_features)
    spans = plain.spans + [Span(s.stage, s.depth, kernels=s.kernels) for s in evented.spans]
    return Profile(spans, depth_bytes)


def copy_bandwidth(device: Device) -> float:
    """Bytes read and written each second by copies on the device."""
    n_bytes = min(COPY_BYTES, device.free_memory() // 4)
    source, target = device.zeros(n_bytes, np.uint8), device.zeros(n_bytes, np.uint8)
    device.copy(target, source)
    device.synchronize()
    start = perf_counter()
    for _ in range(N_COPIES):
        device.copy(target, source)
    device.synchronize()
    return 2 * n_bytes * N_COPIES / (perf_counter() - start)


def markdown(name: str, result: Profile, bandwidth: float) -> str:
    fit = [span for span in result.spans if span.stage != "predict"]
    wall, host, kernels = _totals(fit)
    _, host_in_loop, _ = _totals([span for span in fit if span.depth is not None])
    summary = (
        f"A model ready to predict takes {duration(wall)}, and its kernels {duration(kernels)}. "
        f"The host is at work for {duration(host)} ({host / wall:.0%}), "
        f"{duration(host_in_loop)} in the level loop."
    )
    tables = _stage_table(result), _kernel_table(result), _depth_table(result, bandwidth)
    return "\n\n".join([f"## {name}", summary, *tables])


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if no case had data."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    add_case_options(parser, ["higgs-shape", "mnist", "covertype", "small", "wide", "regression"])
    args = parser.parse_args(argv)
    device, n_profiled = open_card(parser), 0
    args.out.mkdir(parents=True, exist_ok=True)
    with device.activate(), (args.out / REPORT_FILE).open("w") as report:
        bandwidth = copy_bandwidth(device)
        gpu = machine.gpu_name()
        heading = (
            f"# Profile\n\nA copy on the {gpu} reads and writes {bandwidth / 1e9:,.0f} GB/s. "
            f"Rows are scaled by {args.scale:g}."
        )
        print(machine.labelled(heading, gpu), file=report, flush=True)
        for name, fit in chosen_fits(parser, args):
            text = markdown(name, profile(fit, device), bandwidth)
            print(f"\n{text}", file=report, flush=True)
            print(f"{machine.labelled(text, gpu)}\n\n{name}: profiled", flush=True)
            n_profiled += 1
    return int(not n_profiled)


def _run(fit: BackendFit, timeline: Timeline) -> tuple[Forest, int]:
    """Fit and predict. Returns the forest and the bytes of one code."""
    backend = CudaBackend(cast(Device, timeline.device))
    with timeline.stage("encode"):
        codes = cast(ResidentCodes, backend.encode(fit.data.X_train))
    with timeline.stage("grower"):
        grower = fit.grower(codes)
        grower.trees_per_batch(fit.n_trees)  # It first uploads and sorts the targets.
    forest = grow_forest(TimedGrower(grower, timeline), range(fit.n_trees))
    with timeline.stage("predictor"):
        predictor = backend.predictor(forest)
        backend.device.synchronize()  # Or the packing kernels would count as prediction.
    with timeline.stage("predict"):
        fit.predict(predictor)
    return forest, codes.codes.matrix.dtype.itemsize


def _stage_table(result: Profile) -> str:
    stages = _grouped(result.spans, "stage")
    rows = ([stage, *map(duration, _totals(spans))] for stage, spans in stages.items())
    return table(["Stage", "Wall", "Host at work", "Kernels"], rows)


def _kernel_table(result: Profile) -> str:
    launches = Counter(name for span in result.spans for name, _ in span.kernels)
    _, _, total = _totals(result.spans)
    rows = (
        [name, launches[name], duration(seconds), f"{seconds / total:.1%}"]
        for name, seconds in _longest_kernels(result.spans)
    )
    return table(["Kernel", "Launches", "Time", "Share"], rows)


def _depth_table(result: Profile, bandwidth: float) -> str:
    depth_bytes, rows = dict(enumerate(result.depth_bytes)), []
    for depth, spans in _grouped(result.spans, "depth").items():
        wall, host, kernels = _totals(spans)
        n_bytes = depth_bytes.get(depth, 0)
        longest = (f"{name} {duration(seconds)}" for name, seconds in _longest_kernels(spans)[:3])
        traffic = size(n_bytes), f"{n_bytes / kernels / bandwidth:.0%}"
        rows.append([depth, *map(duration, (wall, host, kernels)), *traffic, ", ".join(longest)])
    header = ["Depth", "Wall", "Host at work", "Kernels", "Modelled bytes", "Of copy bandwidth"]
    return table([*header, "Longest"], rows)


def _grouped(spans: Iterable[Span], field: str) -> dict[Any, list[Span]]:
    groups = defaultdict(list)
    for span in spans:
        if (key := getattr(span, field)) is not None:
            groups[key].append(span)
    return groups


def _totals(spans: list[Span]) -> tuple[float, float, float]:
    """Seconds of wall time, of the host at work, and of kernels."""
    wall = sum(span.wall for span in spans)
    kernels = sum(seconds for span in spans for _, seconds in span.kernels)
    return wall, wall - sum(span.waiting for span in spans), kernels


def _longest_kernels(spans: list[Span]) -> list[tuple[str, float]]:
    totals: dict[str, float] = defaultdict(float)
    for span in spans:
        for name, seconds in span.kernels:
            totals[name] += seconds
    return sorted(totals.items(), key=lambda item: -item[1])


if __name__ == "__main__":
    sys.exit(main())
