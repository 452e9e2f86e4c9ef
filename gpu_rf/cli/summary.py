"""What a model holds, for `inspect` and the end of `train`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from sklearn.base import is_classifier

from gpu_rf.cli import options
from gpu_rf.cli.console import as_json, show_rows
from gpu_rf.cli.models import feature_names
from gpu_rf.cli.tables.dialect import listed
from gpu_rf.inspection.model import output_classes
from gpu_rf.io.models import load_model, parameter_defaults

MOST_COLUMNS_SHOWN = 100
MOST_LEVELS_SHOWN = 8


def describe(forest: Any, notes: Mapping[str, Any]) -> dict[str, Any]:
    schema, trees = forest.schema_, forest.forest_
    markers = schema.missing_values
    columns = [
        {"name": name, "type": schema.kind(column)}
        | ({"levels": len(schema.levels[column])} if column in schema.levels else {})
        | ({"order": list(schema.levels[column])} if column in schema.ordered else {})
        | ({"date_format": schema.date_formats[column]} if column in schema.date_formats else {})
        | ({"missing": list(markers[column])} if column in markers else {})
        for column, name in enumerate(feature_names(forest))
    ]
    return {
        "estimator": type(forest).__name__,
        "task": "classification" if is_classifier(forest) else "regression",
        "target": notes.get("target"),
        "classes": getattr(forest, "classes_", None),
        "columns": columns,
        "decimal": schema.spelling.decimal,
        "thousands": schema.spelling.thousands,
        "missing_target": list(notes.get("missing_target", ())),
        "rows": forest.n_rows_,
        "trees": trees.n_trees,
        "nodes": trees.n_nodes,
        "depth": int(trees.depths().max()),
        "seed": forest.seed_,
        "device": forest.device_,
        "oob_score": getattr(forest, "oob_score_", None),
        "parameters": forest.get_params(),
    } | ({"tuning": notes["tuning"]} if "tuning" in notes else {})


def show(forest: Any, facts: Mapping[str, Any], more: Mapping[str, Any]) -> None:
    """Print `describe`'s facts for a person, the columns first."""
    columns = facts["columns"]
    show_rows(
        [c["name"], c["type"] + _details(c)]
        for c in [{"name": "column", "type": "type"}, *columns[:MOST_COLUMNS_SHOWN]]
    )
    n_more = len(columns) - MOST_COLUMNS_SHOWN
    click.echo(f"and {n_more:,} more\n" if n_more > 0 else "")
    lines = {"task": facts["task"], "estimator": facts["estimator"]}
    if facts["target"]:
        lines["target"] = ", ".join(facts["target"])
    if markers := [marker for marker in facts["missing_target"] if marker != ""]:
        lines["no target"] = listed(markers)
    if (facts["decimal"], facts["thousands"]) != (".", None):
        lines["numbers"] = f"as in 1{facts['thousands'] or ''}234{facts['decimal']}5"
    if is_classifier(forest):
        lines["classes"] = "; ".join(listed(c.tolist()) for c in output_classes(forest))
    lines |= {name: facts[name] for name in ("rows", "trees", "nodes", "depth", "device")}
    lines |= {"seed": str(facts["seed"]), **more}
    if tuning := facts.get("tuning"):
        chosen = ", ".join(f"{name}={value!r}" for name, value in tuning["params"].items())
        lines[f"best of {len(tuning['settings']):,} settings"] = chosen
        lines[f"its {tuning['scoring']} (optimistic)"] = tuning["optimistic_score"]
    if facts["oob_score"] is not None:
        scorer = forest.oob_score if isinstance(forest.oob_score, str) else "score"
        lines[f"out-of-bag {scorer}"] = facts["oob_score"]
    show_rows(lines.items())


def _details(column: Mapping[str, Any]) -> str:
    n_levels = column.get("levels")
    text = "" if n_levels is None else f", {n_levels:,} level{'s' * (n_levels != 1)}"
    text += f", {_chain(column['order'])}" if "order" in column else ""
    text += f", as {column['date_format']}" if "date_format" in column else ""
    return text + (f", missing at {listed(column['missing'])}" if "missing" in column else "")


def _chain(levels: Sequence[Any]) -> str:
    """An order, with both of its ends."""
    shown = list(map(repr, levels))
    if len(shown) > MOST_LEVELS_SHOWN:
        shown[MOST_LEVELS_SHOWN - 2 : -1] = ["..."]
    return " < ".join(shown)


@click.command()
@click.argument("model", type=options.EXISTING_FILE)
@options.json_option
def inspect(model: Path, in_json: bool) -> None:
    """Show what a model file holds."""
    forest, notes = load_model(model)
    facts, defaults = describe(forest, notes), parameter_defaults(type(forest))
    if in_json:
        click.echo(as_json(facts))
        return
    parameters = facts["parameters"].items()
    changed = [f"{k}={v!r}" for k, v in parameters if repr(v) != repr(defaults[k])]
    show(forest, facts, {"parameters": ", ".join(changed) or "the defaults"})
