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
    truths, guesses, weights = [], [], []
    for part in reader.examples():
        y = part.y.reshape(len(part.y), -1)
        truths.append(_class_numbers(forest, y) if is_classifier(forest) else y)
        guesses.append(_guesses(forest, part.X))
        weights.append(np.ones(len(y)) if part.weights is None else part.weights)
    y, guessed, weight = np.concatenate(truths), np.concatenate(guesses), np.concatenate(weights)
    if not weight.any():
        raise ValueError("Every row has the weight 0.")

    result: dict[str, Any] = {"rows": len(y), "rows_without_target": reader.n_without_target}
    for output, name in enumerate(part.roles.target):
        truth, guess = y[:, output], guessed[:, output]
        if is_classifier(forest):
            labels = output_classes(forest)[output]
            if (truth < 0).all():
                raise ValueError(
                    f"No label in {name!r} is one of the model's, such as {labels[0]}."
                )
            scores = _classification_scores(truth, guess, weight, len(labels))
        else:
            scores = _regression_scores(truth, guess, weight)
        suffix = f"_{name}" if forest.n_outputs_ > 1 else ""
        result |= {metric + suffix: float(score) for metric, score in scores.items()}
    if in_json:
        click.echo(as_json(result))
    else:
        show_rows(result.items())


def _class_numbers(forest: Any, y: NDArray[Any]) -> NDArray[np.int64]:
    """Each label's place among the model's classes, or -1 if the model lacks it."""
    numbers = np.empty(y.shape, np.int64)
    for output, labels in enumerate(output_classes(forest)):
        number_of = {label: number for number, label in enumerate(labels.tolist())}
        numbers[:, output] = [number_of.get(label, -1) for label in y[:, output].tolist()]
    return numbers


def _guesses(forest: Any, X: Any) -> NDArray[np.float64]:
    """(rows, outputs) means, or (rows, outputs, 2): the likeliest class, and the last's share."""
    if not is_classifier(forest):
        return forest.predict(X).reshape(len(X), -1)
    pairs = [np.stack([p.argmax(axis=1), p[:, -1]], axis=1) for p in _shares(forest, X)[1]]
    return np.stack(pairs, axis=1)


def _classification_scores(
    y: NDArray[Any], guess: NDArray[Any], weight: NDArray[Any], n_classes: int
) -> dict[str, Any]:
    is_right = y == guess[:, 0]
    totals, right = np.bincount(y + 1, weight), np.bincount(y + 1, weight * is_right)
    present = np.flatnonzero(totals)
    scores = {
        "accuracy": right.sum() / totals.sum(),
        "balanced_accuracy": np.mean(right[present] / totals[present]),
    }
    if n_classes == 2 and present.tolist() == [1, 2]:
        scores["roc_auc"] = metrics.roc_auc_score(y == 1, guess[:, 1], sample_weight=weight)
    return scores


def _regression_scores(y: NDArray[Any], mean: NDArray[Any], weight: NDArray[Any]) -> dict[str, Any]:
    return {
        "r2": metrics.r2_score(y, mean, sample_weight=weight),
        "rmse": metrics.root_mean_squared_error(y, mean, sample_weight=weight),
        "mae": metrics.mean_absolute_error(y, mean, sample_weight=weight),
    }
