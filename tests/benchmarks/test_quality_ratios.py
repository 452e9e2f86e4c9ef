import numpy as np
import pytest

from benchmarks.quality.ratios import Ratio, geometric_mean, paired_ratio
from benchmarks.quality.report import TableErrors, markdown, verdicts
from benchmarks.timing.libraries import OURS, REFERENCE

# The splits differ far more than the libraries do.
REFERENCE_ERRORS = np.linspace(1, 2, 10)
NOISE = np.tile([0.03, -0.03], 5)  # for a standard error of about 0.01


def tables(*ratios):
    return [
        TableErrors(
            f"table {number}",
            200,
            100,
            {OURS: REFERENCE_ERRORS * ratio * (1 + NOISE), REFERENCE: REFERENCE_ERRORS},
        )
        for number, ratio in enumerate(ratios)
    ]


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1.045, "worse"), (1.01, "within noise"), (0.95, "better")]
)
def test_a_gap_of_four_standard_errors_counts_among_ten_tables(ratio, verdict):
    assert verdicts(tables(ratio, *[1] * 9))[0] == verdict


def test_more_tables_need_a_wider_gap():
    assert verdicts(tables(1.03))[0] == "worse"
    assert verdicts(tables(1.03, *[1] * 9))[0] == "within noise"


def test_small_losses_add_up_in_the_geometric_mean():
    assert verdicts(tables(*[1.02] * 10)) == ["within noise"] * 10 + ["worse"]


def test_equal_libraries_fail_about_one_run_in_twenty():
    def fails(errors):
        run = [TableErrors("", 2, 1, {OURS: ours, REFERENCE: theirs}) for ours, theirs in errors]
        return "worse" in verdicts(run)

    runs = np.random.default_rng(0).lognormal(sigma=0.1, size=(400, 3, 2, 5))
    assert 0.02 < np.mean([fails(errors) for errors in runs]) < 0.07


def test_the_standard_error_is_the_spread_of_the_ratio_over_runs():
    rng = np.random.default_rng(0)
    runs = rng.lognormal(sigma=0.1, size=(500, 2, 10)) * rng.lognormal(sigma=0.3, size=(500, 1, 10))
    ratios = [paired_ratio(ours / 2, theirs) for ours, theirs in runs]
    spread = np.std([ratio.value for ratio in ratios])
    assert np.mean([ratio.standard_error for ratio in ratios]) == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"), [(0, 0, "within noise"), (0, 0.1, "better"), (0.1, 0, "worse")]
)
def test_a_perfect_score_has_a_verdict(ours, theirs, verdict):
    assert paired_ratio([ours] * 3, [theirs] * 3).verdict(1) == verdict


def test_the_geometric_mean_pools_the_tables_errors():
    mean = geometric_mean([Ratio(np.log(0.5), 0.03, 9), Ratio(np.log(8), 0.04, 9)])
    assert (mean.value, mean.standard_error) == pytest.approx((2, 0.05))
    assert mean.degrees_of_freedom == pytest.approx(9 * 25**2 / (9**2 + 16**2))


def test_the_report_gives_the_mean_the_median_and_the_worst_table():
    def exact(name, ours):
        return TableErrors(name, 200, 100, {OURS: ours, REFERENCE: [1, 1]})

    report = markdown([exact("a", [0.25] * 2), exact("b", [1.8, 2.2]), exact("c", [0.25] * 2)])
    lines = [" ".join(line.split()) for line in report.splitlines()]
    assert "| b | 1 | 2.000 ± 0.200 | within noise | ± 0.283 |" in lines
    assert "| gpu-rf | 0.500 ± 0.017 | ± 0.347 | 0.250 | 2.000 ± 0.200, b |" in lines
