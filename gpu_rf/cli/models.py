"""How the commands open a model and read rows for it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from gpu_rf import RandomForestClassifier
from gpu_rf.cli import options
from gpu_rf.cli.tables.examples import Roles
from gpu_rf.cli.tables.model_reader import ModelReader
from gpu_rf.estimators.prediction import insist_on_device
from gpu_rf.io.models import load_model

model_options = options.together(
    click.option(
        "--ignore",
        multiple=True,
        metavar="COLUMN",
        help="For a model whose features have no names: a column that is not one. Repeatable.",
    ),
    options.dialect_options,
    options.parameter_options([RandomForestClassifier], options.PLACEMENT.__contains__),
)
# Of the commands that write something for each row.
row_options = options.together(
    click.argument("model", type=options.EXISTING_FILE),
    click.argument("data"),
    click.option("--out", type=options.NEW_FILE, required=True, help="CSV, TSV or Parquet."),
    click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column. Repeatable."),
    click.option("--verbatim", is_flag=True, help="In a CSV, put no ' before text like =SUM(A1)."),
)
keep_rows_option = click.option(
    "--keep-rows",
    is_flag=True,
    help="Store each training row's weight, group and out-of-bag prediction in the model file.",
)
target_options = click.option(
    "--target", multiple=True, metavar="COLUMN", help="By default, the one of training."
)


def open_model(path: Path, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The estimator and its notes. It computes where this command says, and takes those options."""
    forest, notes = load_model(path)
    placement = options.given_parameters({name: given.pop(name) for name in options.PLACEMENT})
    forest.set_params(**options.PLACEMENT | placement)
    # A device named now is wanted, even if the file names the same one.
    insist_on_device(forest)
    return forest, notes


def row_reader(
    forest: Any, notes: Mapping[str, Any], data: str, given: dict[str, Any]
) -> ModelReader:
    roles = Roles(ignore=given["ignore"])
    return ModelReader(
        forest, data, options.take_dialect(given, notes, forest), roles, given["keep"]
    )


def labelled_reader(
    forest: Any, notes: Mapping[str, Any], data: str, given: dict[str, Any]
) -> ModelReader:
    target = given["target"] or notes.get("target")
    if not target:
        raise click.UsageError("This model was not trained from a file. Pass --target.")
    roles = Roles(target, given.get("weight"), given["ignore"], group=given.get("group"))
    dialect = options.take_dialect(given, notes, forest, as_trained=True)
    return ModelReader(forest, data, dialect, roles)


def feature_names(forest: Any) -> Sequence[str]:
    return forest.schema_.names or [f"x{column}" for column in range(forest.n_features_in_)]
