"""Print the tables of docs/scaling.md: `python -m tests.memory_table`."""

import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.growing.memory import MemoryNeed
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.host_memory import as_size
from gpu_rf.core.rules import GrowthRules
from gpu_rf.row_sources import as_row_source
from gpu_rf.training.growth import grow_forest
from tests.emulator import EmulatedDevice

MIB = 2**20


def counted_on_the_emulator():
    """One tree's peak, from the loading of the codes on."""
    rng, n_rows = np.random.default_rng(0), 100_000
    X = rng.normal(size=(n_rows, 28)).astype(np.float32)
    y = X[:, 0] + rng.normal(size=n_rows)
    labels = GrowthRules(0, Criterion.TWO_CLASS_GINI, 2, 5, n_rows)
    means = GrowthRules(0, Criterion.VARIANCE, 0, 5, n_rows)
    line = np.arange(2**15, dtype=np.float32)[:, None]
    drawn = replace(means, n_draws=10_000)
    cases = [
        ("Two classes, depth 8", X, y > 0, replace(labels, max_depth=8), False),
        ("Two classes, full depth", X, y > 0, labels, False),
        ("Regression, full depth", X, y, means, False),
        ("Streamed, 10,000 draws, depth 8", X, y, replace(drawn, max_depth=8), True),
        ("Streamed, 10,000 draws, full depth", X, y, drawn, True),
        ("Balanced tree", line, line[:, 0], replace(means, max_features=1, n_draws=None), False),
    ]
    for name, matrix, targets, rules, streamed in cases:
        device = EmulatedDevice()
        gpu = CudaBackend(device)
        codes = gpu.encode(matrix).streamed() if streamed else gpu.encode(matrix)
        device.reset_counts()
        targets = targets.astype(np.float64 if rules.is_regression else np.uint16)
        grower = codes.grower(targets, rules)
        grow_forest(grower, range(1))
        need = grower._need.total(streamed)
        print(f"| {name} | {need / MIB:.2f} | {device.peak_bytes / MIB:.2f} |")


def traced_on_the_host():
    """Binning's peak on one thread."""
    with tempfile.TemporaryDirectory() as folder:
        mapped = np.lib.format.open_memmap(Path(folder, "X.npy"), "w+", np.float32, (2_000_000, 28))
        np.random.default_rng(0).standard_normal(dtype=np.float32, out=mapped)
        stored = sparse.random_array((100_000, 2000), density=0.001, format="csr", rng=0)
        for name, X in (("Memory map", mapped), ("Sparse", stored)):
            tracemalloc.start()
            codes = NumpyBackend(1).encode(as_row_source(X)).codes
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            dense = X.shape[0] * X.shape[1] * X.dtype.itemsize
            sizes = dense, codes.columns.nbytes, codes.summary.representatives.nbytes, peak
            print(f"| {name} |", " | ".join(f"{size / MIB:.0f}" for size in sizes), "|")


def on_paper():
    n_rows = 10**9
    for n_features in (28, 100):
        for n_draws, depth in ((n_rows, 16), (n_rows, None), (10**8, None), (10**7, None)):
            rules = GrowthRules(
                0, Criterion.TWO_CLASS_GINI, 2, int(n_features**0.5), n_draws, depth
            )
            need = MemoryNeed(LaunchShapes(), rules, n_rows, n_features, 2, 65_535 * n_features, 4)
            totals = " | ".join(as_size(need.total(streamed)) for streamed in (False, True))
            print(f"| {n_features} | {n_draws:,} | {depth or 'full'} | {totals} |")


if __name__ == "__main__":
    for table in (counted_on_the_emulator, traced_on_the_host, on_paper):
        table()
        print()
