"""Settle which features each open node tries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gpu_rf.backends.numpy.growing import criteria
from gpu_rf.backends.numpy.growing.frontier import Frontier, weights_of
from gpu_rf.backends.numpy.growing.groups import groups_of, node_chunks
from gpu_rf.backends.numpy.growing.inputs import Features, GrowthInputs
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, Mask
from gpu_rf.core.criteria import Criterion

# A look at fewer elements than this costs about as much. It changes no result.
LEAST_ELEMENTS = 2**15


@dataclass(frozen=True)
class Trials:
    """Nodes, largest first, and the (nodes, slots) features that they try."""

    nodes: Ints
    slots: Ints
    features: Features
    may_vary: Mask


@dataclass(frozen=True)
class Choice:
    """The open nodes, largest first, by what they try."""

    usual: Ints  # the slots below `max_features`; the search shows where none of them varies
    pairs: Ints  # the first slot that varies: every way to part their two rows scores the same


def choose_features(inputs: GrowthInputs, frontier: Frontier, nodes: Ints) -> Choice:
    rules = inputs.rules
    is_pair = (frontier.size[nodes] == 2) & (not rules.monotonic)
    if rules.criterion == Criterion.VARIANCE:
        is_pair[is_pair] = _scores_alike_both_ways(inputs, frontier, nodes[is_pair])
    return Choice(nodes[~is_pair], nodes[is_pair])


def usual_trials(inputs: GrowthInputs, frontier: Frontier, nodes: Ints) -> Iterator[Trials]:
    slots = np.arange(inputs.rules.max_features)
    for chunk in node_chunks(len(nodes), len(slots)):
        features, may_vary = features_at(inputs, frontier, nodes[chunk], slots[:, None])
        yield Trials(nodes[chunk], np.broadcast_to(slots, features.shape), features, may_vary)


def lone_trials(
    inputs: GrowthInputs, frontier: Frontier, stuck: Ints, pairs: Ints
) -> Iterator[Trials]:
    """Try only each node's first slot that varies. In `stuck` nodes, no usual slot does."""
    nodes = np.append(stuck, pairs)
    start = np.repeat([inputs.rules.max_features, 0], [len(stuck), len(pairs)])
    slot, feature = _first_varying(inputs, frontier, nodes, start)
    found = np.flatnonzero(slot >= 0)
    for chunk in node_chunks(len(found), 1):
        part = found[chunk]
        yield Trials(nodes[part], slot[part, None], feature[part, None], slot[part, None] >= 0)


def features_at(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, slots: Ints
) -> tuple[Features, Mask]:
    """(nodes, slots): each slot's feature, and whether it may vary. `slots` is slot-major."""
    features = streams.permute(frontier.key[nodes], slots, inputs.codes.n_features).T
    if inputs.bit_columns is None or frontier.varying_bits is None:
        return features, np.ones(features.shape, np.bool_)
    return features, inputs.bit_columns.may_vary(frontier.varying_bits[nodes], features)


def _scores_alike_both_ways(inputs: GrowthInputs, frontier: Frontier, pairs: Ints) -> Mask:
    """Whether a two-row node scores the same either way round. A rounded mean may prevent it."""
    y_min, y_max = frontier.target_range(inputs, pairs)
    step = criteria.split_step(Criterion.VARIANCE, y_min, y_max)
    first, last = (
        ((inputs.targets.take(row, axis=1) - y_min) / step).astype(np.int64)
        for row in frontier.end_rows(pairs)
    )
    weight = frontier.weight[pairs]
    first_weight = weights_of(frontier.entries[frontier.start[pairs]])
    last_weight = weight - first_weight
    first *= first_weight
    last *= last_weight
    mean = criteria.mean_of(first + last, weight)
    first_left = criteria.variance_scores(first_weight, last_weight, first, *mean)
    last_left = criteria.variance_scores(last_weight, first_weight, last, *mean)
    ranks = [criteria.score_ranks(reduce(np.add, scores)) for scores in (first_left, last_left)]
    return np.equal(*ranks)


def _first_varying(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, start: Ints
) -> tuple[Ints, Features]:
    """Find each node's first slot from `start` whose codes vary, or -1, and its feature."""
    slot, feature = np.full(len(nodes), -1), np.zeros(len(nodes), np.uint32)
    n_features, pending, n_seen, n_slots = inputs.codes.n_features, np.arange(len(nodes)), 0, 1
    while len(pending := pending[(slot[pending] < 0) & (start[pending] + n_seen < n_features)]):
        n_slots = max(n_slots, LEAST_ELEMENTS // int(frontier.size[nodes[pending]].sum()))
        n_slots = min(n_slots, n_features - n_seen)
        for chunk in node_chunks(len(pending), n_slots):
            part = pending[chunk]
            slots = np.minimum(start[part] + n_seen + np.arange(n_slots)[:, None], n_features - 1)
            features, may_vary = features_at(inputs, frontier, nodes[part], slots)
            # Two rows are enough to show that most features vary.
            first, last = (inputs.gather(features.T, row) for row in frontier.end_rows(nodes[part]))
            varies = (first != last).T
            doubtful = may_vary & ~np.logical_or.accumulate(varies, axis=1)
            _scan(inputs, frontier, nodes[part], features, doubtful, varies)
            settled = np.flatnonzero(varies.any(axis=1))
            place = varies.argmax(axis=1)[settled]
            slot[part[settled]] = slots[place, settled]
            feature[part[settled]] = features[settled, place]
        n_seen, n_slots = n_seen + n_slots, 4 * n_slots
    return slot, feature


def _scan(
    inputs: GrowthInputs,
    frontier: Frontier,
    nodes: Ints,
    features: Features,
    doubtful: Mask,
    varies: Mask,
) -> None:
    """Settle `varies` for the doubtful (nodes, slots) features, from all of their rows."""
    lines = np.flatnonzero(doubtful.any(axis=1) & (frontier.size[nodes] > 2))
    for members, group in groups_of(frontier, nodes[lines], doubtful[lines]):
        for member, slot in group.tiles(doubtful[lines[members]]):
            line = lines[members][member]
            codes = group.gather(inputs, member, features[line, slot])
            varies[line, slot] = codes.min(axis=1) != codes.max(axis=1)
