"""A folder that keeps a job's finished trees, so that the job can be stopped and run again."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpu_rf.file_errors import FORMAT_VERSION, ModelFileError, reading, require
from gpu_rf.forest import Forest
from gpu_rf.io.archive import read_archive, write_archive
from gpu_rf.io.atomic import UNFINISHED, atomic_write, worth_finishing
from gpu_rf.io.codec import Decoder, Encoder

JOB_FILE = "job.json"
PART_FILE = "trees-from-{}.npz"


class Checkpoint:
    """`job` has JSON values for all that fixes the trees, except the seed.

    `seed` serves a new checkpoint. One that has trees keeps its own.
    """

    def __init__(self, folder: Path, job: Mapping[str, Any], seed: int) -> None:
        self._folder, self.seed, self.n_resumed = folder, seed, 0
        self._job = json.loads(json.dumps({"format_version": FORMAT_VERSION, **job}))
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / JOB_FILE).exists() and any(folder.glob(PART_FILE.format("*"))):
            self.seed = self._earlier_seed()
        else:
            with atomic_write(folder / JOB_FILE) as file:
                file.write(json.dumps(self._identity(), indent=2).encode())
        for left_by_a_kill in folder.glob(UNFINISHED):
            left_by_a_kill.unlink(missing_ok=True)

    def read(self, trees: range) -> Forest | None:
        """Some of these trees, from the first on, or None if the first is not kept."""
        part = (saved := self._read(trees.start)) and saved.trees(0, len(trees))
        self.n_resumed += part.n_trees if part else 0
        return part

    def _identity(self) -> dict[str, Any]:
        return {"job": self._job, "seed": self.seed}

    def _earlier_seed(self) -> int:
        text = (self._folder / JOB_FILE).read_bytes()
        with reading(str(self._folder / JOB_FILE)):
            stored = json.loads(text)
            job, seed = dict(stored["job"]), int(stored["seed"])
        differing = [key for key in job | self._job if job.get(key) != self._job.get(key)]
        if differing:
            raise ValueError(
                f"The checkpoint {self._folder} is from a job that differs in: "
                f"{', '.join(differing)}. Give another folder, or delete this one."
            )
        return seed

    def write(self, first: int, part: Forest) -> None:
        encoder = Encoder([Forest])
        document = {**self._identity(), "first": first, "trees": encoder.value(part, "trees")}
        with worth_finishing:
            path = self._folder / PART_FILE.format(first)
            write_archive(path, document, encoder.arrays, compress=False)

    def _read(self, first: int) -> Forest | None:
        path = self._folder / PART_FILE.format(first)
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, reading(str(path)):
                document, arrays = read_archive(file)
                part = Decoder([Forest], arrays).value(document.pop("trees"))
                require(document == {**self._identity(), "first": first}, "it is another job's")
                require(isinstance(part, Forest), "it holds no trees")
                return part
        except ModelFileError as error:
            warnings.warn(f"{error} Growing the trees from there again.", stacklevel=1)
            return None
