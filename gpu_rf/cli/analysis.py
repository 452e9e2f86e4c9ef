"""The `importance` and `select` commands."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from gpu_rf.analysis.importance import oob_permutation_importance, scoring_for
from gpu_rf.analysis.selection import OOBFeatureSelector
from gpu_rf.cli import options
from gpu_rf.cli.console import as_json, log, show_rows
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

OPTIMISTIC = "These errors are optimistic: the same rows chose the features. Evaluate on new rows."


@click.command()
@click.argument("model", type=options.EXISTING_FILE)
@click.argument("data", required=False)
@target_options
@click.option("--weight", metavar="COLUMN", help="By default, the one of training.")
@click.option("--group", metavar="COLUMN", help="By default, the one of training.")
@click.option(
    "--scoring", metavar="NAME", help="Such as accuracy or roc_auc. By default, the model's."
)
@click.option(
    "--n-refits",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Add p-values, from N forests grown on shuffled targets. 99 reach down to 0.01.",
)
@options.json_option
@model_options
def importance(
    model: Path, data: str | None, scoring: str | None, n_refits: int, in_json: bool, **rest: Any
) -> None:
    """Rank the features.

    With DATA, the training data, it is by how much shuffling each raises the out-of-bag error.
    Without, it is by each one's share of the fall in impurity.
    """
    forest, notes = open_model(model, rest)
    if data is None:
        for name in filter(rest.get, ("weight", "group")):
            raise click.UsageError(f"--{name} names a column of DATA, so it needs DATA.")
        if scoring or n_refits:
            raise click.UsageError("--scoring and --n-refits need DATA, the training data.")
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
            scoring=scoring,
            n_refits=n_refits,
        )
        columns = {"importance": found.importances_mean}
        if not scoring_for(forest, scoring).is_on_host:
            columns["std"] = found.importances_std
        if n_refits:
            columns["p_value"] = found.p_values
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
    if job.given.get("oob_score"):
        log("A selection has no out-of-bag score, which would be optimistic. See --scoring.")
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
            "scoring": scoring_for(forest, None).name,
            "note": OPTIMISTIC,
            "rounds": [{"features": size, "oob_error": error} for size, error in rounds],
            "seed": forest.random_state,
        }
        click.echo(as_json(result))
        return
    marks = ["best" if index == selector.best_round_ else "" for index in range(len(rounds))]
    marked = ((*row, mark) for row, mark in zip(rounds, marks, strict=True))
    show_rows([("features", "selection error", ""), *marked])
    click.echo(OPTIMISTIC)
    click.echo()
    show_rows([name] for name in selected)
