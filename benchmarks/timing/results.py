"""The figures of one run of the harness, and their JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Literal

Status = Literal["ok", "not run", "absent", "no data", "failed", "timed out"]
FIT, PREDICT, PREDICT_ONE = "fit", "predict", "predict one row"
# A fit and then the prediction of one row. Some libraries, gpu-rf among them, upload or convert
# the forest in their first prediction, so a fit alone does not give a model ready to predict.
READY = "ready to predict"


@dataclass
class Timing:
    """In seconds. `cold` is the first call in a new process."""

    cold: float
    warm: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        """The cold time stands in when there was no time to repeat it."""
        return median(self.warm or [self.cold])


@dataclass
class Measurement:
    """One library on one case. One that failed or timed out keeps what it had measured."""

    case: str
    library: str
    status: Status = "not run"
    note: str = ""
    version: str = ""
    n_trees: int = 0
    case_trees: int = 0  # more than `n_trees` for a slow peer
    train_shape: list[int] = field(default_factory=list)
    n_test_rows: int = 0
    timings: dict[str, Timing] = field(default_factory=dict)
    metric: str = ""
    # By the number of trees: gpu-rf is also scored on as few as the slow peers grow.
    quality: dict[int, float] = field(default_factory=dict)
    n_nodes: int | None = None
    model_bytes: int | None = None
    host_bytes: int | None = None
    gpu_bytes: int | None = None
    joules: float | None = None

    def seconds(self, operation: str) -> float | None:
        """The median time, scaled up to the case's trees if fewer were grown."""
        if operation not in self.timings:
            return None
        return self.timings[operation].median * self.case_trees / self.n_trees

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Measurement":
        timings = {name: Timing(**timing) for name, timing in fields["timings"].items()}
        quality = {int(n_trees): score for n_trees, score in fields["quality"].items()}
        return Measurement(**{**fields, "timings": timings, "quality": quality})


@dataclass
class Results:
    suite: str
    device: str
    scale: float
    n_threads: int
    machine: dict[str, str]
    commands: list[str] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def gpu(self) -> str:
        """Its name. Empty for a run on the CPU."""
        return self.machine.get("gpu", "")

    def find(self, case: str, library: str) -> Measurement | None:
        return next((m for m in self.of_case(case) if m.library == library), None)

    def of_case(self, case: str) -> list[Measurement]:
        return [m for m in self.measurements if m.case == case]

    def cases(self) -> list[str]:
        return list(dict.fromkeys(m.case for m in self.measurements))

    def record(self, new: Measurement) -> None:
        """Add a measurement, in the place of an earlier one of the same case and library."""
        by_key = {(m.case, m.library): m for m in [*self.measurements, new]}
        self.measurements = list(by_key.values())

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        measurements = [Measurement.from_json(m) for m in fields.pop("measurements")]
        return Results(**fields, measurements=measurements)


def write_json(path: Path, record: Any) -> None:
    """Write a dataclass, so that a process killed midway leaves the earlier file whole."""
    unfinished = path.with_suffix(".part")
    unfinished.write_text(json.dumps(asdict(record), indent=1))
    unfinished.replace(path)
