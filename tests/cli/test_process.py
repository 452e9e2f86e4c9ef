"""The installed command, in a process of its own, with real signals."""

import json
import pickle
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from gpu_rf.cli import commands, main
from tests.cli.support import changed, write

COMMAND = Path(sys.executable).with_name("gpu-rf")
pytestmark = pytest.mark.skipif(not COMMAND.exists(), reason="needs gpu-rf to be installed")

JOB = "train big.npz --target y --out m.npz --device cpu --n-jobs 1 --max-depth 1 --random-state 0"


def start(line, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([COMMAND, *line.split()], **pipes, **options)


def stop_when(process, is_due, number):
    """Its exit code and what it logged."""
    try:
        while not is_due():
            assert process.poll() is None, process.communicate()
            time.sleep(0.002)
        process.send_signal(number)
        errors = process.communicate(timeout=20)[1]
        return process.returncode, errors
    finally:
        process.kill()


def parts():
    return set(Path("saved").glob("trees-*"))


def test_every_command_works(cli):
    def check(process, codes=(0,)):
        printed, logged = process.communicate(timeout=120)
        assert process.returncode in codes, logged
        return printed

    job = "shop.csv --target plan --ignore city --ignore joined"
    job += " --n-estimators 8 --random-state 0 --device cpu"
    assert "out-of-bag score" in check(start(f"train {job} --out m.npz --report r.json"))
    lines = {
        "predict": "m.npz shop.csv --keep plan --out p.parquet",
        "evaluate": "m.npz shop.csv --json",
        "importance": "m.npz shop.csv --json",
        "select": f"{job} --json",
        "shap": "m.npz shop.csv --out s.parquet",
        "inspect": "m.npz --json",
        "export": "m.npz --format sklearn --float32 --out m.pickle",
        "doctor": "",
    }
    assert {"train", *lines} == set(commands.gpu_rf.commands)
    running = {name: start(f"{name} {line}") for name, line in lines.items()}
    assert "works" in check(running.pop("doctor"), (0, commands.Exit.NO_GPU))
    printed = {name: json.loads(check(process) or "null") for name, process in running.items()}

    plans, predicted = pq.read_table("p.parquet").to_pydict().values()
    assert printed["evaluate"]["accuracy"] == np.mean(np.equal(plans, predicted)) > 0.9
    assert printed["importance"][0]["feature"] == "visits"
    assert "visits" in printed["select"]["selected"]
    shares = sum(column.to_numpy() for column in pq.read_table("s.parquet").columns[2:])
    np.testing.assert_allclose(shares.reshape(60, 2).sum(axis=1), 1)
    assert printed["inspect"].items() <= json.loads(Path("r.json").read_text()).items()
    assert len(pickle.loads(Path("m.pickle").read_bytes())) == 8


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_does_not_wait_for_a_batch_of_trees_and_frees_the_folder(cli, number, code):
    """The grower here never ends its second batch."""
    script = """
import sys, pathlib, numpy
from gpu_rf.training import growth
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.cli.main import main

def grow_batch(grower, trees, real=growth.grow_batch):
    while trees.start:
        pathlib.Path("busy").touch()
        numpy.sort(numpy.random.random(10**6))
    return real(grower, trees)

growth.grow_batch, NumpyGrower.trees_per_batch = grow_batch, lambda *_: 1
sys.exit(main())
"""
    job = "train shop.csv --target plan --out m.npz --device cpu --n-jobs 1 --checkpoint saved"
    process = subprocess.Popen([sys.executable, "-c", script, *job.split()])

    def holds_the_folder():
        return Path("busy").exists() and "Another job is using" in cli(job, code=2).err

    assert stop_when(process, holds_the_folder, number)[0] == code
    cli(f"{job} --report r.json")
    assert json.loads(Path("r.json").read_text())["resumed_trees"] == 1


def test_a_job_survives_each_signal_and_gives_the_same_file(cli):
    rng = np.random.default_rng(0)
    X = rng.integers(9, size=(100_000, 2), dtype=np.uint8)
    np.savez("big.npz", X=X, y=X.sum(axis=1) + rng.integers(4, size=len(X)) > 9)
    job = f"{JOB} --n-estimators 160 --no-oob-score"
    cli(job)
    expected = Path("m.npz").read_bytes()
    write("earlier", "m.npz")

    for number, code in (signal.SIGTERM, 143), (signal.SIGKILL, -9), (signal.SIGINT, 130):
        before, process = parts(), start(f"{job} --checkpoint saved")
        found, errors = stop_when(process, lambda before=before: parts() > before, number)
        assert found == code
        assert Path("m.npz").read_text() == "earlier"
        if number != signal.SIGKILL:
            assert errors.endswith(f"Stopped by {number.name}.\n")
            assert not list(Path().rglob("*.part"))

    process = start(f"{job} --checkpoint saved")
    assert "resumed trees" in process.communicate()[0]
    assert (process.returncode, Path("m.npz").read_bytes() == expected) == (0, True)


def test_a_stopped_or_failed_prediction_leaves_no_file(cli, shop):
    cli.train()
    write([*shop, *shop[1:] * 5000, *changed(shop, "visits", lambda _: "many")[1:]])
    before, line = set(Path().iterdir()), "predict m.npz other.csv --out p.csv --device cpu"
    assert stop_when(start(line), lambda: any(Path().glob("*.part")), signal.SIGTERM)[0] == 143
    assert set(Path().iterdir()) == before

    # The reader is still at work on later blocks when this one fails.
    write([*changed(shop, "visits", lambda _: "many"), *shop[1:] * 5000])
    process = start(line)
    assert process.communicate(timeout=60)[1].startswith("Error: Column 'visits' has 'many'")
    assert (process.returncode, set(Path().iterdir())) == (2, before)


def test_a_full_disk_loses_no_earlier_model_or_checkpoint(cli):
    def allow_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    cli.train("--checkpoint saved")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    line = "train shop.csv --target plan --out m.npz --checkpoint saved"
    process = start(
        f"{line} --n-estimators 3 --random-state 0 --device cpu", preexec_fn=allow_small_files
    )
    assert process.communicate()[1].endswith("Error: m.npz: File too large.\n")
    assert process.returncode == 4
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_without_its_extra_the_command_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setattr(main, "find_spec", lambda name: None)
    assert main.main() == 1
    assert "pip install 'gpu-rf[cli]'" in capsys.readouterr().err
