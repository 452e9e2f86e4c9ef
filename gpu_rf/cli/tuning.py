"""`train --tune`."""

from collections.abc import Mapping
from typing import Any

import click
from sklearn.model_selection import ParameterGrid

from gpu_rf.analysis.search import READING, OOBSearch
from gpu_rf.cli import options
from gpu_rf.cli.console import log
from gpu_rf.cli.jobs import Job, fresh_seed, keyed_by_label
from gpu_rf.cli.tables.examples import Examples

tuning_options = options.together(
    click.option("--tune", is_flag=True, help="Choose the parameters by their out-of-bag score."),
    click.option(
        "--param-grid",
        type=options.Value(),
        metavar="JSON",
        help='What --tune tries, such as {"max_depth": [8, null]}. By default, a general grid.',
    ),
)


def check_tuning(tune: bool, param_grid: options.Given | None, others: Mapping[str, Any]) -> None:
    """`others` are the options, by flag, that a search can't honour."""
    if param_grid and not tune:
        raise click.UsageError("--param-grid needs --tune.")
    if param_grid:
        _settings(param_grid.value)
    for flag in filter(others.get, others) if tune else ():
        raise click.UsageError(
            f"--tune can't be combined with {flag}. Tune first, and then pass the chosen values."
        )


def tune(job: Job, param_grid: options.Given | None) -> dict[str, Any]:
    """Make the job's estimator the best forest. Returns the search's results, for its notes."""
    forest, examples = job.estimator, job.examples
    if job.given.get("oob_score"):
        log("A tuned forest has no out-of-bag score, which would be optimistic. See --scoring.")
    forest.set_params(random_state=fresh_seed(forest), verbose=job.verbose)
    search = OOBSearch(forest, param_grid and _grid(param_grid.value, examples))
    search.fit(examples.X, examples.y, examples.weights, sample_group=examples.groups)
    forest.__dict__ = vars(search.best_estimator_.set_params(verbose=0))
    results = search.results_
    # As given, since the keys of JSON are text.
    settings = _settings(param_grid.value) if param_grid else results["params"]
    return {
        "params": settings[search.best_index_],
        "scoring": search.score_name_,
        "optimistic_score": float(results["score"][search.best_index_]),
        "settings": [
            {"params": params, "score": score}
            for params, score in zip(settings, results["score"].tolist(), strict=True)
        ],
    }


def _settings(grid: Any) -> list[dict[str, Any]]:
    try:
        settings = list(ParameterGrid(grid))
    except TypeError:
        raise click.UsageError(
            "--param-grid must be JSON: a list of values for each parameter."
        ) from None
    for name in READING:
        if any(name in setting for setting in settings):
            raise click.UsageError(f"--param-grid can't vary {name}: DATA is read only once.")
    return settings


def _grid(grid: Any, examples: Examples) -> list[dict[str, list[Any]]]:
    keyed = (setting | keyed_by_label(setting, examples) for setting in _settings(grid))
    return [{name: [value] for name, value in setting.items()} for setting in keyed]
