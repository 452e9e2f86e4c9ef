"""Streams and events. Work runs as late as CUDA allows, so that a missing wait shows.

Each stream has a vector clock: how many operations of every stream are known to come before its
next one. Two operations race if they touch the same bytes, one of them writing, and neither's clock
counts the other.
"""

import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from ctypes import c_float
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.emulator import KernelFault
from tests.stand_in.entry_points import CudaError, Handle, Int, Out, Status, Unsigned, entry_point
from tests.stand_in.gpus import Gpu, current_gpu

Clock = Counter["Stream"]
# The handles that stand for a default stream, and flags.
LEGACY_STREAMS, PER_THREAD_STREAM = (0, 1), 2
NON_BLOCKING, DISABLE_TIMING = 1, 2
# As with a real driver, a full queue makes the host wait.
MAX_QUEUED = 1024


class Access(NamedTuple):
    begin: int
    end: int
    is_write: bool

    def conflicts_with(self, other: "Access") -> bool:
        overlaps = max(self.begin, other.begin) < min(self.end, other.end)
        return overlaps and (self.is_write or other.is_write)


class Operation(NamedTuple):
    name: str
    work: Callable[[], object] | None
    accesses: list[Access]
    clock: Clock  # It counts the operation itself.


@dataclass(eq=False)
class Stream:
    gpu: Gpu
    is_blocking: bool = True
    is_legacy: bool = False
    clock: Clock = field(default_factory=Counter)
    n_done: int = 0
    queued: deque[Operation] = field(default_factory=deque)
    # Those that the host has not waited for. They may have run, but the host can't know.
    unawaited: deque[Operation] = field(default_factory=deque)

    def add(
        self,
        name: str,
        work: Callable[[], object] | None = None,
        accesses: Iterable[Access] = (),
        after: Clock | None = None,
    ) -> None:
        self.clock |= _host_clock | (after or Counter())
        for other in _streams:
            if self._waits_for(other):
                self.clock |= other.clock
        accesses = list(accesses)
        if rival := self._find_rival(accesses):
            fault = f"race: {name} is not ordered after {rival.name} of another stream"
            raise CudaError(Status.LAUNCH_FAILURE, fault)
        self.clock[self] += 1
        operation = Operation(name, work, accesses, self.clock.copy())
        self.queued.append(operation)
        self.unawaited.append(operation)
        if len(self.queued) > MAX_QUEUED:
            _run(self.queued[0].clock)

    def synchronize(self) -> None:
        self.add("a wait by the host")
        synchronize(self.clock)

    def _waits_for(self, other: "Stream") -> bool:
        """A GPU's legacy stream and its blocking streams wait for each other."""
        both_block = self.gpu is other.gpu and self.is_blocking and other.is_blocking
        return both_block and self.is_legacy != other.is_legacy

    def _find_rival(self, accesses: list[Access]) -> Operation | None:
        for other in _streams:
            for earlier in reversed(other.unawaited):
                if earlier.clock[other] <= self.clock[other]:
                    break
                if any(a.conflicts_with(b) for a in accesses for b in earlier.accesses):
                    return earlier
        return None


@dataclass
class Event:
    gpu: Gpu
    is_timed: bool
    clock: Clock = field(default_factory=Counter)
    seconds: float = 0.0

    @property
    def has_passed(self) -> bool:
        return all(stream.n_done >= count for stream, count in self.clock.items())


_streams: list[Stream] = []
_host_clock: Clock = Counter()
_kernel_faults: list[str] = []
_new_handles = itertools.count(0x1000, 16)
_streams_by_handle: dict[object, Stream] = {}
_events: dict[int, Event] = {}


def stream_of(handle: int) -> Stream:
    gpu, is_legacy = current_gpu(), handle in LEGACY_STREAMS
    if not is_legacy and handle != PER_THREAD_STREAM:
        return _streams_by_handle[handle]
    key = gpu, None if is_legacy else threading.get_ident()
    if key not in _streams_by_handle:
        _keep(key, Stream(gpu, is_legacy=is_legacy))
    return _streams_by_handle[key]


