"""Plots the time to a model ready to predict: a row for each workload, a panel for each curve."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.tables import duration
from benchmarks.timing.libraries import OURS
from benchmarks.timing.machine import STAND_IN_WARNING, is_stand_in
from benchmarks.timing.results import READY, Measurement, Results

MARKERS = "osD^v"


def plot(results: Results, path: Path) -> None:
    """Draws nothing if nothing was timed."""
    timed = [m for m in results.measurements if READY in m.timings]
    if not timed:
        return
    libraries = sorted(dict.fromkeys(m.library for m in timed), key=lambda name: name != OURS)
    styles: dict[str, Any] = {
        library: {"color": f"C{i}", "marker": MARKERS[i % len(MARKERS)]}
        for i, library in enumerate(libraries)
    }
    workloads = [m for m in timed if "=" not in m.case]
    curves = list(dict.fromkeys(m.case.partition("=")[0] for m in timed if "=" in m.case))

    rows, heights = [], []
    if workloads:
        rows.append(["workloads"] * max(len(curves), 1))
        heights.append(1 + 0.4 * len({m.case for m in workloads}))
    if curves:
        rows.append(curves)
        heights.append(3)
    figure = Figure(figsize=(11, sum(heights) + 0.8), layout="constrained")
    panels = figure.subplot_mosaic(rows, height_ratios=heights)  # type: ignore[arg-type]
    if workloads:
        _draw_workloads(panels["workloads"], workloads, styles)
    for curve in curves:
        points = [m for m in timed if m.case.startswith(f"{curve}=")]
        _draw_curve(panels[curve], curve, points, styles)

    handles = [Line2D([], [], label=name, **style) for name, style in styles.items()]
    if any(m.n_trees < m.case_trees for m in timed):
        hollow: Any = {"color": "grey", "marker": "o", "markerfacecolor": "white", "ls": ""}
        handles.append(Line2D([], [], label="scaled up from fewer trees", **hollow))
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    hardware = results.gpu or f"CPU, threads: {results.n_threads}"
    scale = "" if results.scale == 1 else f", rows scaled by {results.scale:g}"
    title = f"Time to fit and predict one row, lower is better ({hardware}{scale})"
    figure.suptitle(f"{STAND_IN_WARNING}\n{title}" if is_stand_in(results.gpu) else title)
    figure.savefig(path, dpi=110)


def _draw_workloads(axes: Any, timed: list[Measurement], styles: dict[str, Any]) -> None:
    cases = list(dict.fromkeys(m.case for m in timed))
    for m in timed:
        seconds, row = m.seconds(READY) or 0, cases.index(m.case)
        _mark(axes, seconds, row, m, styles)
        if m.library == OURS:
            place = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
            axes.annotate(duration(seconds), (seconds, row), fontsize=8, color="C0", **place)
    axes.set_yticks(range(len(cases)), cases)
    axes.set(xscale="log", ylim=(len(cases) - 0.5, -0.7))
    _label_times(axes.xaxis)
    axes.grid(alpha=0.3)


def _draw_curve(axes: Any, curve: str, timed: list[Measurement], styles: dict[str, Any]) -> None:
    def value(m: Measurement) -> int:
        return m.train_shape[0] if curve == "rows" else int(m.case.partition("=")[2])

    for library, style in styles.items():
        points = sorted((m for m in timed if m.library == library), key=value)
        axes.plot(
            list(map(value, points)), [m.seconds(READY) for m in points], color=style["color"]
        )
        for m in points:
            _mark(axes, value(m), m.seconds(READY) or 0, m, styles)
    axes.set(xscale="log", yscale="log", xlabel=curve)
    ticks = sorted(set(map(value, timed)))
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xticks([], minor=True)
    _label_times(axes.yaxis)
    axes.grid(alpha=0.3)


def _mark(axes: Any, x: float, y: float, m: Measurement, styles: dict[str, Any]) -> None:
    face = "white" if m.n_trees < m.case_trees else None
    axes.plot(x, y, markerfacecolor=face, zorder=3 + (m.library == OURS), **styles[m.library])


def _label_times(axis: Any) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
    axis.set_minor_formatter(NullFormatter())
