"""The speed targets, and whether a run meets them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from benchmarks.datasets.dataset import advantage
from benchmarks.tables import duration, size
from benchmarks.timing.libraries import OURS, REFERENCE
from benchmarks.timing.machine import is_stand_in
from benchmarks.timing.out_of_bag import IMPORTANCE, SCORED_FIT
from benchmarks.timing.results import FIT, PREDICT, PREDICT_ONE, READY, Measurement, Results
from benchmarks.timing.search import TUNING

Verdict = Literal["met", "missed", "unmeasured"]
TARGET_CARD = "H100"

# In the full suite: seconds for each case and operation.
GPU_SECONDS = {
    ("higgs-shape", READY): 0.10,
    ("higgs-shape-5m", READY): 0.5,
    ("wide", READY): 0.4,
    ("covertype", READY): 0.20,
    ("mnist", READY): 0.10,
    ("regression", READY): 0.6,
    ("small", READY): 0.015,
    ("higgs-shape", PREDICT): 0.005,
}
# These cases' times count only at this held-out accuracy, whatever the peers reach.
GPU_ACCURACY = {"covertype": 0.966}
GPU_FIRST_FIT_SECONDS = {"small-empty-cache": 5.0, "small": 1.0}
GPU_LEAD = 2.0
# In the quick suite: how many times faster than scikit-learn.
CPU_SPEEDUPS = {
    ("continuous", FIT): 3.0,
    ("continuous-regression", FIT): 3.0,
    ("higgs-shape", FIT): 3.0,
    ("mnist", FIT): 1.0,
    ("covertype", FIT): 1.0,
    ("continuous", PREDICT): 1.0,
    ("covertype", PREDICT): 1.0,
    ("continuous", PREDICT_ONE): 3.0,
    ("search", TUNING): 20.0,
}
CPU_BYTES_PER_THREAD = 200e6
# In both suites: the most plain fits that an operation may cost.
FITS = {
    ("oob-mnist", SCORED_FIT): 1.15,
    ("oob-higgs-shape", SCORED_FIT): 1.15,
    ("oob-mnist", IMPORTANCE): 2.0,
    ("search", TUNING): 4.0,
}


@dataclass(frozen=True)
class Outcome:
    target: str
    goal: str
    measured: str = ""
    verdict: Verdict = "unmeasured"
    note: str = ""


def judge(results: Results) -> list[Outcome]:
    """The targets of the run's suite. Off their own sizes and hardware, none has a verdict."""
    on_gpu = results.suite == "full"
    outcomes = list(_gpu_outcomes(results) if on_gpu else _cpu_outcomes(results))
    outcomes += _costs_in_fits(results)
    if is_stand_in(results.gpu):
        return [Outcome(o.target, o.goal, note="a stand-in, not a GPU") for o in outcomes]
    if results.scale != 1:
        reason = f"at scale {results.scale:g}"
    elif on_gpu and TARGET_CARD not in results.gpu:
        reason = f"not on an {TARGET_CARD}"
    elif not on_gpu and results.device != "cpu":
        reason = "not on the NumPy backend"
    else:
        return outcomes
    return [Outcome(o.target, o.goal, o.measured, note=reason) for o in outcomes]


def is_on_par(ours: Measurement, peer: Measurement | None) -> bool | None:
    """Whether our quality is on par with the peer's or better, at as many trees. None: unknown."""
    if peer is None or peer.n_trees not in peer.quality or peer.n_trees not in ours.quality:
        return None
    theirs = peer.quality[peer.n_trees]
    slack = 0.02 * theirs if ours.metric == "RMSE" else 0.005
    return advantage(ours.metric, ours.quality[peer.n_trees], theirs) >= -slack


