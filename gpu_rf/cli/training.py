"""`train`."""

import hashlib
import platform
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import click
from sklearn.base import is_classifier

from gpu_rf.backends.cuda import cupy_device
from gpu_rf.cli import options, tuning
from gpu_rf.cli.cluster import connected, on_cluster
from gpu_rf.cli.console import as_json, log, progress
from gpu_rf.cli.jobs import Job, fresh_seed, job_options, read_job
from gpu_rf.cli.models import keep_rows_option
from gpu_rf.cli.summary import describe, show
from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.examples import Roles
from gpu_rf.cli.tables.files import check_apart, data_files
from gpu_rf.data.parts import hashed_by_format_1
from gpu_rf.data.schema import Schema
from gpu_rf.data.summary import Reading
from gpu_rf.estimators.fitting import fit_estimator
from gpu_rf.forest import Forest
from gpu_rf.io.atomic import atomic_write
from gpu_rf.io.checkpoints import Checkpoint
from gpu_rf.io.locks import owning
from gpu_rf.io.migrated_schema import schema_1
from gpu_rf.io.models import parameter_defaults, save_model
from gpu_rf.training.parameters import tree_count

LIBRARIES = ("gpu-rf", "numpy", "scikit-learn", "pyarrow")


@click.command()
@click.option("--out", type=options.NEW_FILE, required=True, help="The model file to write.")
@click.option("--report", type=options.NEW_FILE, help="A JSON file about the run.")
@click.option(
    "--checkpoint",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for finished trees. The same command resumes from it.",
)
@click.option("--warm-start", type=options.EXISTING_FILE, help="A model to add trees to.")
@click.option("--scheduler", metavar="ADDRESS", help="Grow the trees on this Dask cluster.")
@tuning.tuning_options
@keep_rows_option
@job_options
def train(
    out: Path,
    report: Path | None,
    checkpoint: Path | None,
    warm_start: Path | None,
    scheduler: str | None,
    tune: bool,
    param_grid: options.Given | None,
    keep_rows: bool,
    **values: Any,
) -> None:
    """Grow a forest from DATA: an .npz file, or a CSV, TSV or Parquet file, folder or glob."""
    tuning.check_tuning(tune, param_grid, {"--checkpoint": checkpoint, "--warm-start": warm_start})
    data_files(values["data"])  # A wrong path shows before anything is written.
    options.check_outputs([out, report], [warm_start, checkpoint, values["config"]], values["data"])
    if checkpoint:
        check_apart(checkpoint, values["data"])
    started = perf_counter()
    with owning(checkpoint) if checkpoint else nullcontext(), connected(scheduler):
        kept = Checkpoint(checkpoint) if checkpoint else None
        job = read_job(values, warm_start, is_local=not scheduler, checkpoint=kept)
        read = perf_counter()
        with on_cluster(job) if scheduler else nullcontext(job) as placed:
            tuned = {"tuning": tuning.tune(placed, param_grid)} if tune else {}
            n_resumed = 0 if tune else _fit(placed, kept, warm_start, keep_rows)
        fitted = perf_counter()
        save_model(job.estimator, out, job.notes | tuned, keep_rows)
    ended = perf_counter()

    facts = describe(job.estimator, job.notes | tuned)
    if report:
        facts |= {
            "rows_without_target": job.examples.n_without_target,
            "resumed_trees": n_resumed,
            "seconds": {"read": read - started, "fit": fitted - read, "save": ended - fitted},
            **_machine_facts("cpu" if scheduler else job.estimator.device_),
        }
        with atomic_write(report) as file:
            file.write(as_json(facts).encode() + b"\n")
    more = {"rows with no target": job.examples.n_without_target, "resumed trees": n_resumed}
    more = {name: count for name, count in more.items() if count}
    show(job.estimator, facts, {**more, "time": f"{ended - started:.2f} s"})


def _fit(job: Job, checkpoint: Checkpoint | None, warm_start: Path | None, keep_rows: bool) -> int:
    """Returns the number of trees that came from the checkpoint."""
    forest, examples = job.estimator, job.examples
    is_warm = hasattr(forest, "forest_")
    may_skip_score = "oob_score" not in job.given and not forest.early_stopping and not is_warm
    if may_skip_score:
        forest.oob_score = forest.bootstrap
    seed = fresh_seed(forest)
    if checkpoint:
        identity = _identity(job, warm_start)
        if checkpoint.is_format_1:
            identity["missing"] = ()  # They are among the target's.
        seed = checkpoint.claim(identity, _defaults(forest), seed)
        if checkpoint.is_format_1 and checkpoint.first_tree:
            checkpoint.schema = _schema_1(job, checkpoint.first_tree)
            forest.missing_values = checkpoint.schema.markers_parameter()
        if checkpoint.is_format_1 and forest.early_stopping and is_classifier(forest):
            forest.scoring = "accuracy"  # The rule that the job began with.
    forest.random_state = seed

    n_new = tree_count(forest.n_estimators) - getattr(forest, "n_estimators_", 0)
    with progress("trees", n_new, job.verbose) as advance:
        arguments = forest, examples.X, examples.y, examples.weights, checkpoint, advance
        on_no_score = _log_no_score if may_skip_score and forest.oob_score else None
        fit_estimator(*arguments, keep_rows, examples.groups, on_no_score)
    if may_skip_score:
        forest.oob_score = hasattr(forest, "oob_score_")
    return checkpoint.n_resumed if checkpoint else 0


def _log_no_score(fault: str) -> None:
    log(f"There will be no out-of-bag score. {fault}")


def _schema_1(job: Job, trees: Forest) -> Schema:
    """The schema of a checkpoint of format 1. A warm start's is that of its model."""
    if hasattr(job.estimator, "forest_"):
        return job.examples.schema
    reading = Reading.checked(vars(job.estimator))
    return schema_1(trees, job.examples.X, job.examples.weights, reading)


def _identity(job: Job, warm_start: Path | None) -> dict[str, Any]:
    """All that the trees follow from. Files count by content, so they may move."""
    digest = hashlib.sha256()
    files = data_files(job.data)
    if job.dialect.parts_by_text:
        files = hashed_by_format_1(files, job.data)
    for path in [*files, *filter(None, [warm_start])]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
        digest.update(repr([folder for folder in path.parent.parts if "=" in folder]).encode())
    # The estimator's markers hold those of the dialect too.
    parameters = job.estimator.get_params() | {"missing_values": job.given.get("missing_values")}
    settings = _settings(job.examples.roles, job.dialect, parameters)
    return {"data": digest.hexdigest(), "estimator": type(job.estimator).__name__, **settings}


def _defaults(forest: Any) -> dict[str, Any]:
    return _settings(Roles(), Dialect(), parameter_defaults(type(forest)))


def _settings(roles: Roles, dialect: Dialect, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """By the name of the option or parameter. `repr` tells 1 from 1.0."""
    texts = {name: repr(parameters[name]) for name in parameters if name not in options.PLACEMENT}
    settings = texts | asdict(roles) | asdict(dialect)
    del settings["parts_by_text"]  # It is no option, and follows from what else is given.
    return settings


def _machine_facts(device: str) -> dict[str, Any]:
    versions = {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}
    if device == "cpu":
        return {"peak_gpu_bytes": None, "versions": versions}
    indices = [int(name.removeprefix("cuda:")) for name in device.split(",")]
    peak = max(map(cupy_device.peak_bytes, indices))
    return {"peak_gpu_bytes": peak, "versions": versions | cupy_device.versions()}
