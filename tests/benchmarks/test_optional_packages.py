"""The plugin with which `gpu_check` runs the tests, tried on a small suite in a real pytest."""

import os
import subprocess
import sys

import pytest

from benchmarks.skips import skips_in
from benchmarks.timing.runner import ROOT

PLUGIN = ["-p", "benchmarks.gpu.optional_packages"]
NEEDS_MORE = {
    "test_passes.py": "def test(): assert True",
    "test_imports.py": "import absent_one.part",
    "test_imports_too.py": "from absent_one import part",
    "test_namespace.py": "import shared_name.absent",
    "shared_name/present.py": "",
    "test_later.py": """
import subprocess, pytest

@pytest.fixture
def needy():
    import absent_two

def test_fixture(needy): ...

def test_explained():
    try:
        import absent_two
    except ImportError as error:
        raise RuntimeError("install an extra") from error

def test_compiler():
    subprocess.run(["g++"], env={"PATH": "/nowhere"})
""",
    "needy/conftest.py": "import absent_three",
    "needy/test_below.py": "def test(): assert False",
    "quiet/conftest.py": "collect_ignore_glob = ['*.py']",
    "quiet/test_below.py": "def test(): assert False",
}
BROKEN = {
    "test_submodule.py": "import json.absent",
    "test_name.py": "from json import absent",
    "test_failures.py": """
def test_file():
    open("absent.txt")

def test_fallback():
    try:
        import absent_one
    except ImportError:
        assert False
""",
}


def run_pytest(folder, files, *args):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors", *args]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": ""}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("processes", [[], ["--numprocesses=2"]], ids=["alone", "xdist"])
def test_what_needs_an_absent_package_is_skipped_and_reported(processes, tmp_path):
    done = run_pytest(tmp_path, NEEDS_MORE, *PLUGIN, *processes)
    assert done.returncode == 0, done.stdout
    assert "1 passed" in done.stdout
    assert skips_in(done.stdout) == [
        ("2 tests", "absent_two is not installed"),
        ("1 test", "g++ is not installed"),
        ("2 test modules", "absent_one is not installed"),
        ("1 test module", "absent_three is not installed"),
        ("1 test module", "quiet/conftest.py lacks a package, and leaves them out"),
        ("1 test module", "shared_name.absent is not installed"),
    ]


def test_other_faults_still_fail(tmp_path):
    done = run_pytest(tmp_path, BROKEN, *PLUGIN)
    assert done.returncode == 1
    assert "2 failed, 2 errors" in done.stdout
    assert skips_in(done.stdout) == []


def test_the_projects_own_settings_skip_nothing(tmp_path):
    files = {"test_imports.py": "import absent_one"}
    done = run_pytest(tmp_path, files, f"--config-file={ROOT / 'pyproject.toml'}", str(tmp_path))
    assert done.returncode != 0
    assert "1 error" in done.stdout
