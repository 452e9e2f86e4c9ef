"""A folder that keeps a job's finished trees, so that the job can be stopped and run again."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gpu_rf.core.rules import RULES_REVISION
from gpu_rf.data.schema import Schema
from gpu_rf.forest import Forest
from gpu_rf.io.archive import read_archive, write_archive
from gpu_rf.io.atomic import UNFINISHED, atomic_write, worth_finishing
from gpu_rf.io.codec import encode
from gpu_rf.io.errors import ModelFileError, NewerFormatError, reading, require
from gpu_rf.io.file_schema import COLUMNS, FOREST, FORMAT_VERSION
from gpu_rf.io.forest_checks import follows
from gpu_rf.io.migrations import checkpoint_state
from gpu_rf.training.plan import Plan

JOB_FILE = "job.json"
PART_FILE = "trees-from-{}.npz"


class Checkpoint:
    """Reads and writes the trees of one job, in a folder that the caller is `owning`.

    A job that has trees reads its table by their `schema`, whatever this release would infer. One
    that `is_format_1` has not stored it, and the caller finds it again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self.n_resumed = folder, 0
        self.schema: Schema | None = None
        self._last_revision: int | None = None
        self._is_begun = (folder / JOB_FILE).exists() and any(folder.glob(PART_FILE.format("*")))
        if self._is_begun:
            text = (folder / JOB_FILE).read_bytes()
            with reading(str(folder / JOB_FILE)):
                state = checkpoint_state(json.loads(text), {})
                self._job, self._seed = state["job"], int(state["seed"])
                self.schema = state["columns"] and COLUMNS.read(state["columns"])
        self.is_format_1 = self._is_begun and self.schema is None

    @cached_property
    def first_tree(self) -> Forest | None:
        """The first that can be read. It shows which columns the job took for categories."""
        for path in sorted(self._folder.glob(PART_FILE.format("*"))) if self._is_begun else ():
            with suppress(ModelFileError):
                return self._open_part(path)[0].trees(0, 1)
        return None

    def claim(self, job: Mapping[str, Any], defaults: Mapping[str, Any], seed: int) -> int:
        """Refuse a job that is not this one. Returns the seed: `seed`, unless there are trees.

        `job` has JSON values for all that fixes the trees, except the seed. `defaults` stand in for
        the keys that an earlier release did not have.
        """
        job, defaults = json.loads(json.dumps([job, defaults]))
        if not self._is_begun:
            self._job, self._seed = job, seed
        earlier = {key: defaults.get(key) for key in job} | self._job
        if differing := [key for key in earlier if earlier[key] != job.get(key)]:
            raise ValueError(
                f"The checkpoint {self._folder} is from a job that differs in: "
                f"{', '.join(differing)}. Give another folder, or delete this one."
            )
        for left_by_a_kill in self._folder.glob(UNFINISHED):
            left_by_a_kill.unlink(missing_ok=True)
        return self._seed

    def read(self, trees: range, plan: Plan) -> Forest | None:
        """Some of these trees, from the first on, or None if the first is not kept."""
        path = self._folder / PART_FILE.format(trees.start)
        if not path.exists():
            return None
        try:
            part, revision = self._open_part(path)
            with reading(str(path)):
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

    def write(self, first: int, part: Forest, plan: Plan) -> None:
        """Keep the trees that were just grown. `first` is the number of the first."""
        self._note_revision(first, RULES_REVISION)
        identity = {"format_version": FORMAT_VERSION, "job": self._job, "seed": self._seed}
        state = {"first": first, "rules_revision": RULES_REVISION, "forest": FOREST.write(part)}
        arrays: dict[str, Any] = {}
        document = identity | encode(state, arrays)
        with worth_finishing:
            if not self._is_begun:
                columns = encode({"columns": COLUMNS.write(plan.schema)}, {})
                with atomic_write(self._folder / JOB_FILE) as file:
                    file.write(json.dumps(identity | columns, indent=2).encode())
                self._is_begun = True
            write_archive(self._folder / PART_FILE.format(first), document, arrays, compress=False)

    def _open_part(self, path: Path) -> tuple[Forest, int]:
        """A file's trees, and the revision of the rules that grew them."""
        with path.open("rb") as file, reading(str(path)):
            state = checkpoint_state(*read_archive(file))
            found = state["job"], state["seed"], PART_FILE.format(state["first"])
            require(found == (self._job, self._seed, path.name), "it is another job's")
            return FOREST.read(state["forest"]), int(state["rules_revision"])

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
