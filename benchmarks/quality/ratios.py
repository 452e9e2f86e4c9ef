"""One library's error over another's, with its standard error, and whether it is beyond noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from typing import Literal

import numpy as np
from scipy import stats

Verdict = Literal["better", "within noise", "worse"]
# The chance that a run calls anything worse when nothing is.
FALSE_ALARM_RATE = 0.05
# A perfect score would give a ratio of 0 or infinity, so errors are at least this share of the
# largest one.
SMALLEST_ERROR = 1e-4
# Below this, a difference is rounding.
SMALLEST_LOG_ERROR = 1e-9


@dataclass(frozen=True)
class Ratio:
    log_value: float
    log_error: float  # the standard error of `log_value`
    degrees_of_freedom: float

    @property
    def value(self) -> float:
        return exp(self.log_value)

    @property
    def standard_error(self) -> float:
        return self.value * self.log_error

    def verdict(self, n_tests: int) -> Verdict:
        """A one-sided t-test each way, with Bonferroni's correction for a run of `n_tests`."""
        limit = stats.t.isf(FALSE_ALARM_RATE / n_tests, self.degrees_of_freedom) * self.log_error
        if abs(self.log_value) <= limit:
            return "within noise"
        return "worse" if self.log_value > 0 else "better"


def paired_ratio(errors: Sequence[float], reference: Sequence[float]) -> Ratio:
    """The ratio of mean errors over the same splits, with its standard error by the delta method.

    Splits share rows, but each is drawn independently from the table. So this standard error holds
    for the mean over all splits of that table. For other rows, see `overlap_factor`.
    """
    pairs = np.array([errors, reference])
    pairs = np.maximum(pairs, SMALLEST_ERROR * pairs.max() or 1.0)
    means = pairs.mean(axis=1)
    differences = pairs[0] / means[0] - pairs[1] / means[1]
    log_error = max(float(stats.sem(differences)), SMALLEST_LOG_ERROR)
    return Ratio(log(means[0] / means[1]), log_error, len(errors) - 1)


def overlap_factor(n_splits: int, n_train: int, n_test: int) -> float:
    """What widens a table's standard error to cover a new sample of rows (Nadeau and Bengio)."""
    return sqrt(1 + n_splits * n_test / n_train)


def geometric_mean(ratios: Sequence[Ratio]) -> Ratio:
    """Its standard error is that from the splits, so it holds for these tables."""
    variances = np.array([ratio.log_error for ratio in ratios]) ** 2
    # Welch and Satterthwaite: one noisy table leaves the mean with few degrees of freedom.
    degrees = variances.sum() ** 2 / np.sum(variances**2 / [r.degrees_of_freedom for r in ratios])
    log_value = float(np.mean([ratio.log_value for ratio in ratios]))
    return Ratio(log_value, sqrt(variances.sum()) / len(ratios), degrees)


def error_between_tables(ratios: Sequence[Ratio]) -> float:
    """The standard error of the geometric mean, taking two or more tables as a sample of tables."""
    return geometric_mean(ratios).value * float(stats.sem([ratio.log_value for ratio in ratios]))
