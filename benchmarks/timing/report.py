"""Results as Markdown."""

from collections.abc import Iterable, Iterator

from benchmarks.tables import duration, size, table
from benchmarks.timing.machine import labelled
from benchmarks.timing.results import FIT, PREDICT, PREDICT_ONE, READY, Measurement, Results, Timing
from benchmarks.timing.targets import Outcome, judge

USUAL_OPERATIONS = (FIT, READY, PREDICT, PREDICT_ONE)
COLD_OPERATIONS = (FIT, READY, PREDICT)


def markdown(results: Results) -> str:
    versions = {m.library: m.version for m in results.measurements if m.version}
    absent = {m.library: m.note for m in results.measurements if m.status == "absent"}
    shown = [m for case in results.cases() for m in results.of_case(case) if m.status != "absent"]
    sections = [
        f"# The {results.suite} suite on {results.device}",
        *(f"`{command}`" for command in results.commands),
        f"{_listed(results.machine)}; threads: {results.n_threads}; scale: {results.scale:g}.",
        f"Versions: {_listed(versions)}." if versions else "",
        f"Absent: {_listed(absent)}." if absent else "",
        "## Targets",
        targets_table(judge(results)),
        "## Warm times",
        "The median, then the fastest and slowest call. Ready: a fit, then one row predicted.",
        _warm_table(shown),
        "## Cold times, memory and energy",
        _cold_table([m for m in shown if m.timings]),
    ]
    if further := list(_further_rows(shown)):
        header = ["Case", "Library", "Operation", "Warm", "Cold"]
        sections += ["## Further operations", table(header, further)]
    return labelled("\n\n".join(filter(None, sections)) + "\n", results.gpu)


def targets_table(outcomes: Iterable[Outcome]) -> str:
    rows = ([o.target, o.goal, o.measured, o.verdict, o.note] for o in outcomes)
    return table(["Target", "Goal", "Measured", "Verdict", "Note"], rows)


def status_text(m: Measurement) -> str:
    return "" if m.status == "ok" else f"{m.status}: {m.note}".removesuffix(": ")


def _warm_table(measurements: list[Measurement]) -> str:
    header = ["Case", "Library", "Trees", "Fit", "Ready", "Predict", "One row"]
    header += ["Quality", "Nodes", "Status"]
    rows = (
        [
            m.case,
            m.library,
            f"{m.n_trees} of {m.case_trees}" if m.n_trees < m.case_trees else m.n_trees or "",
            *(_warm(m.timings.get(operation)) for operation in USUAL_OPERATIONS),
            _quality(m),
            f"{m.n_nodes:,}" if m.n_nodes else "",
            status_text(m),
        ]
        for m in measurements
    )
    return table(header, rows)


def _cold_table(measurements: list[Measurement]) -> str:
    header = ["Case", "Library", "Training set", "Rows predicted", "First fit", "First ready"]
    header += ["First predict", "Pickle", "Host peak", "GPU peak", "Energy a fit"]
    rows = (
        [
            m.case,
            m.library,
            " x ".join(f"{n:,}" for n in m.train_shape),
            f"{m.n_test_rows:,}",
            *(duration(m.timings[op].cold) if op in m.timings else "" for op in COLD_OPERATIONS),
            *map(size, (m.model_bytes, m.host_bytes, m.gpu_bytes)),
            "" if m.joules is None else f"{m.joules:,.1f} J",
        ]
        for m in measurements
    )
    return table(header, rows)


def _further_rows(measurements: list[Measurement]) -> Iterator[list[str]]:
    for m in measurements:
        for operation, timing in m.timings.items():
            if operation not in USUAL_OPERATIONS:
                yield [m.case, m.library, operation, _warm(timing), duration(timing.cold)]


def _warm(timing: Timing | None) -> str:
    if timing is None:
        return ""
    if len(timing.warm) < 2:
        return f"{duration(timing.median)} ({'once' if timing.warm else 'cold only'})"
    fastest, slowest = duration(min(timing.warm)), duration(max(timing.warm))
    return f"{duration(timing.median)} ({fastest} to {slowest})"


def _quality(m: Measurement) -> str:
    return ", ".join(
        f"{m.metric} {score:.4g}" if n_trees == m.n_trees else f"{score:.4g} at {n_trees} trees"
        for n_trees, score in m.quality.items()
    )


def _listed(facts: dict[str, str]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in facts.items())
