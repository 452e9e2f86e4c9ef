"""Breaks each atomic and each barrier in the kernels in turn, and reports whether a test fails.

An atomic becomes a plain read and write, and a barrier is removed. It works on a copy of the
repository, and exits with 1 if any mutant survives.
"""

import re
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).parents[2]
SMALL_CASES = (
    "tests/benchmarks/test_sweep.py::test_the_sanitizer_cases_equal_numpy_and_reach_every_kernel"
)
# For the files with a site at which the small cases bring no two threads together.
FURTHER_TESTS = {
    "categories.cu": ["tests/backends/cuda/test_grower_options.py::test_each_option"],
    "held_out.cuh": ["tests/out_of_bag/test_stages.py"],
    "sampling.cu": ["tests/core/test_sampler.py"],
    "prediction.cu": [
        "tests/backends/cuda/test_prediction.py",
        "tests/backends/test_prediction_options.py",
    ],
    "row_tile.cuh": ["tests/backends/cuda/test_contention.py"],
    "search_large.cu": ["tests/backends/cuda/test_grower.py::test_awkward_data"],
    "search_tiny.cu": ["tests/backends/cuda/test_grower.py::test_awkward_data"],
    "shapley.cu": ["tests/backends/cuda/test_contention.py"],
    "summary.cu": ["tests/backends/cuda/test_binning.py::test_every_dtype_matches_numpy"],
}
SURVIVED = "SURVIVED"

_CALL = re.compile(r"//.*|\b(atomic[A-Z]\w*|__syncthreads\w*|__syncwarp)(?=\()")


def broken(function: str) -> str:
    """What stands in for an atomic or a barrier, on one line so that no line number changes."""
    if function.startswith("atomic"):
        return (
            "[](auto* address, auto... operands) { auto copy = *address; "
            f"const auto old = {function}(&copy, operands...); *address = copy; return old; }}"
        )
    return "[](auto... own_vote) { return (0 + ... + own_vote); }"


def mutants(source: str) -> Iterator[tuple[int, str, str]]:
    """The line and the name of each call, and the source with that call broken."""
    for call in _CALL.finditer(source):
        if function := call[1]:
            before, after = source[: call.start()], source[call.end() :]
            yield before.count("\n") + 1, function, f"{before}({broken(function)}){after}"


def outcome(root: Path, tests: list[str]) -> str:
    """How the tests end in a copy of the repository."""
    command = [sys.executable, "-m", "pytest", "--exitfirst", "--tb=line", "-m", "not gpu", *tests]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode == pytest.ExitCode.OK:
        return SURVIVED
    if done.returncode != pytest.ExitCode.TESTS_FAILED or "BuildError" in done.stdout:
        raise RuntimeError(f"the tests did not run:\n{done.stdout}{done.stderr}")
    if "data race" in done.stdout:
        return "data race"
    return "other fault" if "KernelFault" in done.stdout else "wrong result"


def main() -> int:
    parser = ArgumentParser(prog="python -m tests.emulator.mutate", description=__doc__)
    parser.add_argument("sites", nargs="*", metavar="FILE[:LINE]", help="default: every site")
    chosen = set(parser.parse_args().sites)
    outcomes: Counter[str] = Counter()
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        for folder in ("gpu_rf", "benchmarks", "tests"):
            shutil.copytree(ROOT / folder, root / folder)
        shutil.copy(ROOT / "pyproject.toml", root)
        if outcome(root, [SMALL_CASES, *chain(*FURTHER_TESTS.values())]) != SURVIVED:
            parser.error("the tests fail with no mutation")
        for path in sorted(root.glob("gpu_rf/kernels/*/*.cu*")):
            source, tests = path.read_text(), [SMALL_CASES, *FURTHER_TESTS.get(path.name, [])]
            for line, function, mutant in mutants(source):
                site = f"{path.name}:{line}"
                if chosen and not chosen & {path.name, site}:
                    continue
                path.write_text(mutant)
                outcomes[result := outcome(root, tests)] += 1
                print(f"{site:24} {function:18} {result}", flush=True)
            path.write_text(source)
    if not outcomes:
        parser.error("no atomic or barrier is at those sites")
    print(", ".join(f"{result}: {count}" for result, count in outcomes.most_common()))
    return int(SURVIVED in outcomes)


if __name__ == "__main__":
    sys.exit(main())
