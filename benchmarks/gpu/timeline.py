"""Wrappers that record the time of each stage of a fit, depth by depth."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.cuda.device import Device
from gpu_rf.backends.interface import Batch, Grower
from gpu_rf.forest import Forest

# The calls in which the host stands waiting for the GPU. CuPy's sorts wait too.
WAITING_CALLS = {"download", "synchronize", "sort", "argsort"}


@dataclass
class Span:
    """One stage at one depth, in seconds."""

    stage: str
    depth: int | None
    wall: float = 0.0
    waiting: float = 0.0
    kernels: list[tuple[str, float]] = field(default_factory=list)


class WatchedDevice:
    """Stands in for a device, and adds up how long the host waits for it."""

    def __init__(self, device: Device) -> None:
        self._device, self.seconds_waited = device, 0.0

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._device, name)
        return partial(self._wait_for, member) if name in WAITING_CALLS else member

    def _wait_for(self, call: Any, *args: Any) -> Any:
        start = perf_counter()
        result = call(*args)
        self.seconds_waited += perf_counter() - start
        return result


@dataclass
class Timeline:
    """With events, each stage ends by waiting for its kernels, so its wall time means little."""

    device: WatchedDevice
    with_events: bool
    spans: list[Span] = field(default_factory=list)

    @contextmanager
    def stage(self, name: str, depth: int | None = None) -> Iterator[None]:
        span = Span(name, depth)
        with ExitStack() as instruments:
            if self.with_events:
                label = name if depth is None else f"{name} {depth}"
                instruments.enter_context(cupy_device.nvtx_range(label))
                span.kernels = instruments.enter_context(cupy_device.timed_launches())
            waited, start = self.device.seconds_waited, perf_counter()
            yield
            span.wall, span.waiting = perf_counter() - start, self.device.seconds_waited - waited
        self.spans.append(span)


class TimedGrower:
    n_workers = 1

    def __init__(self, grower: Grower, timeline: Timeline) -> None:
        self._grower, self._timeline = grower, timeline

    def trees_per_batch(self, n_trees: int) -> int:
        with self._timeline.stage("trees_per_batch"):
            return self._grower.trees_per_batch(n_trees)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grower, name)

    def draw_bags(self, trees: range) -> Batch:
        with self._timeline.stage("draw_bags"):
            return _TimedBatch(self._grower.draw_bags(trees), self._timeline)


class _TimedBatch:
    def __init__(self, batch: Batch, timeline: Timeline) -> None:
        self._batch, self._timeline, self._depth = batch, timeline, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def choose_features(self) -> None:
        with self._timeline.stage("choose_features", self._depth):
            self._batch.choose_features()

    def find_splits(self) -> None:
        with self._timeline.stage("find_splits", self._depth):
            self._batch.find_splits()

    def partition(self) -> None:
        with self._timeline.stage("partition", self._depth):
            self._batch.partition()
        self._depth += 1

    def collect(self) -> Forest:
        with self._timeline.stage("collect"):
            return self._batch.collect()
