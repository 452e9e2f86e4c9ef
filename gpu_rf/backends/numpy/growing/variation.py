"""Find out which features vary in which nodes, from as few codes as will show it."""

import numpy as np

from gpu_rf.backends.numpy.growing.bit_columns import UNSETTLED, Hints
from gpu_rf.backends.numpy.growing.frontier import Frontier, rows_of
from gpu_rf.backends.numpy.growing.groups import groups_of, tile_parts
from gpu_rf.backends.numpy.growing.inputs import Features, GrowthInputs
from gpu_rf.backends.numpy.growing.segments import listed_rows
from gpu_rf.core.arrays import Ints, Mask, run_starts, spans

# How many rows to look at in turn, before all. Two show that most features vary, if they do.
PROBES = 2, 8


def bit_hints(inputs: GrowthInputs, frontier: Frontier, nodes: Ints) -> Hints | None:
    """(nodes, features): what the bit columns show, if there are any. The largest node is first."""
    bits, size = inputs.bit_columns, frontier.size[nodes]
    if bits is None or size[-1] > bits.most_rows:
        return None
    n_large = int(np.count_nonzero(size > bits.most_rows))
    positions = spans(frontier.start[nodes[n_large:]], size[n_large:])
    hints = bits.hints(rows_of(frontier.entries.take(positions, mode="wrap")), size[n_large:])
    return np.pad(hints, ((n_large, 0), (0, 0)), constant_values=UNSETTLED) if n_large else hints


def scan(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, features: Features, unsettled: Mask
) -> Mask:
    """Which of the `unsettled` (nodes, slots) features vary. The largest node is first."""
    varies, size = np.zeros(features.shape, np.bool_), frontier.size[nodes]
    line, slot = unsettled.nonzero()
    if lists := inputs.sparse_columns:
        is_listed = size[line] > lists.break_even.take(features[line, slot])
        at = line[is_listed], slot[is_listed]
        varies[at] = _has_listed_rows(inputs, frontier, nodes[at[0]], features[at])
        line, slot = line[~is_listed], slot[~is_listed]

    for n_probes in PROBES:
        spread = (size - 1) * np.arange(n_probes)[:, None] // (n_probes - 1)
        rows = rows_of(frontier.entries.take(frontier.start[nodes] + spread, mode="wrap"))
        codes = inputs.gather(features[line, slot], rows.take(line, axis=1))
        varies[line, slot] = differ = (codes[1:] != codes[0]).any(axis=0)
        rest = np.flatnonzero(~differ & (size[line] > n_probes))
        line, slot = line[rest], slot[rest]

    wanted = np.zeros_like(varies)
    wanted[line, slot] = True
    lines = line[run_starts(line)]
    for members, group in groups_of(frontier, nodes[lines], wanted[lines]):
        for member, slot in group.tiles(wanted[lines[members]]):
            line = lines[members][member]
            codes = group.gather(inputs, member, features[line, slot])
            varies[line, slot] = codes.min(axis=1) != codes.max(axis=1)
    return varies


def _has_listed_rows(
    inputs: GrowthInputs, frontier: Frontier, nodes: Ints, features: Features
) -> Mask:
    """A node that reads a column's list has rows at its usual code, so any other row will do."""
    assert inputs.sparse_columns is not None
    found = np.empty(len(nodes), np.bool_)
    for part in tile_parts(inputs.sparse_columns.length.take(features)):
        found[part] = np.diff(listed_rows(inputs, frontier, nodes[part], features[part])[0]) > 0
    return found
