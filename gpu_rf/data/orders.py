"""One order of a column's levels, from those that the parts of a table declare."""

import heapq
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from gpu_rf.data.columns import Level, level_order


def common_order(orders: Iterable[Sequence[Level]], column: str) -> list[Level]:
    """The order that agrees with each of these. Where none of them decides, the values do."""
    # Sorted, so that even the error is the same however the parts were merged.
    first, *others = sorted(orders, key=lambda order: list(map(level_order, order)))
    if not others:
        return list(first)
    sorter: TopologicalSorter[Level] = TopologicalSorter()
    for order in first, *others:
        for level in order:
            sorter.add(level)
        for lower, higher in pairwise(order):
            sorter.add(higher, lower)
    try:
        sorter.prepare()
    except CycleError as error:
        raise ValueError(
            f"The parts of X disagree about the order of {column}: together they say "
            f"{' < '.join(map(repr, error.args[1]))}. Give every part the same ordered categories."
        ) from None
    merged: list[Level] = []
    ready: list[tuple[bool, Level]] = []
    while sorter.is_active():
        for level in sorter.get_ready():
            heapq.heappush(ready, level_order(level))
        merged.append(heapq.heappop(ready)[1])
        sorter.done(merged[-1])
    return merged
