"""The ratios of a run, gpu-rf's verdicts, and their Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean, median

from benchmarks.quality.ratios import (
    Ratio,
    Verdict,
    error_between_tables,
    geometric_mean,
    overlap_factor,
    paired_ratio,
)
from benchmarks.tables import table
from benchmarks.timing.libraries import OURS, REFERENCE


@dataclass(frozen=True)
class TableErrors:
    name: str
    n_train: int
    n_test: int
    errors: Mapping[str, Sequence[float]]  # by library, then by split

    def ratio(self, library: str) -> Ratio:
        return paired_ratio(self.errors[library], self.errors[REFERENCE])


def verdicts(tables: Sequence[TableErrors]) -> list[Verdict]:
    """gpu-rf's on each table and, last, on the geometric mean, which adds up small losses."""
    ratios = [errors.ratio(OURS) for errors in tables]
    ratios.append(geometric_mean(ratios))
    return [ratio.verdict(len(ratios)) for ratio in ratios]


def markdown(tables: Sequence[TableErrors]) -> str:
    peers = [library for library in tables[0].errors if library not in (OURS, REFERENCE)]
    *by_table, overall = verdicts(tables)
    details = table(
        ["Table", f"{REFERENCE}'s error", OURS, "Verdict", "On new rows", *peers],
        [_table_row(*row, peers) for row in zip(tables, by_table, strict=True)],
    )
    summary = table(
        ["Library", "Geometric mean", "On new tables", "Median", "Worst table"],
        [_library_row(library, tables) for library in (OURS, *peers)],
    )
    return f"{details}\n\n{summary}\n\nThe geometric mean of {OURS}: {overall}."


def _table_row(errors: TableErrors, verdict: Verdict, peers: Sequence[str]) -> list[str]:
    ours, reference = errors.ratio(OURS), errors.errors[REFERENCE]
    widening = overlap_factor(len(reference), errors.n_train, errors.n_test)
    return [
        errors.name,
        f"{mean(reference):.4g}",
        _with_error(ours),
        verdict,
        f"± {ours.standard_error * widening:.3f}",
        *(_with_error(errors.ratio(peer)) for peer in peers),
    ]


def _library_row(library: str, tables: Sequence[TableErrors]) -> list[str]:
    by_name = {errors.name: errors.ratio(library) for errors in tables}
    ratios = list(by_name.values())
    worst = max(by_name, key=lambda name: by_name[name].value)
    return [
        library,
        _with_error(geometric_mean(ratios)),
        f"± {error_between_tables(ratios):.3f}" if len(ratios) > 1 else "",
        f"{median(ratio.value for ratio in ratios):.3f}",
        f"{_with_error(by_name[worst])}, {worst}",
    ]


def _with_error(ratio: Ratio) -> str:
    return f"{ratio.value:.3f} ± {ratio.standard_error:.3f}"
