"""Fit an additive model, a sum of one-feature curves. See docs/algorithm-out-of-bag.md.

The backend passes over the rows, in integers. The host sees only each bin's sums.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Residuals
from gpu_rf.core.rank_bins import RANK_BITS, RankBins

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# A coefficient counts as this many rows, since the same rows also choose how many there are.
COEFFICIENT_COST = 1.5
# A round tries every feature once, and then refits those with a curve until the error settles.
MAX_ROUNDS, MAX_SWEEPS = 4, 50
# A sweep that explains less of the target's variance than this ends a round.
LEAST_GAIN = 1e-6


def additive_residuals(residuals: Residuals, features: Iterable[int], targets: Ints) -> Ints:
    """Backfit the model, and return its residuals.

    `residuals` starts as every row's targets, and `targets` has those of the scored rows.
    """
    model = _AdditiveModel(residuals, list(features), targets)
    for _ in range(MAX_ROUNDS):
        if not model.sweep(list(model.curves)):
            break
        for _ in range(MAX_SWEEPS):
            if not model.sweep([f for f, curve in model.curves.items() if curve.costs.any()]):
                break
    return residuals.values() + model.offsets


class _Runs:
    """Fits lines to a feature's bins, at each resolution of 1, 2, 4, ... equal runs of rank."""

    def __init__(self, bins: RankBins) -> None:
        ranks, n_bins = bins.ranks, len(bins.ranks)
        opens = np.diff(ranks >> np.arange(RANK_BITS, -1, -1)[:, None], prepend=-1) > 0
        # Once each bin has a coefficient, more runs change nothing.
        has_slope = opens[:, :-1] & ~opens[:, 1:]
        n_coefficients = opens.sum(axis=1) + has_slope.sum(axis=1)
        n_resolutions = int((n_coefficients == n_bins).argmax()) + 1
        opens, self.n_coefficients = opens[:n_resolutions], n_coefficients[:n_resolutions, None]

        firsts = np.flatnonzero(opens)
        self._of_bin = (np.cumsum(opens) - 1).astype(np.int16).reshape(opens.shape)
        self._starts = firsts % n_bins
        self._ends = self._starts + np.diff(firsts, append=opens.size)
        self._ranks = ranks[:, None].astype(np.float64)
        counts, tiled = np.tile(bins.counts, n_resolutions), np.tile(ranks, n_resolutions)
        self._sizes = np.add.reduceat(counts, firsts)[:, None].astype(np.float64)
        self._centres = np.add.reduceat(counts * tiled, firsts)[:, None] / self._sizes
        offsets = tiled - self._centres.take(self._of_bin.ravel())
        spreads = np.bincount(self._of_bin.ravel(), counts * offsets * offsets)[:, None]
        self._spreads = np.where(spreads > 0, spreads, np.inf)

    def fit(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """Each run's least-squares means and slopes, and each resolution's gain."""
        running = np.zeros((len(sums) + 1, 2, sums.shape[1]))
        running[1:, 0], running[1:, 1] = sums, sums * self._ranks
        np.cumsum(running, axis=0, out=running)
        in_runs = running.take(self._ends, 0) - running.take(self._starts, 0)
        totals = in_runs[:, 0]
        moments = in_runs[:, 1] - totals * self._centres
        means, slopes = totals / self._sizes, moments / self._spreads
        gains = np.add.reduceat(means * totals + slopes * moments, self._of_bin[:, 0])
        return means, slopes, gains

    def heights(self, means: Floats, slopes: Floats, resolutions: Ints) -> Floats:
        """(bins, targets): the lines' values, at each target's resolution."""
        runs = self._of_bin.take(resolutions, 0).T.astype(np.intp)
        cells = runs * len(resolutions) + np.arange(len(resolutions))
        offsets = self._ranks - self._centres.take(runs)
        return np.asarray(means.take(cells) + slopes.take(cells) * offsets)


class _Curve:
    """One feature's term of the model: a height for each bin and target."""

    def __init__(self, bins: RankBins, runs: _Runs, n_targets: int) -> None:
        self.bins, self.runs = bins, runs
        self.heights = np.zeros((1, n_targets), np.int64)  # One row for all bins, while flat.
        self.costs = np.zeros(n_targets)  # in rows


class _AdditiveModel:
    """The curves, and their residuals. Every array here has a last axis of targets.

    A row's residual is the backend's plus `offsets`, so a feature's fullest bin needs no pass.
    """

    def __init__(self, residuals: Residuals, features: list[int], targets: Ints) -> None:
        self._residuals, (self._n_rows, n_targets) = residuals, targets.shape
        self.offsets = -np.rint(targets.sum(axis=0) / self._n_rows).astype(np.int64)
        centred = targets + self.offsets
        self._totals, self._errors = (
            centred.sum(axis=0),
            np.square(centred, dtype=float).sum(axis=0),
        )
        self._least_gains, self._spent = LEAST_GAIN * self._errors, np.zeros(n_targets)
        self._n_curves = np.zeros(n_targets)
        # The best of many useless features looks useful, so having a curve at all has a cost.
        self._entry_cost = 1 + len(features).bit_length()

        self.curves: dict[int, _Curve] = {}
        runs: dict[bytes, _Runs] = {}  # Features without ties are all alike.
        for feature in features:
            bins = RankBins.of(residuals.count_codes(feature))
            if (key := bins.ranks.tobytes() + bins.counts.tobytes()) not in runs:
                runs[key] = _Runs(bins)
            self.curves[feature] = _Curve(bins, runs[key], n_targets)

    def sweep(self, features: list[int]) -> bool:
        """Refit these features' curves in turn. Returns whether some error moved enough."""
        before = self._errors
        for feature in features:
            self._refit(feature, self.curves[feature])
        noise = self._errors / self._n_rows * np.maximum(self._n_curves, 1)
        return bool((np.abs(before - self._errors) > np.maximum(self._least_gains, noise)).any())

    def _refit(self, feature: int, curve: _Curve) -> None:
        bins, counts = curve.bins, curve.bins.counts[:, None]
        left = self._residuals.sum_bins(feature, bins) + counts * self.offsets
        left[bins.fullest] += self._totals - left.sum(axis=0)
        sums = (left + counts * curve.heights).astype(np.float64)
        errors = self._errors + _gains(curve.heights, counts, sums)
        spent = self._spent - curve.costs
        heights, costs = self._best_curve(curve.runs, sums, errors, self._n_rows - spent)
        if not (costs.any() or curve.costs.any()):
            return
        rises = heights - curve.heights
        self._residuals.subtract_heights(feature, bins, rises - rises[bins.fullest])
        self.offsets -= rises[bins.fullest]
        self._totals -= (counts * rises).sum(axis=0)
        self._errors = np.maximum(errors - _gains(heights, counts, sums), 0)
        self._n_curves += np.sign(costs) - np.sign(curve.costs)
        curve.heights, curve.costs, self._spent = heights, costs, spent + costs

    def _best_curve(
        self, runs: _Runs, sums: Floats, errors: Floats, room: Floats
    ) -> tuple[Ints, Floats]:
        """The best curve by generalised cross-validation, which may be none, and its cost."""
        means, slopes, gains = runs.fit(sums)
        costs = self._entry_cost + COEFFICIENT_COST * runs.n_coefficients
        scores = np.maximum(errors - gains, 0) / np.square(np.maximum(room - costs, 1))
        scores[2 * costs > room] = np.inf
        resolutions, has_curve = scores.argmin(axis=0), scores.min(axis=0) < errors / (room * room)
        if not has_curve.any():
            return np.zeros(sums.shape, np.int64), np.zeros(len(errors))
        heights = np.rint(runs.heights(means, slopes, resolutions)) * has_curve
        return heights.astype(np.int64), costs.take(resolutions) * has_curve


def _gains(heights: Ints, counts: Ints, sums: Floats) -> Floats:
    """How much squared error a curve takes from targets with these sums."""
    return np.asarray((heights * (2 * sums - counts * heights)).sum(axis=0))
