"""Two result files side by side: `python -m benchmarks.compare BEFORE.json AFTER.json`."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.tables import duration, table
from benchmarks.timing.machine import is_stand_in, labelled
from benchmarks.timing.results import Measurement, Results, Timing


def compare(before: Results, after: Results) -> str:
    differences = [
        f"The runs differ in {name}: {getattr(before, name)} and {getattr(after, name)}."
        for name in ("suite", "device", "scale", "n_threads", "machine")
        if getattr(before, name) != getattr(after, name)
    ]
    keys = dict.fromkeys((m.case, m.library) for m in before.measurements + after.measurements)
    rows = [
        [*key, *row]
        for key in keys
        for row in _rows(
            before.find(*key) or Measurement(*key), after.find(*key) or Measurement(*key)
        )
    ]
    header = ["Case", "Library", "Measure", "Before", "After", "Change"]
    text = "\n\n".join([*differences, table(header, rows)])
    return labelled(text, before.gpu if is_stand_in(before.gpu) else after.gpu)


def _rows(old: Measurement, new: Measurement) -> Iterator[list[object]]:
    if old.status != new.status:
        yield ["status", old.status, new.status, ""]
    if old.n_trees != new.n_trees:
        if old.n_trees and new.n_trees:
            yield ["trees", old.n_trees, new.n_trees, "not comparable"]
        return
    for operation, was in old.timings.items():
        if now := new.timings.get(operation):
            yield [operation, duration(was.median), duration(now.median), _change(was, now)]
    if old.n_trees in old.quality and old.n_trees in new.quality:
        scores = old.quality[old.n_trees], new.quality[old.n_trees]
        yield [old.metric, *(f"{score:.4g}" for score in scores), f"{scores[1] - scores[0]:+.2g}"]
    if old.n_nodes and new.n_nodes and old.n_nodes != new.n_nodes:
        yield ["nodes", old.n_nodes, new.n_nodes, f"{new.n_nodes - old.n_nodes:+}"]


def _change(was: Timing, now: Timing) -> str:
    ratio = was.median / now.median
    change = f"{ratio:.2f}x faster" if ratio >= 1 else f"{1 / ratio:.2f}x slower"
    if min(len(was.warm), len(now.warm)) < 2:
        return f"{change}, spread unknown"
    overlap = min(was.warm) <= max(now.warm) and min(now.warm) <= max(was.warm)
    return f"{change}, within the spread" if overlap else change


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Compare two result files of the harness.")
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    args = parser.parse_args(argv)
    print(compare(Results.load(args.before), Results.load(args.after)))


if __name__ == "__main__":
    main()
