"""Held-out error over scikit-learn's, paired over random splits of each table."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks import options
from benchmarks.datasets import real_data, synthetic_data, table_data
from benchmarks.datasets.dataset import NO_DATA_ERRORS, Origin, Source
from benchmarks.datasets.table_folder import tables_in
from benchmarks.quality.report import TableErrors, markdown, verdicts
from benchmarks.quality.scoring import ENTRANTS, Scorer
from benchmarks.skips import not_installed, skip_line
from benchmarks.timing.libraries import OURS, REFERENCE, Settings

DATASETS: dict[str, Source] = {
    "covertype": real_data.covertype,
    "california-housing": real_data.california_housing,
    "letter": real_data.letter,
    "mammography": real_data.mammography,
    "adult": table_data.adult,
    "ames": table_data.ames,
    "rare-tail": synthetic_data.rare_tail,
    "log-normal-linear": synthetic_data.log_normal_linear,
    "regimes": synthetic_data.regimes,
}
PEERS = [name for name in ENTRANTS if name not in (OURS, REFERENCE)]
RIVALS = [name for name in PEERS if not ENTRANTS[name].is_tuned]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if gpu-rf is worse than scikit-learn beyond noise, or if a table can't be had."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.splits < 2:
        parser.error("A standard error needs --splits 2 or more.")
    try:
        sources = _sources(args.folder, args.datasets)
    except ValueError as error:
        parser.error(str(error))

    entrants = [OURS, REFERENCE, *_installed(args.peers)]
    settings = Settings({"n_estimators": args.trees}, args.device, args.threads)
    scorer = Scorer(settings, args.splits, args.saved)
    tables = []
    for name, source in sources.items():
        try:
            data = source(Origin(args.data_dir, args.scale))
        except NO_DATA_ERRORS as error:
            print(skip_line(name, f"no data: {error}"))
            continue
        errors = {entrant: scorer.errors(entrant, name, data) for entrant in entrants}
        tables.append(TableErrors(name, len(data.y_train), len(data.y_test), errors))
        print(f"{name}: {tables[-1].ratio(OURS).value:.3f}", file=sys.stderr, flush=True)
    if not tables:
        return 1
    print(f"Error over {REFERENCE}'s, ± one standard error.", end=" ")
    print(f"{args.trees} trees, {args.splits} splits, scale {args.scale:g}.\n")
    print(markdown(tables))
    return int(len(tables) < len(sources) or "worse" in verdicts(tables))


def _sources(folder: Path | None, names: Sequence[str]) -> dict[str, Source]:
    in_folder = tables_in(folder) if folder else {}
    if folder and not in_folder:
        raise ValueError(f"There are no Parquet files in {folder}.")
    if not folder and not names:
        raise ValueError("Give a folder of tables, or --datasets.")
    known = DATASETS | in_folder
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"No table is named {unknown[0]}. Choose from {', '.join(known)}.")
    return {name: known[name] for name in names or in_folder}


def _installed(peers: Sequence[str]) -> list[str]:
    absent = [peer for peer in peers if find_spec(ENTRANTS[peer].library.module) is None]
    for peer in absent:
        print(skip_line(peer, not_installed(ENTRANTS[peer].library.module)))
    return [peer for peer in peers if peer not in absent]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    add = parser.add_argument
    add(
        "folder",
        nargs="?",
        type=Path,
        help="of NAME.parquet, or r_NAME.parquet for regression, with the target in y",
    )
    add(
        "--datasets",
        nargs="+",
        default=[],
        metavar="NAME",
        help=f"only these, from the folder or from: {', '.join(DATASETS)}",
    )
    add(
        "--peers",
        nargs="*",
        choices=PEERS,
        default=RIVALS,
        help="default: other libraries that are installed",
    )
    add("--splits", type=options.count, default=10, help="default: 10")
    add("--trees", type=options.count, default=60, help="default: 60")
    add("--device", default="auto", help="gpu-rf's")
    add("--saved", type=Path, help="a JSON file that keeps other libraries' errors between runs")
    options.add_data(parser)
    options.add_threads(parser)
    return parser
