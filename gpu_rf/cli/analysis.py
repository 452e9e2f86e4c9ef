"""The `importance` and `select` commands."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from gpu_rf.analysis.importance import oob_permutation_importance
from gpu_rf.analysis.selection import OOBFeatureSelector
from gpu_rf.cli import options
from gpu_rf.cli.console import as_json, show_rows
from gpu_rf.cli.jobs import fresh_seed, job_options, read_job
from gpu_rf.cli.models import (
    feature_names,
    keep_rows_option,
    labelled_reader,
    model_options,
    open_model,
    target_options,
)
from gpu_rf.io.models import save_model


@click.command()
@click.argument("model", type=options.EXISTING_FILE)
@click.argument("data", required=False)
@target_options
@click.option("--weight", metavar="COLUMN", help="By default, the one of training.")
@click.option("--group", metavar="COLUMN", help="By default, the one of training.")
@options.json_option
@model_options
def importance(model: Path, data: str | None, in_json: bool, **rest: Any) -> None:
    """Rank the features.

    With DATA, the training data, it is by how much shuffling each raises the out-of-bag error.
    Without, it is by each one's share of the fall in impurity.
    """
    forest, notes = open_model(model, rest)
    if data is None:
        for name in filter(rest.get, ("weight", "group")):
            raise click.UsageError(f"--{name} names a column of DATA, so it needs DATA.")
        columns = {"importance": forest.feature_importances_}
    else:
        if "weights_hash_" in vars(forest):  # The file left the weights out.
            rest["weight"] = rest["weight"] or notes.get("weight")
        if "row_groups_" not in vars(forest):
            rest["group"] = rest["group"] or notes.get("group")
        examples = labelled_reader(forest, notes, data, rest).all_examples()
        found = oob_permutation_importance(
            forest,
            examples.X,
            examples.y,
            sample_weight=examples.weights,
            sample_group=examples.groups,
        )
        columns = {"importance": found.importances_mean, "std": found.importances_std}
    names = feature_names(forest)
    ranked = [
        {"feature": names[column], **{key: values[column] for key, values in columns.items()}}
        for column in np.argsort(-columns["importance"], kind="stable")
    ]
    if in_json:
        click.echo(as_json(ranked))
    else:
        show_rows([list(ranked[0]), *(list(row.values()) for row in ranked)])


@click.command()
@click.option("--out", type=options.NEW_FILE, help="Write the best round's model here.")
@click.option(
    "--step", type=options.Value(), help="The share, or number, to drop in a round. [default: 0.2]"
)
@click.option("--min-features-to-select", type=options.Value(), help="Where to end. [default: 1]")
@keep_rows_option
@options.json_option
@job_options
def select(out: Path | None, keep_rows: bool, in_json: bool, **values: Any) -> None:
    """Drop the least important features round by round, and keep the set with the least error."""
    if keep_rows and not out:
        raise click.UsageError("--keep-rows is about the model file, so it needs --out.")
    options.check_outputs([out], [values["config"]], values["data"])
    own = {name: values.pop(name) for name in ("step", "min_features_to_select")}
    job = read_job(values)
    forest, examples = job.estimator, job.examples
    forest.set_params(random_state=fresh_seed(forest))
    selector = OOBFeatureSelector(forest, **options.given_parameters(own))
    selector._fit(examples.X, examples.y, examples.weights, keep_rows, examples.groups)  # noqa: SLF001
    if out:
        save_model(selector.estimator_, out, job.notes, keep_rows)

    rounds = list(zip(map(len, selector.subsets_), selector.oob_errors_, strict=True))
    selected = feature_names(selector.estimator_)
    if in_json:
        result = {
            "selected": selected,
            "ranking": dict(zip(selector.feature_names_in_, selector.ranking_, strict=True)),
            "rounds": [{"features": size, "oob_error": error} for size, error in rounds],
            "seed": forest.random_state,
        }
        click.echo(as_json(result))
        return
    marks = ["best" if index == selector.best_round_ else "" for index in range(len(rounds))]
    marked = ((*row, mark) for row, mark in zip(rounds, marks, strict=True))
    show_rows([("features", "out-of-bag error", ""), *marked])
    click.echo()
    show_rows([name] for name in selected)
