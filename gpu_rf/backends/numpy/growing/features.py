"""Settle which features each open node tries: the first `max_features` in its order that vary."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gpu_rf.backends.numpy.growing import criteria
from gpu_rf.backends.numpy.growing.bit_columns import CONSTANT, UNSETTLED, VARYING, Hints
from gpu_rf.backends.numpy.growing.frontier import Frontier, weights_of
from gpu_rf.backends.numpy.growing.groups import node_chunks
from gpu_rf.backends.numpy.growing.inputs import Features, GrowthInputs
from gpu_rf.backends.numpy.growing.variation import bit_hints, scan
from gpu_rf.core import streams
from gpu_rf.core.arrays import Ints, Mask, run_starts, spans
from gpu_rf.core.criteria import Criterion

# A look at fewer features than this, in all nodes together, costs as much. It changes no result.
LEAST_LOOKS = 2**11


@dataclass(frozen=True)
class Trials:
    """Nodes, largest first, and the (nodes, slots) features that they try."""

    nodes: Ints
    features: Features
    is_tried: Mask
    is_guess: bool = False  # that they all vary: a node where one does not must choose again


def choose_features(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, may_guess: bool = True
) -> Iterator[Trials]:
    """Yield the trials of these nodes, a chunk of them at a time. The largest node is first."""
    rules, n_features = inputs.rules, inputs.codes.n_features
    # Where every way to part two rows scores the same, the first feature that varies wins.
    is_pair = (frontier.size[nodes] == 2) & (not rules.monotonic)
    if rules.criterion == Criterion.VARIANCE:
        is_pair[is_pair] = _scores_alike_both_ways(inputs, frontier, nodes[is_pair])
    n_words = len(inputs.bit_columns.words) if inputs.bit_columns else 0
    for some, count in (nodes[~is_pair], rules.max_features), (nodes[is_pair], 1):
        for chunk in node_chunks(len(some), max(count, n_words)):
            choice = _Choice(inputs, frontier, some[chunk], count)
            if count == n_features or (may_guess and inputs.is_continuous):
                yield choice.first_features()
            else:
                yield choice.first_varying()


class _Choice:
    """Chooses `count` features for each of some nodes. `lines` are places among those nodes."""

    def __init__(self, inputs: GrowthInputs, frontier: Frontier, nodes: Ints, count: int) -> None:
        self._inputs, self._frontier, self._nodes, self._count = inputs, frontier, nodes, count
        self._keys, self._n_features = frontier.key[nodes], inputs.codes.n_features
        self._hints = bit_hints(inputs, frontier, nodes)
        self._chosen = np.zeros((len(nodes), count), np.uint32)
        self._n_chosen = np.zeros(len(nodes), np.int64)

    def first_features(self) -> Trials:
        """The head of each node's order, with no look at the codes. A search skips constants."""
        lines = np.arange(len(self._nodes))
        features, hints = self._window(lines, range(self._count))
        is_tried = np.ones(features.shape, np.bool_) if hints is None else hints != CONSTANT
        return Trials(self._nodes, features, is_tried, is_guess=self._count < self._n_features)

    def first_varying(self) -> Trials:
        """Go down each node's order of features, in ever wider windows."""
        count, n_features, lines = self._count, self._n_features, np.arange(len(self._nodes))
        if self._hints is not None:
            # Where few features can vary, it is quicker to ask for their places in the order.
            has_few = np.count_nonzero(self._hints, axis=1) ** 2 < count * n_features
            self._add(lines[has_few], *self._candidates(lines[has_few], self._hints[has_few]))
            lines = lines[~has_few]
        start, width = 0, count
        while len(lines) and start < n_features:
            places = range(start, min(start + width, n_features))
            for chunk in node_chunks(len(lines), len(places)):
                self._add(lines[chunk], *self._window(lines[chunk], places))
            lines = lines[self._n_chosen[lines] < count]
            start, width = places.stop, max(places.stop // 2, 1, LEAST_LOOKS // (len(lines) + 1))
        return Trials(self._nodes, self._chosen, np.arange(count) < self._n_chosen[:, None])

    def _window(self, lines: Ints, places: range) -> tuple[Features, Hints | None]:
        """(lines, places): the features at these places of each node's order, and their hints."""
        column = np.arange(places.start, places.stop)[:, None]
        features = streams.permute(self._keys[lines], column, self._n_features).T
        if self._hints is None:
            return features, None
        return features, self._hints.take(features + lines[:, None] * self._n_features)

    def _candidates(self, lines: Ints, all_hints: Hints) -> tuple[Features, Hints]:
        """The same, for all the features that may vary, in order. Padding counts as constant."""
        cells = np.flatnonzero(all_hints != CONSTANT)
        line, feature = np.divmod(cells, self._n_features)
        place = streams.unpermute(self._keys[lines][line], feature, self._n_features)
        order = np.argsort(line * self._n_features + place)
        sizes = np.diff(run_starts(line), append=len(line))
        features = np.zeros((len(lines), sizes.max(initial=1)), np.uint32)
        hints = np.full(features.shape, CONSTANT, np.uint8)
        at = line, spans(np.zeros_like(sizes), sizes)
        features[at], hints[at] = feature[order], all_hints.take(cells[order])
        return features, hints

    def _add(self, lines: Ints, features: Features, hints: Hints | None) -> None:
        """Choose those of the (lines, places) features that vary, while their node has room."""
        inputs, frontier, count = self._inputs, self._frontier, self._count
        if hints is None:
            hints = np.full(features.shape, UNSETTLED, np.uint8)
        varies, unsettled = hints == VARYING, hints == UNSETTLED
        n_before = self._n_chosen[lines, None]
        unsettled &= n_before + np.cumsum(varies, axis=1) < count
        if unsettled.any():
            varies |= scan(inputs, frontier, self._nodes[lines], features, unsettled)
        n_through = n_before + np.cumsum(varies, axis=1)
        cells = np.flatnonzero(varies & (n_through <= count))
        slots = lines[:, None] * count + n_through - 1
        self._chosen.put(slots.take(cells), features.take(cells))
        self._n_chosen[lines] = np.minimum(n_through[:, -1], count)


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
