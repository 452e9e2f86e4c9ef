"""`predict` and `evaluate`, which read their data a chunk at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.base import is_classifier

from gpu_rf.cli import options
from gpu_rf.cli.class_report import ClassGuesses
from gpu_rf.cli.console import as_json, log, progress, show_rows
from gpu_rf.cli.models import (
    labelled_reader,
    model_options,
    open_model,
    row_options,
    row_reader,
    target_options,
)
from gpu_rf.cli.tables.output import write_table
from gpu_rf.estimators.quantile import QuantileForestRegressor, checked_quantiles
from gpu_rf.inspection.model import output_classes

Columns = Iterator[tuple[str, NDArray[Any]]]


def _quantile_list(context: Any, parameter: Any, text: str | None) -> list[float]:
    try:
        return [] if text is None else checked_quantiles([*map(float, text.split(","))]).tolist()
    except ValueError:
        raise click.BadParameter("must be numbers from 0 to 1, with commas between") from None


@click.command()
@row_options
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@click.option(
    "--quantiles",
    metavar="Q,Q...",
    callback=_quantile_list,
    help="Add these quantiles, such as 0.05,0.5,0.95. For a model of --forest quantile.",
)
@model_options
def predict(
    model: Path,
    data: str,
    out: Path,
    proba: bool,
    quantiles: Sequence[float],
    verbatim: bool,
    **rest: Any,
) -> None:
    """Write a prediction for each row of DATA, in order."""
    options.check_outputs([out], [model], data)
    forest, notes = open_model(model, rest)
    if proba and not is_classifier(forest):
        raise click.UsageError(f"--proba is for classifiers, and {model} holds a regressor.")
    if quantiles and not isinstance(forest, QuantileForestRegressor):
        raise click.UsageError("--quantiles needs a model that was trained with --forest quantile.")
    reader = row_reader(forest, notes, data, rest)
    outputs = notes.get("target") or range(forest.n_outputs_)
    suffixes = [f"_{name}" for name in outputs] if forest.n_outputs_ > 1 else [""]

    def chunks() -> Iterator[pa.Table]:
        with progress("rows", None) as advance:
            for rows in reader.chunks():
                kept = ((name, rows.table[name]) for name in reader.keep)
                found = _predictions(forest, reader.features(rows), suffixes, proba, quantiles)
                names, columns = zip(*kept, *found, strict=True)
                yield pa.table(list(columns), names=names)
                advance(len(rows))

    log(f"Wrote {write_table(out, chunks(), verbatim):,} rows to {out}")


def _predictions(
    forest: Any, X: Any, suffixes: Sequence[str], proba: bool, quantiles: Sequence[float]
) -> Columns:
    if not proba:
        predicted = forest.predict(X).reshape(len(X), -1)
        yield from zip((f"prediction{suffix}" for suffix in suffixes), predicted.T, strict=True)
        if quantiles:
            names = (f"quantile{suffix}_{q}" for suffix in suffixes for q in quantiles)
            yield from zip(names, forest.predict(X, quantiles).reshape(len(X), -1).T, strict=True)
        return
    for suffix, labels, shares in zip(suffixes, *_shares(forest, X), strict=True):
        yield f"prediction{suffix}", labels[shares.argmax(axis=1)]
        yield from zip((f"proba{suffix}_{label}" for label in labels), shares.T, strict=True)


def _shares(forest: Any, X: Any) -> tuple[list[NDArray[Any]], list[NDArray[np.float64]]]:
    """By output: the labels, and their probabilities."""
    shares = forest.predict_proba(X)
    return output_classes(forest), shares if forest.n_outputs_ > 1 else [shares]


@click.command()
@click.argument("model", type=options.EXISTING_FILE)
@click.argument("data")
@target_options
@click.option("--weight", metavar="COLUMN", help="Weigh each row by this column.")
@options.json_option
@model_options
def evaluate(model: Path, data: str, in_json: bool, **rest: Any) -> None:
    """Score a model on the rows of DATA that have a target."""
    forest, notes = open_model(model, rest)
    reader = labelled_reader(forest, notes, data, rest)
    truths, means, weights = [], [], []
    guesses = [ClassGuesses(labels) for labels in output_classes(forest)]
    for part in reader.examples():
        y = part.y.reshape(len(part.y), -1)
        if is_classifier(forest):
            for own, true, shares in zip(guesses, y.T, _shares(forest, part.X)[1], strict=True):
                own.add(true, shares)
        else:
            truths.append(y)
            means.append(forest.predict(part.X).reshape(y.shape))
        weights.append(np.ones(len(y)) if part.weights is None else part.weights)
    weight = np.concatenate(weights)
    if not weight.any():
        raise ValueError("Every row has the weight 0.")

    result: dict[str, Any] = {"rows": len(weight), "rows_without_target": reader.n_without_target}
    reports = []
    for output, name in enumerate(part.roles.target):
        suffix = f"_{name}" if forest.n_outputs_ > 1 else ""
        if is_classifier(forest):
            reports.append((suffix, report := guesses[output].report(name, weight)))
            scores = report.scores
        else:
            y, mean = (np.concatenate([a[:, output] for a in parts]) for parts in (truths, means))
            scores = _regression_scores(y, mean, weight)
        result |= {metric + suffix: float(score) for metric, score in scores.items()}
    if in_json:
        for suffix, report in reports:
            result |= {f"classes{suffix}": report.classes, f"confusion{suffix}": report.cells()}
        click.echo(as_json(result))
        return
    show_rows(result.items())
    for _, report in reports:
        report.show()


def _regression_scores(y: NDArray[Any], mean: NDArray[Any], weight: NDArray[Any]) -> dict[str, Any]:
    return {
        "r2": metrics.r2_score(y, mean, sample_weight=weight),
        "rmse": metrics.root_mean_squared_error(y, mean, sample_weight=weight),
        "mae": metrics.mean_absolute_error(y, mean, sample_weight=weight),
    }
