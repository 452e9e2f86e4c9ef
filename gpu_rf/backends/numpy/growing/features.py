"""Settle which features each open node tries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gpu_rf.backends.numpy.growing import criteria
from gpu_rf.backends.numpy.growing.groups import groups_of, node_chunks
from gpu_rf.backends.numpy.growing.level import Features, Ints, Level, Mask, Problem, weights_of
from gpu_rf.core import streams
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


def choose_features(problem: Problem, level: Level, nodes: Ints) -> Choice:
    rules = problem.rules
    is_pair = (level.size[nodes] == 2) & (not rules.monotonic)
    if rules.criterion == Criterion.VARIANCE:
        is_pair[is_pair] = _scores_alike_both_ways(problem, level, nodes[is_pair])
    return Choice(nodes[~is_pair], nodes[is_pair])


def usual_trials(problem: Problem, level: Level, nodes: Ints) -> Iterator[Trials]:
    slots = np.arange(problem.rules.max_features)
    for chunk in node_chunks(len(nodes), len(slots)):
        features, may_vary = features_at(problem, level, nodes[chunk], slots[:, None])
        yield Trials(nodes[chunk], np.broadcast_to(slots, features.shape), features, may_vary)


def lone_trials(problem: Problem, level: Level, stuck: Ints, pairs: Ints) -> Iterator[Trials]:
    """Each node's first slot that varies, if any. In the `stuck`, none of the usual ones does."""
    nodes = np.append(stuck, pairs)
    start = np.repeat([problem.rules.max_features, 0], [len(stuck), len(pairs)])
    slot, feature = _first_varying(problem, level, nodes, start)
    found = np.flatnonzero(slot >= 0)
    for chunk in node_chunks(len(found), 1):
        part = found[chunk]
        yield Trials(nodes[part], slot[part, None], feature[part, None], slot[part, None] >= 0)


def features_at(problem: Problem, level: Level, nodes: Ints, slots: Ints) -> tuple[Features, Mask]:
    """(nodes, slots): each slot's feature, and whether it may vary. `slots` is slot-major."""
    features = streams.permute(level.key[nodes], slots, problem.codes.n_features).T
    if problem.flags is None or level.varying_flags is None:
        return features, np.ones(features.shape, np.bool_)
    return features, problem.flags.may_vary(level.varying_flags[nodes], features)


def _scores_alike_both_ways(problem: Problem, level: Level, pairs: Ints) -> Mask:
    """The variance's mean is rounded down, so now and then it matters which row goes left."""
    y_min, y_max = level.target_range(problem, pairs)
    step = criteria.split_step(Criterion.VARIANCE, y_min, y_max)
    first, last = (
        ((problem.targets.take(row, axis=1) - y_min) / step).astype(np.int64)
        for row in level.end_rows(pairs)
    )
    weight, first_weight = level.weight[pairs], weights_of(level.entries[level.start[pairs]])
    last_weight = weight - first_weight
    first *= first_weight
    last *= last_weight
    mean = criteria.mean_of(first + last, weight)
    first_left = criteria.variance_scores(first_weight, last_weight, first, *mean)
    last_left = criteria.variance_scores(last_weight, first_weight, last, *mean)
    ranks = [criteria.score_ranks(reduce(np.add, scores)) for scores in (first_left, last_left)]
    return np.equal(*ranks)


def _first_varying(
    problem: Problem, level: Level, nodes: Ints, start: Ints
) -> tuple[Ints, Features]:
    """Each node's first slot from its `start` on whose codes vary, or -1, and its feature."""
    slot, feature = np.full(len(nodes), -1), np.zeros(len(nodes), np.uint32)
    n_features, pending, n_seen, n_slots = problem.codes.n_features, np.arange(len(nodes)), 0, 1
    while len(pending := pending[(slot[pending] < 0) & (start[pending] + n_seen < n_features)]):
        n_slots = max(n_slots, LEAST_ELEMENTS // int(level.size[nodes[pending]].sum()))
        n_slots = min(n_slots, n_features - n_seen)
        for chunk in node_chunks(len(pending), n_slots):
            part = pending[chunk]
            slots = np.minimum(start[part] + n_seen + np.arange(n_slots)[:, None], n_features - 1)
            features, may_vary = features_at(problem, level, nodes[part], slots)
            # Two rows are enough to show that most features vary.
            first, last = (problem.gather(features.T, row) for row in level.end_rows(nodes[part]))
            varies = (first != last).T
            doubtful = may_vary & ~np.logical_or.accumulate(varies, axis=1)
            _scan(problem, level, nodes[part], features, doubtful, varies)
            settled = np.flatnonzero(varies.any(axis=1))
            place = varies.argmax(axis=1)[settled]
            slot[part[settled]] = slots[place, settled]
            feature[part[settled]] = features[settled, place]
        n_seen, n_slots = n_seen + n_slots, 4 * n_slots
    return slot, feature


def _scan(
    problem: Problem, level: Level, nodes: Ints, features: Features, doubtful: Mask, varies: Mask
) -> None:
    """Settle `varies` for the doubtful (nodes, slots) features, from all of their rows."""
    lines = np.flatnonzero(doubtful.any(axis=1) & (level.size[nodes] > 2))
    for members, group in groups_of(level, nodes[lines], doubtful[lines]):
        for member, slot in group.tiles(doubtful[lines[members]]):
            line = lines[members][member]
            codes = group.gather(problem, member, features[line, slot])
            varies[line, slot] = codes.min(axis=1) != codes.max(axis=1)