def drain(gpu: Gpu | None) -> None:
    """Wait for all the work of one GPU, or of every one."""
    for stream in _streams:
        if gpu in (None, stream.gpu):
            _await(stream.clock)


def synchronize(clock: Clock) -> None:
    """Wait for this work, and report the kernels that have failed."""
    _await(clock)
    if _kernel_faults:
        faults = "\n".join(_kernel_faults)
        _kernel_faults.clear()
        raise CudaError(Status.LAUNCH_FAILURE, faults)


def _await(clock: Clock) -> None:
    _run(clock)
    for stream, count in clock.items():
        _host_clock[stream] = max(_host_clock[stream], count)
        while stream.unawaited and stream.unawaited[0].clock[stream] <= count:
            stream.unawaited.popleft()


def _run(clock: Clock) -> None:
    """Run what the clock counts, and no more."""
    for stream, count in clock.items():
        while stream.n_done < count:
            operation = stream.queued.popleft()
            stream.n_done += 1
            _run(operation.clock)
            try:
                if operation.work:
                    operation.work()
            except KernelFault as fault:
                _kernel_faults.append(str(fault))


def _keep(key: object, stream: Stream) -> None:
    _streams.append(stream)
    _streams_by_handle[key] = stream


@entry_point("cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
def create_stream_with_flags(handle: Out(Handle), flags: Unsigned) -> None:
    handle[0] = next(_new_handles)
    _keep(handle[0], Stream(current_gpu(), is_blocking=not flags & NON_BLOCKING))


@entry_point("cudaStreamCreate")
def create_stream(handle: Out(Handle)) -> None:
    create_stream_with_flags(handle, 0)


@entry_point("cudaStreamDestroy")
def destroy_stream(handle: Handle) -> None:
    del _streams_by_handle[handle]  # Its queued work still runs.


@entry_point("cudaStreamIsCapturing")
def is_capturing(handle: Handle, status: Out(Int)) -> None:
    status[0] = False


@entry_point("cudaStreamWaitEvent")
def wait_for_event(stream: Handle, event: Handle) -> None:
    stream_of(stream).add("a wait", after=_events[event].clock)


@entry_point("cudaStreamSynchronize")
def synchronize_stream(handle: Handle) -> None:
    stream_of(handle).synchronize()


@entry_point("cudaDeviceSynchronize")
def synchronize_gpu() -> None:
    drain(current_gpu())
    synchronize(Counter())


@entry_point("cudaEventCreateWithFlags")
def create_event(handle: Out(Handle), flags: Unsigned) -> None:
    handle[0] = next(_new_handles)
    _events[handle[0]] = Event(current_gpu(), is_timed=not flags & DISABLE_TIMING)


@entry_point("cudaEventDestroy")
def destroy_event(handle: Handle) -> None:
    del _events[handle]


@entry_point("cudaEventRecord")
def record_event(event_handle: Handle, stream_handle: Handle) -> None:
    event, stream = _events[event_handle], stream_of(stream_handle)
    if event.gpu is not stream.gpu:
        raise CudaError(Status.INVALID_HANDLE, "an event is recorded on another GPU's stream")
    stream.add("an event", lambda: setattr(event, "seconds", time.perf_counter()))
    event.clock = stream.clock.copy()


@entry_point("cudaEventSynchronize")
def synchronize_event(handle: Handle) -> None:
    current_gpu()
    synchronize(_events[handle].clock)


@entry_point("cudaEventQuery")
def query_event(handle: Handle) -> None:
    if not _events[handle].has_passed:
        raise CudaError(Status.NOT_READY)
    synchronize(_events[handle].clock)


@entry_point("cudaEventElapsedTime", "cudaEventElapsedTime_v2")
def time_between(milliseconds: Out(c_float), start_handle: Handle, end_handle: Handle) -> None:
    start, end = _events[start_handle], _events[end_handle]
    if not (start.is_timed and end.is_timed and start.gpu is end.gpu):
        raise CudaError(Status.INVALID_HANDLE)
    if not (start.has_passed and end.has_passed):
        raise CudaError(Status.NOT_READY)
    milliseconds[0] = 1000 * (end.seconds - start.seconds)
