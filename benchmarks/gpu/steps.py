"""Run commands in order within one budget of time, going on past any that fails."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic
from typing import IO, Literal

from benchmarks.skips import not_installed

# "skipped" is for lack of a tool, and "not run" for lack of time.
Ending = Literal["passed", "failed", "out of time", "not run", "skipped"]
# Of a longer output, the start and the end are kept.
MAX_OUTPUT_BYTES = 2**20


@dataclass(frozen=True)
class Step:
    """Commands, by name, that run side by side for at most `seconds`."""

    commands: Mapping[str, Sequence[str]]
    seconds: float
    # The step is skipped if this Python package is not installed.
    needs: str | None = None


@dataclass(frozen=True)
class Finished:
    name: str
    ending: Ending
    seconds: float
    output: str


def run_steps(
    steps: Sequence[Step], budget: float, folder: Path, environment: Mapping[str, str]
) -> Iterator[Finished]:
    """Commands run in `folder`. One that runs out of time is killed, with all that it started."""
    deadline = monotonic() + budget
    for step in steps:
        seconds = min(step.seconds, deadline - monotonic())
        if step.needs and not find_spec(step.needs):
            why = not_installed(step.needs)
            yield from (Finished(name, "skipped", 0, why) for name in step.commands)
        elif seconds > 0:
            yield from _run(step, seconds, folder, environment)
        else:
            yield from (Finished(name, "not run", 0, "no time left") for name in step.commands)


def _run(
    step: Step, seconds: float, folder: Path, environment: Mapping[str, str]
) -> list[Finished]:
    start, finished, running = monotonic(), [], []
    with ExitStack() as cleanup:
        for name, command in step.commands.items():
            output = cleanup.enter_context(TemporaryFile())
            try:
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except FileNotFoundError:
                finished.append(Finished(name, "skipped", 0, not_installed(command[0])))
                continue
            cleanup.callback(_kill, process)
            running.append((name, process, output))
        for name, process, output in running:
            ending: Ending = "out of time"
            with suppress(subprocess.TimeoutExpired):
                ending = "failed" if process.wait(start + seconds - monotonic()) else "passed"
            finished.append(Finished(name, ending, monotonic() - start, _abridged(output)))
    return finished


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    # A process stuck in the driver may never die.
    with suppress(subprocess.TimeoutExpired):
        process.wait(2)


def _abridged(output: IO[bytes]) -> str:
    # `pread` leaves alone the position that a command still running writes at.
    file, half = output.fileno(), MAX_OUTPUT_BYTES // 2
    n_bytes = os.fstat(file).st_size
    if n_bytes <= MAX_OUTPUT_BYTES:
        text = os.pread(file, n_bytes, 0)
    else:
        text = os.pread(file, half, 0) + b"\n[...]\n" + os.pread(file, half, n_bytes - half)
    return text.decode(errors="replace")
