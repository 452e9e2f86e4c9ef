"""Check and bin a fit's data where it lies, and join the codes on one worker.

    partitions -> table summaries -> schema        y, weights -> plan
    partitions -> summaries -> agreed summary -> each partition's codes -> `Training`

Every step is a task with no side effect, so Dask repeats those that a lost worker had done.
"""

from dataclasses import replace
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.common.values import value_dtype
from gpu_rf.backends.host_codes import HostCodes, merge_summaries
from gpu_rf.backends.host_memory import require_host_memory
from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.numpy.encoding.summary import Summary
from gpu_rf.backends.selection import giving_back_memory, to_host
from gpu_rf.dask.allocator import reusing_memory
from gpu_rf.dask.partitions import Partitions, checked_features, compute_together, whole
from gpu_rf.dask.tasks import Future, merge_all, place, submit, worker_backend
from gpu_rf.dask.training import Training
from gpu_rf.estimators.base import BaseForest, Weights
from gpu_rf.estimators.data.inputs import (
    as_weights,
    matching_table,
    summarise_table,
    training_matrix,
    training_table,
)
from gpu_rf.estimators.data.schema import Schema
from gpu_rf.estimators.data.summary import TableSummary, merge
from gpu_rf.estimators.placement import Placement
from gpu_rf.estimators.plan import FitPlan, hide_weightless
from gpu_rf.forest import Forest

Planned = tuple[BaseForest, FitPlan]


def bin_partitions(
    client: Any, placement: Placement, draft: BaseForest, X: Any, y: Any, sample_weight: Any
) -> Future:
    """A `Training`. `draft` is an ordinary estimator, and its `random_state` is an integer."""
    in_hand = draft._trees_in_hand()
    X_parts, y_parts, weight_parts = compute_together(client, checked_features(X), y, sample_weight)
    parts = Partitions(client, X_parts)
    training_table(_outline(parts.shape), "cpu")
    device, name = placement.device, type(draft).__name__

    weights = submit(client, as_weights, whole(client, sample_weight, weight_parts), parts.shape[0])
    if in_hand:
        schema = place(client, draft.schema_)
        dtype = submit(client, max, parts.map(_value_dtype, schema, device, name))
    else:
        own = _own_weights(client, weights, parts.rows)
        found = parts.map(_summarise_table, draft.categorical_features, device, own=own)
        schema = submit(client, TableSummary.finish, merge_all(client, merge, found))
        dtype = submit(client, getattr, schema, "dtype")
    planned = submit(
        client, _plan, place(client, draft), schema, parts.shape, whole(client, y, y_parts), weights
    )
    # Bad targets and parameters show before anything is binned.
    own = _own_weights(client, submit(client, _final_weights, planned), parts.rows)

    reading = (schema, dtype, placement)
    summary = merge_all(client, _merge, parts.map(_summarise, *reading, own=own))
    codes = parts.map(_encode, summary, *reading, own=own)
    return submit(client, _join, planned, summary, codes, placement)


def bin_here(
    client: Any, placement: Placement, draft: BaseForest, X: Any, y: Any, sample_weight: Any
) -> tuple[Future, Matrix]:
    """The same for an X that is not Dask's, and its matrix. Only the codes leave this process."""
    y, sample_weight = (
        whole(client, values, parts).result() if parts else values
        for values, parts in zip(
            (y, sample_weight), compute_together(client, y, sample_weight), strict=True
        )
    )
    plan = draft._prepare(X, y, sample_weight)
    matrix = hide_weightless(plan.matrix, plan.weights)
    # The workers may have GPUs where this process has none.
    here = placement._replace(device="cpu" if placement.device == "cpu" else "auto")
    backend = here.backend(matrix)
    with backend.activate():
        summary = backend.summarise(matrix)
        codes = HostCodes(backend.encode_against(summary, matrix), summary)
    training = Training(draft, replace(plan, matrix=None), codes, placement)
    return place(client, training), plan.matrix


def _outline(shape: tuple[int, int]) -> NDArray[Any]:
    """Stands for X where only its shape matters."""
    return np.broadcast_to(np.float32(0), shape)


def _own_weights(client: Any, weights: Future, shares: list[slice]) -> list[Future | None]:
    """Each partition's weights, once they are known. Binning needs them only if some are 0."""
    if not submit(client, _has_zero, weights).result():
        return [None] * len(shares)
    return [submit(client, getitem, weights, rows) for rows in shares]


def _has_zero(weights: Weights) -> bool:
    return weights is not None and not weights.all()


def _summarise_table(part: Any, categorical: Any, device: str, weights: Weights) -> TableSummary:
    return summarise_table(training_table(part, device, categorical), categorical, weights)


def _value_dtype(part: Any, schema: Schema, device: str, owner: str) -> str:
    """A warm start may bring values of another precision than the schema's."""
    matrix = training_matrix(schema, matching_table(schema, part, device, owner))
    return value_dtype(matrix.dtype).name


def _plan(
    given: BaseForest, schema: Schema, shape: tuple[int, int], y: Any, weights: Weights
) -> Planned:
    require_host_memory(shape)
    draft = given._draft()
    draft._adopt_schema(schema)
    in_hand: Forest | None = vars(draft).get("forest_")
    return draft, replace(draft._plan(_outline(shape), y, weights), matrix=None, in_hand=in_hand)


def _final_weights(planned: Planned) -> Weights:
    """With `class_weight`, which may be 0 too."""
    return planned[1].weights


def _matrix(part: Any, schema: Schema, dtype: str, device: str, weights: Weights) -> Matrix:
    table = training_table(part, device, list(schema.kinds) or None)
    matrix = training_matrix(schema, table)
    if value_dtype(matrix.dtype) != dtype:
        matrix = to_host(matrix).astype(dtype)
    return hide_weightless(matrix, weights)


@giving_back_memory()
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


@giving_back_memory()
def _encode(
    part: Any, summary: Summary, schema: Schema, dtype: str, placement: Placement, weights: Weights
) -> NDArray[Any]:
    matrix = _matrix(part, schema, dtype, placement.device, weights)
    backend = worker_backend(placement, matrix)
    with reusing_memory(), backend.activate():
        return backend.encode_against(summary, matrix)


def _join(
    planned: Planned, summary: Summary, codes: list[NDArray[Any]], placement: Placement
) -> Training:
    return Training(*planned, HostCodes.join(summary, codes), placement)
