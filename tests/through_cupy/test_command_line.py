import json
import subprocess
import sys

import numpy as np
import pytest

import gpu_rf
from tests.estimators.support import assert_same_trees

pytestmark = pytest.mark.gpu
pytest.importorskip("click")
pytest.importorskip("pyarrow")


def test_a_new_process_trains_and_predicts_as_on_the_cpu(data, tmp_path):
    def run(line):
        command = [sys.executable, "-m", "gpu_rf.cli", *line.split()]
        subprocess.run(command, cwd=tmp_path, check=True)

    np.savez(tmp_path / "data.npz", X=data[0], y=data[1])
    for device in ("cpu", "cuda"):
        options = f"--n-estimators 3 --random-state 0 --report report.json --device {device}"
        run(f"train data.npz --target y --task classification --out {device}.npz {options}")
        run(f"predict {device}.npz data.npz --proba --out {device}.csv --device {device}")
    assert_same_trees(gpu_rf.load(tmp_path / "cuda.npz"), gpu_rf.load(tmp_path / "cpu.npz"))
    assert (tmp_path / "cuda.csv").read_text() == (tmp_path / "cpu.csv").read_text()
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["device"] == "cuda:0" and report["peak_gpu_bytes"] > 0
