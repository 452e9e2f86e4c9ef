"""A pytest plugin that skips the tests that need a package which is not installed, and says so.

Only `gpu_check` loads it. In any other run a missing package is an error.
"""

from collections import Counter
from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import pytest

from benchmarks.skips import not_installed, skip_line

Report = TypeVar("Report", pytest.CollectReport, pytest.TestReport)
# The emulator builds kernels with it.
COMPILER = "g++"


def missing_package(error: BaseException | None) -> str | None:
    """The package whose absence raised `error`, or raised an error that it was raised from."""
    while error is not None:
        if isinstance(error, FileNotFoundError) and error.filename == COMPILER:
            return COMPILER
        if isinstance(error, ModuleNotFoundError) and error.name:
            top_level = error.name.partition(".")[0]
            spec = find_spec(top_level)
            if spec is None:
                return top_level
            # A namespace such as `cuda` is shared by several packages. In any other that is
            # installed, a missing module is a fault.
            if spec.origin is None:
                return error.name
        error = error.__cause__
    return None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    if report.failed and (package := missing_package(report.call.excinfo.value)):
        return _skipped(report, collector.path, not_installed(package))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, Any]:
    report = yield
    if report.failed and call.excinfo and (package := missing_package(call.excinfo.value)):
        return _skipped(report, item.path, not_installed(package))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_ignore_collect(
    collection_path: Path, config: pytest.Config
) -> Generator[None, Any, Any]:
    """Reports the test modules that a conftest.py leaves out, which pytest passes in silence."""
    is_ignored = yield
    if is_ignored and collection_path.match("test_*.py"):
        path = collection_path.relative_to(config.rootpath)
        report = pytest.CollectReport(path.as_posix(), "skipped", None, [])
        why = f"{path.parent}/conftest.py lacks a package, and leaves them out"
        config.hook.pytest_collectreport(report=_skipped(report, collection_path, why))
    return is_ignored


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """A line for each reason to skip, whether this plugin or a test gave it."""
    counts = Counter(
        (
            "test module" if report.when == "collect" else "test",
            report.longrepr[2].removeprefix("Skipped: "),
        )
        for report in terminalreporter.stats.get("skipped", [])
    )
    for (kind, why), n in sorted(counts.items()):
        terminalreporter.write_line(skip_line(f"{n} {kind}{'s' * (n > 1)}", why))


def _skipped(report: Report, path: Path, why: str) -> Report:
    report.outcome, report.longrepr = "skipped", (str(path), 0, why)
    return report
