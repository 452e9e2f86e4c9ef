"""The `export` command."""

import pickle
from pathlib import Path

import click

from gpu_rf.cli import options
from gpu_rf.cli.console import log
from gpu_rf.io.atomic import atomic_write
from gpu_rf.io.models import load_model


@click.command()
@click.argument("model", type=options.EXISTING_FILE)
@click.option("--format", "kind", type=click.Choice(["onnx", "treelite", "sklearn"]), required=True)
@click.option("--out", type=options.NEW_FILE, required=True)
@click.option("--float32", is_flag=True, help="For onnx and sklearn: the rows will be float32.")
@click.option(
    "--markers-as-nan",
    is_flag=True,
    help="For treelite and sklearn: the rows will have NaN in place of the numbers in --missing.",
)
def export(model: Path, kind: str, out: Path, float32: bool, markers_as_nan: bool) -> None:
    """Write a model as ONNX, as a Treelite checkpoint, or as a pickle of scikit-learn's forest."""
    options.check_outputs([out], [model])
    if float32 and kind == "treelite":
        raise click.UsageError("--float32 is for onnx and sklearn. Treelite takes either width.")
    if markers_as_nan and kind == "onnx":
        raise click.UsageError("--markers-as-nan is for treelite and sklearn. ONNX reads markers.")
    forest, _ = load_model(model)
    if kind == "onnx":
        content = forest.to_onnx(dtype="float32" if float32 else "float64").SerializeToString()
    elif kind == "treelite":
        content = forest.to_treelite(markers_as_nan=markers_as_nan).serialize_bytes()
    else:
        content = pickle.dumps(
            forest.to_sklearn(float32_rows=float32, markers_as_nan=markers_as_nan)
        )
    with atomic_write(out) as file:
        file.write(content)
    log(f"Wrote {out}")
