"""Held-out quality beside scikit-learn's, over several seeds."""

import argparse
import sys
from collections.abc import Sequence
from math import hypot
from statistics import mean, stdev

from benchmarks import options
from benchmarks.datasets import real_data, synthetic_data, table_data
from benchmarks.datasets.dataset import NO_DATA_ERRORS, Dataset, Origin, Source, advantage
from benchmarks.tables import table
from benchmarks.timing.libraries import LIBRARIES, OURS, REFERENCE, Settings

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


def seed_noise(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Two standard deviations of the difference between one forest of each."""
    return 2 * hypot(stdev(ours), stdev(theirs))


def verdict(metric: str, ours: Sequence[float], theirs: Sequence[float]) -> str:
    lead = advantage(metric, mean(ours), mean(theirs))
    if abs(lead) <= seed_noise(ours, theirs):
        return "on par"
    return "better" if lead > 0 else "worse"


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if gpu-rf is worse on a data set, or if one can't be had."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--seeds", type=options.count, default=5)
    parser.add_argument("--trees", type=options.count, default=100)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--encoding",
        choices=["ordinal", "one-hot"],
        default="ordinal",
        help="how scikit-learn is given a frame's text; gpu-rf takes the frame as it is",
    )
    options.add_data(parser)
    options.add_threads(parser)
    args = parser.parse_args(argv)
    if args.seeds < 2:
        parser.error("Seed noise needs --seeds 2 or more.")

    rows = []
    for name in args.datasets:
        try:
            data = DATASETS[name](Origin(args.data_dir, args.scale))
        except NO_DATA_ERRORS as error:
            rows.append([name, "", "", "", "", f"no data: {error}"])
            continue
        ours, theirs = _scores(OURS, data, args), _scores(REFERENCE, data, args)
        spreads = [f"{_figure(mean(s))} ± {_figure(stdev(s), 2)}" for s in (ours, theirs)]
        noise = _figure(seed_noise(ours, theirs), 2)
        rows.append([name, data.metric, *spreads, noise, verdict(data.metric, ours, theirs)])
        print(*rows[-1], sep=", ", file=sys.stderr, flush=True)
    print(f"{args.trees} trees; mean ± deviation of {args.seeds} seeds; scale {args.scale:g}\n")
    print(table(["Data", "Metric", OURS, REFERENCE, "Seed noise", "Verdict"], rows))
    return int(any(row[-1] not in ("on par", "better") for row in rows))


def _scores(library: str, data: Dataset, args: argparse.Namespace) -> list[float]:
    scores = []
    for seed in range(args.seeds):
        params = {"n_estimators": args.trees, "random_state": seed}
        settings = Settings(params, args.device, args.threads, args.encoding)
        model = LIBRARIES[library].build(data, settings)
        scores.append(data.score(model.fit(data.X_train, data.y_train)))
    return scores


def _figure(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if value >= 10**digits else f"{value:.{digits}g}"


if __name__ == "__main__":
    sys.exit(main())
