"""`importance`, `select`, `inspect`, `export` and `doctor`."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pynvml
import pytest

import gpu_rf
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.cli import doctor
from tests.cli.support import changed, write
from tests.conftest import HAS_GPU


def test_importance_is_the_librarys(cli, shop):
    cli.train("--n-estimators 8")
    frame = pd.read_csv("shop.csv", parse_dates=["joined"])
    model = gpu_rf.load("m.npz")
    shuffled = gpu_rf.oob_permutation_importance(model, frame, frame["plan"]).importances_mean
    for data, expected in ("", model.feature_importances_), ("shop.csv", shuffled):
        ranked = cli.json(f"importance m.npz {data}")
        assert ranked[0]["feature"] == "visits"
        assert [row["importance"] for row in ranked] == sorted(expected, reverse=True)
    assert cli("importance m.npz").out.split()[:3] == ["feature", "importance", "visits"]
    other = write(changed(shop, "visits", lambda _: "1"))
    assert "training data" in cli(f"importance m.npz {other}", code=2).err


def test_select_writes_a_model_of_the_kept_features(cli):
    job = "select shop.csv --target plan --n-estimators 8 --random-state 0 --device cpu --step 2"
    result = cli.json(f"{job} --out m.npz")
    assert result["selected"] == ["visits"]
    assert [step["features"] for step in result["rounds"]] == [6, 4, 2, 1]
    assert cli.json("evaluate m.npz shop.csv")["accuracy"] == 1
    assert "best" in cli(f"{job} --min-features-to-select 4").out


def test_importance_takes_a_scorer_and_gives_p_values(cli):
    cli.train("--n-estimators 8")
    frame, options = pd.read_csv("shop.csv"), {"scoring": "roc_auc", "n_refits": 3}
    found = gpu_rf.oob_permutation_importance(gpu_rf.load("m.npz"), frame, frame["plan"], **options)
    first = cli.json("importance m.npz shop.csv --scoring roc_auc --n-refits 3")[0]
    assert first == {
        "feature": "visits",
        "importance": max(found.importances_mean),
        "p_value": 0.25,
    }
    assert "need DATA" in cli("importance m.npz --n-refits 3", code=2).err
    assert "for classification" in cli("importance m.npz shop.csv --scoring r2", code=2).err


def test_a_selection_from_noise_shows_no_score_as_honest(cli):
    rng = np.random.default_rng(0)
    np.savez("noise.npz", X=rng.normal(size=(40, 60)), y=np.arange(40) % 2)
    job = "select noise.npz --target y --n-estimators 15 --random-state 0 --device cpu --step 0.5"
    result = cli.json(f"{job} --scoring accuracy --oob-score --out m.npz")
    assert min(step["oob_error"] for step in result["rounds"]) < 0.4  # The truth is 0.5.
    assert result["scoring"] == "accuracy" and "optimistic" in result["note"]
    printed = cli(f"{job} --min-features-to-select 30").out
    assert "optimistic" in printed and "out-of-bag" not in printed
    assert "out-of-bag" not in cli("inspect m.npz").out
    assert cli.json("inspect m.npz")["oob_score"] is None


def test_train_names_its_scorer(cli):
    assert "out-of-bag roc_auc" in cli.train("--oob-scorer roc_auc").out
    model = gpu_rf.load("m.npz")
    is_seen = ~np.isnan(model.oob_curve_)
    assert (model.oob_score, is_seen.tolist()) == ("roc_auc", [False, False, True])
    assert "contradict" in cli.train("--oob-scorer roc_auc --no-oob-score", code=2).err
    assert "Did you mean 'roc_auc'" in cli.train("--scoring rocauc", code=2).err


def test_inspect(cli):
    cli.train("--max-depth 2")
    facts = cli.json("inspect m.npz")
    assert (facts["classes"], facts["target"], facts["trees"]) == (["no", "yes"], ["plan"], 3)
    assert "max_depth=2" in cli("inspect m.npz").out


@pytest.mark.parametrize("kind", ["sklearn", "onnx", "treelite"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_an_export_predicts_alike(cli, kind):
    X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    model = gpu_rf.RandomForestRegressor(2, device="cpu").fit(X, X[:, 0])
    model.save("m.npz")
    runtime = pytest.importorskip({"onnx": "onnxruntime"}.get(kind, kind))
    cli(f"export m.npz --format {kind} --out exported" + " --float32" * (kind == "onnx"))
    if kind == "sklearn":
        found = pickle.loads(Path("exported").read_bytes()).predict(X)
    elif kind == "onnx":
        (found,) = runtime.InferenceSession("exported").run(None, {"X": X})
    else:
        found = runtime.gtil.predict(runtime.Model.deserialize("exported"), X)
    np.testing.assert_allclose(found.ravel(), model.predict(X), rtol=1e-5)


def test_what_a_format_cannot_hold_is_refused(cli):
    cli.train()
    assert "Error" in cli("export m.npz --format sklearn --out exported", code=2).err
    assert not Path("exported").exists()


class TestDoctor:
    @pytest.fixture(autouse=True)
    def small_trial(self, monkeypatch):
        monkeypatch.setattr(doctor, "TRIAL_ROWS", 40)

    @pytest.fixture
    def card(self, emulated_cuda, monkeypatch):
        answers = {
            "nvmlInit": None,
            "nvmlShutdown": None,
            "nvmlSystemGetDriverVersion": "580.1",
            "nvmlDeviceGetCount": 1,
            "nvmlDeviceGetHandleByIndex": 0,
            "nvmlDeviceGetCudaComputeCapability": (9, 0),
            "nvmlDeviceGetName": "Card",
            "nvmlDeviceGetMemoryInfo": SimpleNamespace(free=2**30, total=2**31),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(cupy_device, "count_gpus", lambda: 1)

    def test_a_sound_gpu_passes(self, cli, card):
        out = cli("doctor").out
        assert "Card, compute capability 9.0, 1.0 of 2.0 GiB free" in out
        assert "grows and predicts as the CPU does" in out

    def test_a_gpu_that_computes_wrongly_fails(self, cli, card, monkeypatch):
        encode = CudaBackend.encode
        monkeypatch.setattr(CudaBackend, "encode", lambda own, X, *rest: encode(own, -X, *rest))
        assert "other results than the CPU" in cli("doctor", code=5).err

    @pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
    def test_with_no_gpu_it_says_what_to_check(self, cli):
        printed = cli("doctor", code=5)
        assert "works" in printed.out
        assert "nvidia-smi" in printed.err

    @pytest.mark.gpu
    def test_the_real_gpu_passes(self, cli):
        assert "grows and predicts as the CPU does" in cli("doctor").out
