"""A folder that keeps a job's finished trees, so that the job can be stopped and run again."""

import json
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from gpu_rf.core.rules import RULES_REVISION
from gpu_rf.data.summary import TableSummary
from gpu_rf.forest import Forest
from gpu_rf.io.archive import read_archive, write_archive
from gpu_rf.io.atomic import UNFINISHED, atomic_write, worth_finishing
from gpu_rf.io.codec import encode
from gpu_rf.io.errors import ModelFileError, NewerFormatError, reading, require
from gpu_rf.io.file_schema import FOREST, FORMAT_VERSION
from gpu_rf.io.forest_checks import follows
from gpu_rf.io.migrated_levels import check_still_categories, on_present_levels
from gpu_rf.io.migrations import checkpoint_state
from gpu_rf.training.plan import Plan

JOB_FILE = "job.json"
PART_FILE = "trees-from-{}.npz"


class Checkpoint:
    """Reads and writes the trees of one job, in a folder that the caller is `owning`.

    `job` has JSON values for all that fixes the trees, except the seed. `defaults` stand in for the
    keys that an earlier release did not have. `seed` serves a new checkpoint: one that has trees
    keeps its own. `summary` counts the values of the job's table, if earlier trees need that.
    """

    def __init__(
        self,
        folder: Path,
        job: Mapping[str, Any],
        defaults: Mapping[str, Any],
        seed: int,
        summary: Callable[[], TableSummary],
    ) -> None:
        self._summary = cache(summary)
        self._folder, self.seed, self.n_resumed = folder, seed, 0
        self._job, defaults = json.loads(json.dumps([job, defaults]))
        self._last_revision: int | None = None
        if (folder / JOB_FILE).exists() and any(folder.glob(PART_FILE.format("*"))):
            self._job, self.seed = self._earlier_job(defaults)
        else:
            with atomic_write(folder / JOB_FILE) as file:
                file.write(json.dumps(self._identity(), indent=2).encode())
        for left_by_a_kill in folder.glob(UNFINISHED):
            left_by_a_kill.unlink(missing_ok=True)

    def read(self, trees: range, plan: Plan) -> Forest | None:
        """Some of these trees, from the first on, or None if the first is not kept."""
        path = self._folder / PART_FILE.format(trees.start)
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, reading(str(path)):
                state = checkpoint_state(*read_archive(file))
                found = state["job"], state["seed"], state["first"]
                require(found == (self._job, self.seed, trees.start), "it is another job's")
                part, revision = FOREST.read(state["forest"]), int(state["rules_revision"])
            is_format_1 = revision == 1 and part.n_features == plan.schema.n_features
            if is_format_1:
                check_still_categories(part, plan.schema)
            with reading(str(path)):
                if is_format_1 and part.categorical != plan.schema.categorical:
                    part = on_present_levels(part, plan.schema, self._summary())
                require(
                    part.n_features == plan.schema.n_features and follows(part, plan.rules),
                    "its trees are for other columns or classes",
                )
        except NewerFormatError:
            raise  # Growing its trees again would overwrite it.
        except ModelFileError as error:
            warnings.warn(f"{error} Growing the trees from there again.", stacklevel=1)
            return None
        self._note_revision(trees.start, revision)
        self.n_resumed += min(part.n_trees, len(trees))
        return part.trees(0, len(trees))

    def write(self, first: int, part: Forest) -> None:
        """Keep the trees that were just grown. `first` is the number of the first."""
        self._note_revision(first, RULES_REVISION)
        state = {"first": first, "rules_revision": RULES_REVISION, "forest": FOREST.write(part)}
        arrays: dict[str, Any] = {}
        document = self._identity() | encode(state, arrays)
        with worth_finishing:
            write_archive(self._folder / PART_FILE.format(first), document, arrays, compress=False)

    def _identity(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "job": self._job, "seed": self.seed}

    def _earlier_job(self, defaults: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
        text = (self._folder / JOB_FILE).read_bytes()
        with reading(str(self._folder / JOB_FILE)):
            state = checkpoint_state(json.loads(text), {})
            job, seed = state["job"], int(state["seed"])
        earlier = {key: defaults.get(key) for key in self._job} | job
        if state.get("rules_revision") == 1:  # `read` holds the columns' kinds against its trees.
            earlier["categorical"] = self._job["categorical"]
            earlier["categorical_features"] = self._job["categorical_features"]
        if differing := [key for key in earlier if earlier[key] != self._job.get(key)]:
            raise ValueError(
                f"The checkpoint {self._folder} is from a job that differs in: "
                f"{', '.join(differing)}. Give another folder, or delete this one."
            )
        return job, seed

    def _note_revision(self, first: int, revision: int) -> None:
        last, self._last_revision = self._last_revision or revision, revision
        if revision != last:
            warnings.warn(
                f"The checkpoint {self._folder} has trees from another release of gpu-rf, and they "
                f"are kept. Those from tree {first:,} on follow "
                f"{'newer' if revision > last else 'older'} growth rules (revision {revision}, "
                f"not {last}), so the forest is not the one that a single release would grow.",
                stacklevel=1,
            )
