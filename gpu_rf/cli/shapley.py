"""`shap`, which reads its data, and writes its values, a chunk at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from gpu_rf.analysis.shapley import ShapExplainer
from gpu_rf.cli import options
from gpu_rf.cli.console import log, progress
from gpu_rf.cli.models import feature_names, model_options, open_model, row_options, row_reader
from gpu_rf.cli.tables.output import write_table
from gpu_rf.inspection.model import output_classes

# A chunk has at most this many values, and few enough rows to show progress.
CHUNK_VALUES = 2**23
CHUNK_ROWS = 2**12


@click.command()
@row_options
@model_options
def shap(model: Path, data: str, out: Path, verbatim: bool, **rest: Any) -> None:
    """Write each feature's SHAP value for each row of DATA, in order.

    A row takes a line for each class, or output. A line's base value and SHAP values add up to
    that class's probability, or to the prediction.
    """
    options.check_outputs([out], [model], data)
    forest, notes = open_model(model, rest)
    reader = row_reader(forest, notes, data, rest)
    kept, labels = reader.keep, _line_labels(forest, notes.get("target"))
    names = [*kept, "row", *labels, "base_value", *(f"shap_{n}" for n in feature_names(forest))]
    explain, n_lines = ShapExplainer(forest), forest.forest_.n_classes or forest.n_outputs_
    step = min(max(CHUNK_VALUES // (n_lines * len(names)), 1), CHUNK_ROWS)

    def chunks() -> Iterator[pa.Table]:
        n_before = 0
        with progress("rows", None) as advance:
            for rows in reader.chunks():
                X = reader.features(rows)
                for start in range(0, len(rows), step):
                    values, base_values = explain(X[start : start + step])
                    row, line = np.divmod(np.arange(base_values.size), n_lines)
                    columns = [
                        *(rows.table[name].take(start + row) for name in kept),
                        n_before + start + row,
                        *(label.take(line) for label in labels.values()),
                        base_values.ravel(),
                        *np.moveaxis(values, 1, 0).reshape(-1, len(row)),
                    ]
                    yield pa.table(columns, names=names)
                    advance(len(values))
                n_before += len(rows)

    log(f"Wrote {write_table(out, chunks(), verbatim):,} lines to {out}")


def _line_labels(forest: Any, targets: Sequence[str] | None) -> dict[str, pa.Array]:
    """The columns that tell one row's lines apart."""
    labels = {}
    if forest.n_outputs_ > 1:
        n_lines = forest.forest_.output_classes or 1
        labels["output"] = np.repeat(targets or range(forest.n_outputs_), n_lines)
    if is_classifier(forest):
        classes = np.concatenate(output_classes(forest))
        # One output's labels may be text, and another's numbers.
        labels["class"] = classes if len(set(map(type, classes))) == 1 else classes.astype(str)
    return {name: pa.array(values) for name, values in labels.items()}
