"""Find out which features vary in which nodes, from as few codes as will show it."""

import numpy as np

from gpu_rf.backends.numpy.growing.bit_columns import UNSETTLED, Hints
from gpu_rf.backends.numpy.growing.frontier import Frontier, rows_of
from gpu_rf.backends.numpy.growing.groups import groups_of, tile_parts
from gpu_rf.backends.numpy.growing.inputs import Features, GrowthInputs
from gpu_rf.backends.numpy.growing.segments import listed_rows
from gpu_rf.core.arrays import Ints, Mask, spans

# The rows to look at before all of them. It changes no result.
N_PROBES = 8


def bit_hints(inputs: GrowthInputs, frontier: Frontier, nodes: Ints) -> Hints | None:
    """(nodes, features): what the bit columns show, if there are any. The largest node is first."""
    bits, size = inputs.bit_columns, frontier.size[nodes]
    if bits is None or size[-1] > bits.most_rows:
        return None
    n_large = int(np.count_nonzero(size > bits.most_rows))
    positions = spans(frontier.start[nodes[n_large:]], size[n_large:])
    hints = bits.hints(rows_of(frontier.entries.take(positions, mode="wrap")), size[n_large:])
    return np.pad(hints, ((n_large, 0), (0, 0)), constant_values=UNSETTLED) if n_large else hints


def end_rows_differ(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, features: Features
) -> Mask:
    """For (nodes, slots) features. Two rows are enough to show that most dense ones vary."""
    offsets = features.T * np.int64(inputs.codes.n_rows)
    first, last = (inputs.codes_at(offsets + row) for row in frontier.end_rows(nodes))
    return np.not_equal(first, last).T


def scan(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, features: Features, unsettled: Mask
) -> Mask:
    """Which of the `unsettled` (nodes, slots) features vary. The largest node is first."""
    varies = np.zeros(features.shape, np.bool_)
    line, slot = unsettled.nonzero()
    feature, node = features[line, slot], nodes[line]
    size = frontier.size[node]
    probes = frontier.start[node] + (size - 1) * np.arange(N_PROBES)[:, None] // (N_PROBES - 1)
    codes = inputs.gather(feature, rows_of(frontier.entries.take(probes, mode="wrap")))
    found = (codes != codes[0]).any(axis=0)
    is_open = ~found & (size > N_PROBES)
    if lists := inputs.sparse_columns:
        listed = np.flatnonzero(is_open & (size > lists.break_even.take(feature)))
        for part in tile_parts(lists.length.take(feature[listed])):
            some = listed[part]
            found[some] = np.diff(listed_rows(inputs, frontier, node[some], feature[some])[0]) > 0
        is_open[listed] = False
    varies[line, slot] = found

    wanted = np.zeros_like(varies)
    wanted[line[is_open], slot[is_open]] = True
    lines = np.flatnonzero(wanted.any(axis=1))
    for members, group in groups_of(frontier, nodes[lines], wanted[lines]):
        for member, slot in group.tiles(wanted[lines[members]]):
            line = lines[members][member]
            codes = group.gather(inputs, member, features[line, slot])
            varies[line, slot] = codes.min(axis=1) != codes.max(axis=1)
    return varies
