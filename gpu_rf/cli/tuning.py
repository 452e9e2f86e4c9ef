"""`train --tune`."""

from collections.abc import Mapping
from typing import Any

import click

from gpu_rf.analysis.search import OOBSearch
from gpu_rf.cli import options
from gpu_rf.cli.console import log
from gpu_rf.cli.jobs import Job, fresh_seed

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
    if param_grid and not isinstance(param_grid.value, dict | list):
        raise click.UsageError("--param-grid must be JSON: a list of values for each parameter.")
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
    search = OOBSearch(forest, param_grid and param_grid.value)
    try:
        search.fit(examples.X, examples.y, examples.weights, sample_group=examples.groups)
    except TypeError as error:  # scikit-learn's, for a grid whose values are not lists.
        if not str(error).startswith("Parameter grid"):
            raise
        raise click.UsageError(f"--param-grid: {error}") from None
    forest.__dict__ = vars(search.best_estimator_.set_params(verbose=0))
    results = search.results_
    return {
        "params": search.best_params_,
        "scoring": search.score_name_,
        "optimistic_score": float(results["score"][search.best_index_]),
        "settings": [
            {"params": params, "score": score}
            for params, score in zip(results["params"], results["score"].tolist(), strict=True)
        ],
    }
