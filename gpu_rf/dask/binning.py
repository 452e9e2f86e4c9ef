"""Check and bin a fit's data where it lies, and join the codes on one worker.

    partitions -> table summaries -> schema        y, weights, groups -> plan
    partitions -> summaries -> agreed summary -> each partition's codes -> `WorkerFit`

Every step is a task with no side effect, so Dask repeats those that a lost worker had done.
"""

from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import gives_back_memory, to_host
from gpu_rf.core.host_codes import HostCodes, merge_summaries
from gpu_rf.core.host_memory import require_host_memory
from gpu_rf.core.sampler import Weights
from gpu_rf.core.summary import Summary
from gpu_rf.core.values import value_dtype
from gpu_rf.dask.allocator import reusing_memory
from gpu_rf.dask.partitions import Partitions, checked_features, compute_together, joined
from gpu_rf.dask.tasks import Future, merge_all, place, submit, worker_backend
from gpu_rf.dask.worker_fit import WorkerFit
from gpu_rf.data.inputs import (
    as_weights,
    matching_table,
    summarise_table,
    training_matrix,
    training_table,
)
from gpu_rf.data.schema import Schema
from gpu_rf.data.summary import TableSummary, merge
from gpu_rf.training.placement import Placement
from gpu_rf.training.plan import Plan, Recipe, hide_weightless


def bin_partitions(
    client: Any, recipe: Recipe, X: Any, y: Any, sample_weight: Any, sample_group: Any
) -> Future:
    """Bin a Dask X on the workers. Returns the future of a `WorkerFit`."""
    X_parts, y_parts, weight_parts, group_parts = compute_together(
        client, checked_features(X), y, sample_weight, sample_group
    )
    parts = Partitions(client, X_parts)
    training_table(np.broadcast_to(np.float32(0), parts.shape), "cpu")  # Checks the shape.
    device, kept, sent = recipe.placement.device, recipe.kept_schema(), place(client, recipe)

    given_weights = joined(client, sample_weight, weight_parts)
    weights = submit(client, as_weights, given_weights, parts.shape[0])
    if recipe.knows_schema():
        schema = place(client, kept)
    else:
        own = _own_weights(client, weights, parts.rows)
        found = parts.map(_summarise_table, sent, own=own)
        schema = submit(client, Recipe.schema_of, sent, merge_all(client, merge, found))
    if kept:
        dtype = submit(client, max, parts.map(_value_dtype, schema, device, recipe.owner))
    else:
        dtype = submit(client, getattr, schema, "dtype")
    by_row = joined(client, y, y_parts), weights, joined(client, sample_group, group_parts)
    plan = submit(client, _plan, sent, schema, parts.shape, *by_row)
    # Bad targets and parameters show before anything is binned. `class_weight` may be 0 too.
    own = _own_weights(client, submit(client, getattr, plan, "weights"), parts.rows)

    reading = (schema, dtype, recipe.placement)
    summary = merge_all(client, _merge, parts.map(_summarise, *reading, own=own))
    codes = parts.map(_encode, summary, *reading, own=own)
    return submit(client, _join, sent, plan, summary, codes)


def bin_here(
    client: Any, recipe: Recipe, X: Any, y: Any, sample_weight: Any, sample_group: Any
) -> tuple[Future, Matrix]:
    """Bin any other X here, and send only its codes. Returns that future, and X's matrix."""
    given = y, sample_weight, sample_group
    by_row = (
        joined(client, values, parts).result() if parts else values
        for values, parts in zip(given, compute_together(client, *given), strict=True)
    )
    plan, matrix = recipe.plan_fit(X, *by_row)
    hidden, placement = hide_weightless(matrix, plan.weights), recipe.placement
    # The workers may have GPUs where this process has none.
    here = placement._replace(device="cpu" if placement.device == "cpu" else "auto")
    backend = here.backend(hidden)
    with backend.activate():
        codes = backend.encode_to_host(hidden)
    return place(client, WorkerFit(recipe, plan, codes)), matrix


def _own_weights(client: Any, weights: Future, shares: list[slice]) -> list[Future | None]:
    """Each partition's weights, once they are known. Binning needs them only if some are 0."""
    if not submit(client, _has_zero, weights).result():
        return [None] * len(shares)
    return [submit(client, getitem, weights, rows) for rows in shares]


def _has_zero(weights: Weights) -> bool:
    return weights is not None and not weights.all()


def _summarise_table(part: Any, recipe: Recipe, weights: Weights) -> TableSummary:
    device, reading = recipe.placement.device, recipe.reading
    if kept := recipe.kept_schema():
        table = matching_table(kept, part, device, recipe.owner)
    else:
        table = training_table(part, device, reading.expects_text)
    return summarise_table(table, reading, weights)


def _value_dtype(part: Any, schema: Schema, device: str, owner: str) -> str:
    """The dtype that a partition needs. In a warm start it may differ from the schema's."""
    matrix = training_matrix(schema, matching_table(schema, part, device, owner))
    return value_dtype(matrix.dtype).name


def _plan(
    recipe: Recipe,
    schema: Schema,
    shape: tuple[int, int],
    y: Any,
    weights: Weights,
    sample_group: Any,
) -> Plan:
    require_host_memory(shape)
    return recipe.plan_with(schema, shape[0], y, weights, sample_group)


def _matrix(part: Any, schema: Schema, dtype: str, device: str, weights: Weights) -> Matrix:
    table = training_table(part, device, schema.expects_text)
    matrix = training_matrix(schema, table)
    if value_dtype(matrix.dtype) != dtype:
        matrix = to_host(matrix).astype(dtype)
    return hide_weightless(matrix, weights)


@gives_back_memory
def _summarise(
    part: Any, schema: Schema, dtype: str, placement: Placement, weights: Weights
) -> Summary:
    matrix = _matrix(part, schema, dtype, placement.device, weights)
    backend = worker_backend(placement, matrix)
    with reusing_memory(), backend.activate():
        return backend.summarise(matrix)


def _merge(summaries: list[Summary]) -> Summary:
    with reusing_memory():
        return merge_summaries(summaries)


@gives_back_memory
def _encode(
    part: Any, summary: Summary, schema: Schema, dtype: str, placement: Placement, weights: Weights
) -> NDArray[Any]:
    matrix = _matrix(part, schema, dtype, placement.device, weights)
    backend = worker_backend(placement, matrix)
    with reusing_memory(), backend.activate():
        return backend.encode_against(summary, matrix)


def _join(recipe: Recipe, plan: Plan, summary: Summary, codes: list[NDArray[Any]]) -> WorkerFit:
    return WorkerFit(recipe, plan, HostCodes.join(summary, codes))
