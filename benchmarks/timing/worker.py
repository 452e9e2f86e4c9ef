"""Measure one library on one case, in a process of its own, which `runner` starts."""

import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.datasets import dataset
from benchmarks.timing.cases import Case
from benchmarks.timing.libraries import Library, Settings
from benchmarks.timing.machine import Card, peak_memory
from benchmarks.timing.results import (
    FIT,
    PREDICT,
    PREDICT_ONE,
    READY,
    Measurement,
    Timing,
    write_json,
)

ONE_ROW_REPEATS = 25
# The card's energy counter ticks as seldom as every 100 ms.
ENERGY_SECONDS = 1.0
# The shares of the time limit that the calls of fit, and of any other operation, may take.
FIT_SHARE, OPERATION_SHARE = 0.6, 0.05


@dataclass(frozen=True)
class Job:
    case: Case
    library: Library
    settings: Settings
    data_file: Path
    repeats: int
    time_limit: float
    pci_bus_id: str | None
    # Also score a forest of this many trees, to set beside a slow peer's.
    fewer_trees: int | None


def measure(job: Job) -> Iterator[Measurement]:
    """Yield the measurement each time that it has grown, so that a time limit loses little."""
    data = dataset.load(job.data_file)
    model = job.library.build(data, job.settings)
    card = Card(job.pci_bus_id) if job.pci_bus_id else None
    result = Measurement(
        job.case.name,
        job.library.name,
        n_trees=job.settings.params["n_estimators"],
        case_trees=job.case.n_trees,
        train_shape=list(data.X_train.shape),
        n_test_rows=len(data.y_test),
        metric=data.metric,
    )

    fit = partial(model.fit, data.X_train, data.y_train)
    with peak_memory(card) as peak:
        fitting = result.timings[FIT] = Timing(_seconds(fit))
    result.host_bytes, result.gpu_bytes = peak.host_bytes, peak.gpu_bytes
    yield result

    predict = model.predict if data.is_regression else model.predict_proba
    predict_one = partial(predict, data.X_test[:1])
    ready = result.timings[READY] = Timing(fitting.cold + _seconds(predict_one))
    operations: dict[str, Callable[[], object]] = {
        PREDICT: partial(predict, data.X_test),
        PREDICT_ONE: predict_one,
        **{name: partial(call, model, data) for name, call in job.case.operations.items()},
    }
    for name, call in operations.items():
        timing = result.timings[name] = Timing(_seconds(call))
        repeats = ONE_ROW_REPEATS if name == PREDICT_ONE else job.repeats
        while _may_repeat(timing, repeats, job.time_limit * OPERATION_SHARE):
            timing.warm.append(_seconds(call))
    result.quality[result.n_trees] = data.score(model)
    yield result

    while _may_repeat(ready, job.repeats, job.time_limit * FIT_SHARE):
        fitting.warm.append(_seconds(fit))
        ready.warm.append(fitting.warm[-1] + _seconds(predict_one))
    yield result

    if job.fewer_trees:
        params = {**job.settings.params, "n_estimators": job.fewer_trees}
        smaller = job.library.build(data, replace(job.settings, params=params))
        result.quality[job.fewer_trees] = data.score(smaller.fit(data.X_train, data.y_train))
    result.n_nodes = job.library.count_nodes(model)
    result.model_bytes = _pickled_bytes(model)
    yield result

    if card and fitting.warm:
        result.joules = _joules(fit, card)
        yield result


def _seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _may_repeat(timing: Timing, repeats: int, seconds: float) -> bool:
    """Whether a warm call is still due, and one like the last would keep all within `seconds`."""
    calls = [timing.cold, *timing.warm]
    return len(timing.warm) < repeats and sum(calls) + calls[-1] <= seconds


def _joules(call: Callable[[], object], card: Card) -> float | None:
    before, start, n_calls = card.joules(), perf_counter(), 0
    if before is None:
        return None
    while not n_calls or perf_counter() - start < ENERGY_SECONDS:
        call()
        n_calls += 1
    after = card.joules()
    return None if after is None else (after - before) / n_calls


def _pickled_bytes(model: Any) -> int:
    """Counted as they go by: a forest's pickle can be gigabytes."""

    class Counter:
        n_bytes = 0

        def write(self, chunk: Any) -> None:
            self.n_bytes += memoryview(chunk).nbytes

    counter = Counter()
    pickle.dump(model, counter, protocol=5)
    return counter.n_bytes


if __name__ == "__main__":
    job_file = Path(sys.argv[1])
    for measured in measure(pickle.loads(job_file.read_bytes())):
        write_json(job_file.with_suffix(".json"), measured)
