"""Run each library on each case in a process of its own, under a time limit."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.datasets import dataset
from benchmarks.timing.cases import Case
from benchmarks.timing.libraries import OURS, Library, Settings
from benchmarks.timing.results import Measurement, Status
from benchmarks.timing.worker import Job

ROOT = Path(__file__).resolve().parents[2]
MIN_PEER_TREES = 8


@dataclass(frozen=True)
class Runner:
    origin: dataset.Origin
    cache: Path
    device: str
    n_threads: int
    repeats: int
    time_limit: float
    pci_bus_id: str | None = None

    def run(self, case: Case, library: Library) -> Measurement:
        """Never raises for a library's or a data set's fault: the status tells of it."""
        device = library.device_in(self.device)
        if find_spec(library.module) is None:
            return Measurement(case.name, library.name, "absent", "not installed")
        if device is None:
            return Measurement(case.name, library.name, "absent", "needs a GPU")
        try:
            data_file = dataset.store(case.data, self.origin, self.cache)
        except dataset.NO_DATA_ERRORS as error:
            return Measurement(case.name, library.name, "no data", str(error))

        few_trees = self._few_trees(case)
        is_slow_peer = library.name != OURS and device == "cpu"
        n_trees = few_trees if is_slow_peer and few_trees else case.n_trees
        params = {"n_estimators": n_trees, "random_state": 0, **case.params}
        job = Job(
            case,
            library,
            Settings(params, device, self.n_threads),
            data_file.resolve(),
            self.repeats,
            self.time_limit,
            pci_bus_id=self.pci_bus_id if device == "cuda" else None,
            fewer_trees=few_trees if library.name == OURS else None,
        )
        if case.kernel_cache == "warm" and device == "cuda":
            run_job(replace(job, repeats=0))
        return replace(run_job(job), version=library.version)

    def _few_trees(self, case: Case) -> int | None:
        """A whole number of trees for each thread, so that the time scales up fairly."""
        n_trees = -(-MIN_PEER_TREES // self.n_threads) * self.n_threads
        return n_trees if case.few_peer_trees and n_trees < case.n_trees else None


def schedule(cases: Sequence[Case], libraries: Sequence[Library]) -> Iterator[tuple[Case, Library]]:
    """gpu-rf goes through every case first, so that a run cut short has its figures."""
    pairs = [(case, library) for case in cases for library in libraries]
    for case, library in sorted(pairs, key=lambda pair: pair[1].name != OURS):
        if library.is_general if case.libraries is None else library.name in case.libraries:
            yield case, library


def run_job(job: Job) -> Measurement:
    with TemporaryDirectory() as folder:
        job_file = Path(folder, "job.pickle")
        job_file.write_bytes(pickle.dumps(job))
        environment = dict(os.environ)
        if job.case.kernel_cache == "empty":
            environment |= {"CUPY_CACHE_DIR": f"{folder}/kernels", "CUDA_CACHE_DISABLE": "1"}
        status, note = _run_worker(job_file, environment, job.time_limit)
        result, output = Measurement(job.case.name, job.library.name), job_file.with_suffix(".json")
        if output.exists():
            result = Measurement.from_json(json.loads(output.read_text()))
        return replace(result, status=status, note=note)


def _run_worker(job_file: Path, environment: dict[str, str], limit: float) -> tuple[Status, str]:
    command = [sys.executable, "-m", "benchmarks.timing.worker", str(job_file)]
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=environment, timeout=limit, stderr=subprocess.PIPE, text=True
        )
    except subprocess.TimeoutExpired:
        return "timed out", f"after {limit:g} s"
    if done.returncode == 0:
        return "ok", ""
    sys.stderr.write(done.stderr)
    if done.returncode < 0:
        return "failed", f"killed by signal {-done.returncode}"
    return "failed", done.stderr.strip().rpartition("\n")[2][:200]