def _gpu_outcomes(results: Results) -> Iterator[Outcome]:
    for (case, operation), limit in GPU_SECONDS.items():
        yield _time_limit(results, case, operation, limit)
    for case, limit in GPU_FIRST_FIT_SECONDS.items():
        target, goal = f"{case}: first fit in a process", f"+{duration(limit)}"
        ours = results.find(case, OURS)
        if ours and (fit := ours.timings.get(READY)) and fit.warm:
            extra = max(fit.cold - fit.median, 0)
            yield Outcome(target, goal, f"+{duration(extra)}", _verdict(extra <= limit))
        else:
            yield Outcome(target, goal)
    for case in [case for case, operation in GPU_SECONDS if operation == READY]:
        peers = [m for m in results.of_case(case) if m.library != OURS and READY in m.timings]
        fastest = min(peers, key=lambda peer: peer.seconds(READY) or 0, default=None)
        target = f"{case}: {READY}, against the fastest peer"
        yield _speedup(target, GPU_LEAD, READY, results.find(case, OURS), fastest)


def _time_limit(results: Results, case: str, operation: str, limit: float) -> Outcome:
    target, goal, ours = f"{case}: {operation}", duration(limit), results.find(case, OURS)
    if least_accuracy := GPU_ACCURACY.get(case):
        goal += f" at {least_accuracy:.1%}"
    if not (ours and (seconds := ours.seconds(operation))):
        return Outcome(target, goal)
    measured = duration(seconds)
    if least_accuracy:
        if (accuracy := ours.quality.get(ours.n_trees)) is None:
            return Outcome(target, goal, measured, note="accuracy not scored")
        measured += f" at {accuracy:.2%}"
        if accuracy < least_accuracy:
            return Outcome(target, goal, measured, "missed", "accuracy below the goal")
    reference = results.find(case, REFERENCE)
    return _at_quality(target, goal, measured, seconds <= limit, ours, reference)


def _cpu_outcomes(results: Results) -> Iterator[Outcome]:
    for (case, operation), goal in CPU_SPEEDUPS.items():
        ours, reference = results.find(case, OURS), results.find(case, REFERENCE)
        yield _speedup(f"{case}: {operation}", goal, operation, ours, reference)
    for case in [case for case, operation in CPU_SPEEDUPS if operation == FIT]:
        target, ours = f"{case}: memory beside the model", results.find(case, OURS)
        if ours and ours.host_bytes is not None and ours.model_bytes is not None:
            n_rows, n_features = ours.train_shape
            limit = 2 * 4 * n_rows * n_features + CPU_BYTES_PER_THREAD * results.n_threads
            used = max(ours.host_bytes - ours.model_bytes, 0)
            yield Outcome(target, size(limit), size(used), _verdict(used <= limit))
        else:
            yield Outcome(target, "2 x input + 200 MB a thread")


def _costs_in_fits(results: Results) -> Iterator[Outcome]:
    for (case, operation), limit in FITS.items():
        target, goal, ours = f"{case}: {operation}", f"{limit:g} fits", results.find(case, OURS)
        if ours and (seconds := ours.seconds(operation)) and (fit := ours.seconds(FIT)):
            yield Outcome(
                target, goal, f"{seconds / fit:.2f} fits", _verdict(seconds <= limit * fit)
            )
        else:
            yield Outcome(target, goal)


def _speedup(
    target: str, goal: float, operation: str, ours: Measurement | None, peer: Measurement | None
) -> Outcome:
    our_seconds = ours.seconds(operation) if ours else None
    peer_seconds = peer.seconds(operation) if peer else None
    if not (ours and peer and our_seconds and peer_seconds):
        return Outcome(target, f"{goal:g}x")
    speedup = peer_seconds / our_seconds
    measured = f"{speedup:.2f}x {peer.library}"
    if peer.n_trees < peer.case_trees:
        measured += f", scaled from {peer.n_trees} trees"
    return _at_quality(target, f"{goal:g}x", measured, speedup >= goal, ours, peer)


def _at_quality(
    target: str, goal: str, measured: str, fast: bool, ours: Measurement, peer: Measurement | None
) -> Outcome:
    """A time counts only beside a quality that is on par with the peer's."""
    on_par = is_on_par(ours, peer)
    if peer and on_par is False:
        return Outcome(target, goal, measured, "missed", f"quality below {peer.library}'s")
    if fast and on_par is None:
        return Outcome(target, goal, measured, note="fast enough, but quality not compared")
    return Outcome(target, goal, measured, _verdict(fast))


def _verdict(met: bool) -> Verdict:
    return "met" if met else "missed"
