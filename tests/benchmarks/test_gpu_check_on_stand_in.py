import os
import subprocess
import sys

from benchmarks.timing.results import READY, Results
from benchmarks.timing.runner import ROOT

STEPS = ["headline", "tests", "profile"]


def rows_by_first_cell(text):
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return {row[0]: row[1:] for row in rows if row}


def test_a_small_check_reaches_its_closing_tables_and_claims_no_measurement(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--scale=0.00001", "--steps", *STEPS]
    # The budget is so large that a busy machine runs into no limit.
    command += [f"--out={tmp_path}", f"--data-dir={tmp_path}", "--budget=5000"]
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT / "tests" / "stand_in" / "site"),
        "PYTEST_ADDOPTS": "tests/training/test_pruning.py",
        "LOKY_MAX_CPU_COUNT": "1",
    }
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    summary = (tmp_path / "summary.md").read_text()
    assert done.stdout.endswith(summary)
    rows = rows_by_first_cell(summary)
    assert [rows[step][0] for step in STEPS] == ["passed"] * len(STEPS)
    assert " passed" in rows["tests"][2]
    assert rows["mnist"][0].startswith("no data")

    ours = Results.load(tmp_path / "benchmarks.json").find("higgs-shape", "gpu-rf")
    assert ours.timings[READY].warm
    assert rows[f"higgs-shape: {READY}"][1:] == ["", "unmeasured", "a stand-in, not a GPU"]
    for name in ("summary.md", "benchmarks.md", "profile.md"):
        assert (tmp_path / name).read_text().startswith("**NOT A GPU MEASUREMENT")
