"""A fit as the command line describes it: its options, its data and its estimator."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

import gpu_rf
from gpu_rf.backends.selection import select_backend
from gpu_rf.cli import options
from gpu_rf.cli.console import log
from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.examples import Examples, Roles, read_examples
from gpu_rf.cli.tables.model_reader import ModelReader
from gpu_rf.cli.tables.targets import Task
from gpu_rf.io.checkpoints import Checkpoint
from gpu_rf.io.models import load_model, parameter_defaults
from gpu_rf.training.placement import Placement

# By --forest and task. Their parameters become options.
ESTIMATORS: dict[tuple[str, Task], type] = {
    ("random", "classification"): gpu_rf.RandomForestClassifier,
    ("random", "regression"): gpu_rf.RandomForestRegressor,
    ("extra", "classification"): gpu_rf.ExtraTreesClassifier,
    ("extra", "regression"): gpu_rf.ExtraTreesRegressor,
    ("quantile", "regression"): gpu_rf.QuantileForestRegressor,
}
# These have options of their own.
NOT_DERIVED = (
    "categorical_features",
    "decimal",
    "thousands",
    "date_format",
    "warm_start",
    "verbose",
)

_COLUMNS: dict[str, Any] = {"multiple": True, "metavar": "COLUMN"}
job_options = options.together(
    click.argument("data"),
    click.option("--target", **_COLUMNS, required=True, help="What to predict. Repeatable."),
    click.option(
        "--task",
        type=click.Choice(list(dict.fromkeys(task for _, task in ESTIMATORS))),
        help="By default the target decides, unless it is whole numbers that may be either.",
    ),
    click.option(
        "--forest",
        type=click.Choice(list(dict.fromkeys(forest for forest, _ in ESTIMATORS))),
        help="A random forest, by default, extra trees, or one that also predicts quantiles.",
    ),
    click.option("--weight", metavar="COLUMN", help="Each row's sample weight."),
    click.option(
        "--group", metavar="COLUMN", help="Rows with the same id here are drawn together."
    ),
    click.option("--ignore", **_COLUMNS, help="Not a feature. Repeatable."),
    click.option(
        "--categorical",
        "--categorical-features",
        **_COLUMNS,
        help="Read as categories, whatever it holds. Repeatable.",
    ),
    options.config_option,
    click.option("--verbose/--quiet", default=True, help="Whether to show progress."),
    options.dialect_options,
    options.parameter_options(ESTIMATORS.values(), lambda name: name not in NOT_DERIVED),
    click.option("--oob-scorer", metavar="NAME", help="The out-of-bag score, such as roc_auc."),
)


@dataclass(frozen=True)
class Job:
    data: str
    dialect: Dialect
    examples: Examples
    estimator: Any
    given: Mapping[str, Any]  # the parameters that the user set
    verbose: bool

    @property
    def notes(self) -> dict[str, Any]:
        """What the model file keeps for later commands."""
        roles, markers = self.examples.roles, self.dialect.target_markers
        notes = {"target": roles.target, "weight": roles.weight, "missing_target": markers}
        notes |= {"group": roles.group} if roles.group else {}
        return notes | ({"parts_by_text": True} if self.dialect.parts_by_text else {})


def read_job(
    values: dict[str, Any],
    warm_start: Path | None = None,
    is_local: bool = True,
    checkpoint: Checkpoint | None = None,
) -> Job:
    """Read the data and set up the estimator, from the values of `job_options`.

    If the `checkpoint` has trees, the data is read as it was for them.
    """
    data, task, forest, verbose, _ = map(
        values.pop, ("data", "task", "forest", "verbose", "config")
    )
    roles = Roles(*map(values.pop, ("target", "weight", "ignore", "categorical", "group")))
    estimator, notes = load_model(warm_start) if warm_start else (None, None)
    dialect = options.take_dialect(values, notes, estimator, as_trained=True)
    if checkpoint and checkpoint.is_format_1:  # Its markers served for the target too.
        markers = (*dialect.missing, *(notes or {}).get("missing_target", ()))
        dialect = replace(dialect, missing_target=markers, parts_by_text=True)
    if (scorer := values.pop("oob_scorer")) is not None:
        if values["oob_score"] is False:
            raise click.UsageError("--oob-scorer and --no-oob-score contradict each other.")
        values["oob_score"] = scorer
    given = options.given_parameters(values)
    parameters = options.PLACEMENT | given
    placement = Placement.checked(**{name: parameters[name] for name in options.PLACEMENT})
    if is_local:  # A missing GPU shows before the data is read.
        select_backend(placement.device)

    if estimator is None:
        tasks = [known for kind, known in ESTIMATORS if kind == forest]
        task = task or (tasks[0] if len(tasks) == 1 else None)
        tree = checkpoint.first_tree if checkpoint else None
        levelled = [column for column, _ in tree.categorical] if tree else []
        examples = read_examples(data, dialect, roles, task, given.get("missing_values"), levelled)
        if (key := (forest or "random", examples.task)) not in ESTIMATORS:
            raise click.UsageError(f"--forest {forest} does not do {examples.task}.")
        estimator = ESTIMATORS[key]()
        parameters["categorical_features"] = list(examples.roles.categorical) or None
    elif task or forest or roles.categorical:
        raise click.UsageError("With --warm-start, the model fixes the task, forest and types.")
    else:
        roles = replace(roles, weight=roles.weight or (notes or {}).get("weight"))
        roles = replace(roles, group=roles.group or (notes or {}).get("group"))
        estimator.schema_ = estimator.schema_.respelled(
            dialect.spelling, given.get("missing_values")
        )
        examples = ModelReader(estimator, data, dialect, roles).all_examples()
        parameters = {"warm_start": True, "oob_score": False, **parameters}
    parameters |= {
        "missing_values": examples.schema.markers_parameter(),
        "decimal": dialect.decimal,
        "thousands": dialect.thousands,
        "date_format": list(dialect.date_format) or None,
    }
    if verbose:
        log(f"Read {len(examples.y):,} rows of {examples.X.shape[1]:,} features from {data}")
    if examples.n_without_target:
        log(f"Left out {examples.n_without_target:,} row(s) with no target")

    if foreign := [name for name in given if name not in parameter_defaults(type(estimator))]:
        flag = foreign[0].replace("_", "-")
        raise click.UsageError(f"{type(estimator).__name__} has no use for --{flag}. See --task.")
    parameters |= keyed_by_label(given, examples)
    return Job(data, dialect, examples, estimator.set_params(**parameters), given, verbose)


def fresh_seed(estimator: Any) -> Any:
    """The `random_state` to grow with. A drawn one is short enough for any reader of JSON."""
    if estimator.random_state is not None:
        return estimator.random_state
    return getattr(estimator, "seed_", secrets.randbits(53))


def keyed_by_label(parameters: Mapping[str, Any], examples: Examples) -> dict[str, Any]:
    """Those of the parameters that name classes, with the target's own labels as their keys."""
    keyed = {}
    if isinstance(weights := parameters.get("class_weight"), dict | list):
        keyed["class_weight"] = _by_label(weights, examples)
    draws = parameters.get("max_samples")
    if isinstance(draws, dict) and examples.task == "classification":
        keyed["max_samples"] = _by_label(draws, examples, "--max-samples")
    return keyed


def _by_label(weights: Any, examples: Examples, flag: str = "--class-weight") -> Any:
    """Key weights or draws by label. The keys of JSON and TOML are text, and labels may not be."""
    if isinstance(weights, list):
        outputs = examples.y.reshape(len(examples.y), -1).T
        if len(weights) != len(outputs) or not all(isinstance(own, dict) for own in weights):
            raise click.UsageError("--class-weight needs one mapping for each target.")
        pairs = zip(weights, outputs, strict=True)
        return [_by_label(own, replace(examples, y=y)) for own, y in pairs]
    labels = {str(label): label for label in set(examples.y.ravel().tolist())}
    if unknown := [key for key in weights if key not in labels]:
        raise ValueError(f"{flag} has {unknown[0]!r}, which is not a label of the target.")
    return {labels[key]: weight for key, weight in weights.items()}
