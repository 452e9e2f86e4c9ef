"""A model of the memory traffic of growing a forest on a GPU, from its real node sizes.

It counts every 32-byte sector that a kernel asks for, as if no cache held any. It measures nothing.
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from math import comb, expm1

import numpy as np
from numpy.typing import NDArray

from benchmarks.gpu.backend_fit import add_case_options, chosen_fits
from benchmarks.gpu.host_time import host_seconds
from gpu_rf.backends.cuda.growing.frontier import NODE, SEARCH
from gpu_rf.backends.cuda.growing.search import PLANE_BYTES, REGRESSION_PLANES
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import Forest
from gpu_rf.training.growth import grow_forest

SECTOR = 32  # bytes: the least that a GPU reads from memory
ENTRY = 8
# Its Node and Search, written once and read by five kernels.
NODE_TRAFFIC = 6 * (NODE.itemsize + SEARCH.itemsize)
H100_BYTES_PER_SECOND = 3e12


def split_rows_by_depth(forest: Forest, n_rows: int) -> Iterator[NDArray[np.float64]]:
    """The distinct rows of each frontier's splits, estimated from their weights under bootstrap."""
    draws_per_row = forest.weight[0] / n_rows
    rows_per_draw = -expm1(-draws_per_row) / draws_per_row
    for splits in forest.splits_by_depth():
        yield np.maximum(forest.weight[splits.nodes] * rows_per_draw, 2)


def code_bytes_touched(n_features: int, code_bytes: int, n_drawn: int) -> float:
    """The expected bytes in the sectors of one row that hold `n_drawn` random features."""
    per_sector, n_drawn = SECTOR // code_bytes, min(n_drawn, n_features)
    sizes = [min(per_sector, n_features - start) for start in range(0, n_features, per_sector)]
    missed = {size: comb(n_features - size, n_drawn) for size in set(sizes)}
    return SECTOR * sum(1 - missed[size] / comb(n_features, n_drawn) for size in sizes)


def frontier_traffic(
    forest: Forest, rows: NDArray[np.float64], code_bytes: int, max_features: int
) -> dict[str, float]:
    """One frontier's bytes by stage, and under `floor` those of the codes that it must read."""
    shapes, n_features, is_regression = LaunchShapes(), forest.n_features, not forest.n_classes
    codes = code_bytes_touched(n_features, code_bytes, max_features)
    # The tiles of a node run side by side, so its codes are counted once and its entries each time.
    is_large = rows > GrowthRules.measured_rows
    tile = np.where(is_large | (rows <= shapes.tiny_rows), 32, shapes.staged_features)
    entries = np.ceil(max_features / tile) * (ENTRY + 4 * is_regression)
    histogram = max_features * (forest.n_classes or REGRESSION_PLANES) * PLANE_BYTES
    slabs = np.ceil(rows[is_large] / shapes.slab_rows)
    probed_rows = np.minimum(rows, 4 * np.ceil(rows / shapes.chunk_rows)).sum()
    return {
        "features": probed_rows * code_bytes_touched(n_features, code_bytes, 32)
        + is_regression * rows.sum() * (ENTRY + SECTOR + 4),
        "search": (rows * (entries + codes)).sum() + histogram * (slabs + 2).sum(),
        "partition": rows.sum() * (3 * ENTRY + SECTOR + 2) + 2 * len(rows) * NODE_TRAFFIC,
        "floor": rows.sum() * (codes + 2 * ENTRY),
    }


def modelled_bytes(forest: Forest, n_rows: int, code_bytes: int, max_features: int) -> list[int]:
    """The traffic of each frontier."""
    frontiers = (
        frontier_traffic(forest, rows, code_bytes, max_features)
        for rows in split_rows_by_depth(forest, n_rows)
    )
    return [int(sum(frontier.values()) - frontier["floor"]) for frontier in frontiers]


def main(argv: list[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m benchmarks.cost_model", description=__doc__)
    add_case_options(parser, ["higgs-shape", "covertype", "mnist"])
    parser.add_argument("--sample", type=int, default=2, help="trees grown, on NumPy, and scaled")
    args = parser.parse_args(argv)
    print(
        "| Workload | Depth | Row visits | Features, GB | Search, GB | Partition, GB | Floor, GB "
        "| All at 3 TB/s, ms | Host Python, ms |\n" + "|---" * 9 + "|"
    )
    for name, fit in chosen_fits(parser, args):
        binned = NumpyBackend(args.sample).encode(fit.data.X_train)
        codes, forest = binned.codes, grow_forest(fit.grower(binned), range(args.sample))
        frontiers, scale = (
            list(split_rows_by_depth(forest, codes.n_rows)),
            fit.n_trees / args.sample,
        )
        traffic = [
            frontier_traffic(forest, rows, codes.columns.itemsize, fit.rules.max_features)
            for rows in frontiers
        ]
        totals = [scale * sum(frontier[stage] for frontier in traffic) for stage in traffic[0]]
        cells = [
            *(name, len(frontiers), f"{scale * sum(rows.sum() for rows in frontiers):.2g}"),
            *(f"{total / 1e9:.1f}" for total in totals),
            f"{1e3 * sum(totals[:-1]) / H100_BYTES_PER_SECOND:.0f}",
            f"{1e3 * host_seconds(codes, fit, frontiers):.1f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
