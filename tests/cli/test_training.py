import errno
import json
from pathlib import Path

import numpy as np
import pytest

import gpu_rf
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.cli.jobs import ESTIMATORS
from gpu_rf.cli.training import train
from gpu_rf.io import archive
from gpu_rf.io.archive import read_archive, write_archive
from gpu_rf.training import growth
from tests.cli.support import assert_same_model, changed, write
from tests.conftest import HAS_GPU
from tests.emulator import EmulatedDevice


def test_train_ends_with_a_summary_and_writes_a_report(cli):
    printed = cli.train("--report report.json --ignore spend")
    lines = [" ".join(line.split()) for line in printed.out.splitlines()]
    report = json.loads(Path("report.json").read_text())
    expected = {"city category, 3 levels", "joined datetime", "task classification", "device cpu"}
    assert expected | {f"out-of-bag score {report['oob_score']:.6g}"} <= set(lines)
    assert "3 of 3 trees" in printed.err
    assert "\r" not in printed.err
    assert (report["seed"], report["rows"], report["peak_gpu_bytes"]) == (0, 60, None)
    assert report["versions"]["numpy"] == np.__version__
    assert not cli.train("--quiet").err


def test_a_terminal_gets_a_bar(cli, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "0/3" in cli.train().err


def test_both_backends_train_and_predict_alike(cli, cuda, monkeypatch):
    if isinstance(cuda, EmulatedDevice):
        monkeypatch.setattr(cupy_device, "peak_bytes", lambda index: cuda.peak_bytes)
    cli.train()
    cli.train("--device cuda --report report.json", out="gpu.npz")
    assert_same_model("gpu.npz")
    report = json.loads(Path("report.json").read_text())
    assert (report["device"], report["oob_score"]) == ("cuda:0", gpu_rf.load("m.npz").oob_score_)
    assert report["peak_gpu_bytes"] > 0
    assert cli.predict("--proba --device cuda") == cli.predict("--proba")


def test_every_parameter_has_an_option(cli):
    text = cli("train --help").out
    for estimator in ESTIMATORS.values():
        for name in estimator().get_params():
            assert f"--{name.replace('_', '-')}" in text


def test_options_reach_the_estimator(cli):
    cli.train(
        "--forest extra --bootstrap --max-features 1.0 --min-samples-leaf 2 --max-depth none "
        '--criterion entropy --monotonic-cst {"visits":1} --class-weight {"no":2} --no-oob-score'
    )
    model = gpu_rf.load("m.npz")
    assert type(model) is gpu_rf.ExtraTreesClassifier
    assert repr((model.max_features, model.min_samples_leaf, model.max_depth)) == "(1.0, 2, None)"
    assert (model.rules_.monotonic[2], model.class_weight) == (1, {"no": 2})
    assert not hasattr(model, "oob_score_")


def test_weights_and_several_targets(cli, shop):
    cli.train("--target member --weight visits --keep-rows")
    model = gpu_rf.load("m.npz")
    assert model.row_weights_.tolist() == [float(row[2]) for row in shop[1:]]
    assert model.feature_names_in_.tolist() == ["city", "joined", "balance", "spend"]
    assert cli.predict("--proba")[0][:2] == ["prediction_plan", "proba_plan_no"]
    assert cli.predict()[0] == ["prediction_plan", "prediction_member"]
    assert "accuracy_member" in cli.json("evaluate m.npz shop.csv")


def test_class_weights_find_labels_that_are_numbers(cli, shop):
    data = write(changed(shop, "plan", lambda plan: str(len(plan))))
    cli.train('--class-weight {"2":1.5}', data=data)
    assert gpu_rf.load("m.npz").class_weight == {2: 1.5}


def test_a_config_file_gives_options_and_the_command_line_wins(cli):
    cli.train("--ignore spend --max-features 0.5 --max-depth 2 --no-bootstrap")
    write(
        'data = "shop.csv"\ntarget = "plan"\nignore = ["spend"]\nn-estimators = 3\n'
        'max_features = 0.5\nmax_depth = 9\nbootstrap = false\nrandom_state = 0\ndevice = "cpu"',
        "job.toml",
    )
    cli("train --config job.toml --max-depth 2 --out other.npz")
    assert_same_model("other.npz")
    assert "'trees'" in cli.train("--config", write("trees = 3", "job.toml"), code=2).err
    assert "not TOML" in cli.train("--config", write("trees", "job.toml"), code=2).err


def test_the_reported_seed_grows_the_model_again(cli):
    cli.train("--random-state none")
    cli.train("--random-state", cli.json("inspect m.npz")["seed"], out="other.npz")
    assert_same_model("other.npz")


def test_a_warm_start_adds_trees(cli):
    cli.train("--n-estimators 2", out="two.npz")
    assert "1 of 1 trees" in cli.train("--warm-start two.npz", out="other.npz").err
    cli.train()
    assert_same_model("other.npz")


def test_a_warm_start_keeps_the_column_of_weights(cli):
    cli.train("--n-estimators 2 --weight visits", out="two.npz")
    cli.train("--warm-start two.npz", out="other.npz")
    cli.train("--weight visits")
    assert_same_model("other.npz")


def test_a_score_that_cannot_be_had_stops_only_a_job_that_asked_for_it(cli):
    assert "no out-of-bag score" in cli.train("--max-samples 50.0").err
    assert "ever out of bag" in cli.train("--max-samples 50.0 --oob-score", code=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--max-depth 0", "'max_depth' parameter"),
        ("--n-estimators many", "'n_estimators' parameter"),
        ("--task regression", "not a number"),
        ("--ignore cty", "Did you mean 'city'"),
        ("--weight balance", "missing or negative in data row"),
        ("--encoding klingon", "unknown encoding"),
        ("--out shop.csv", "would overwrite"),
        ("--report m.npz", "would overwrite"),
        ("--out nowhere/m.npz", "nowhere: No such file"),
        ('--class-weight {"maybe":2}', "not a label"),
        ("--colour red", "No such option"),
    ],
)
def test_bad_options_exit_with_2(cli, line, message):
    assert message in cli.train(line, code=2).err
    assert [path.name for path in Path().iterdir()] == ["shop.csv"]


def test_a_parameter_of_the_other_task_is_refused(cli):
    assert "no use for --voting" in cli.train("--voting hard", target="spend", code=2).err


def test_lack_of_memory_exits_with_3(cli, emulated_cuda):
    assert "Out of memory" in cli.train("--device cuda --max-device-memory 600", code=3).err


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_a_missing_gpu_exits_with_5_before_reading(cli):
    assert cli.train("--device cuda", code=5).err.startswith("Error: cuda:0 can't be used")


class TestCheckpoint:
    JOB = "--n-estimators 9 --checkpoint saved --report report.json"

    @pytest.fixture
    def grown(self, monkeypatch, unpaced):
        """The trees that are grown, two at a time. The numbers in `failing` interrupt."""

        def grow_batch(grower, trees):
            if set(trees) & self.failing:
                raise OSError("interrupted")
            grown.extend(trees)
            return real(grower, trees)

        grown, real, self.failing = [], growth.grow_batch, set()
        monkeypatch.setattr(growth, "grow_batch", grow_batch)
        monkeypatch.setattr(NumpyGrower, "trees_per_batch", lambda self, n_trees: 2)
        return grown

    @pytest.mark.parametrize("device", ["cpu", "cuda"])
    def test_a_job_resumes_anywhere_with_its_own_seed(self, cli, grown, emulated_cuda, device):
        job = "--n-estimators 9 --checkpoint saved --random-state none"
        self.failing = {5}
        cli.train(job, code=4)
        self.failing = set()
        assert "resumed trees     4" in cli.train(f"{job} --device {device}").out
        assert grown == list(range(9))
        resumed = gpu_rf.load("m.npz")
        cli.train("--n-estimators 9 --random-state", resumed.seed_, out="other.npz")
        assert_same_model("other.npz")
        assert resumed.oob_score_ == gpu_rf.load("other.npz").oob_score_

    def test_a_resumed_job_stops_early_where_a_whole_one_does(self, cli, grown):
        job = "--n-estimators 500 --max-depth 1 --early-stopping --n-iter-no-change 5 --tol 1"
        cli.train(job, out="other.npz")
        self.failing = {21}
        cli.train(f"{job} --checkpoint saved", code=4)
        self.failing = set()
        for _ in range(2):
            cli.train(f"{job} --checkpoint saved")
            assert Path("m.npz").read_bytes() == Path("other.npz").read_bytes()
        assert gpu_rf.load("m.npz").n_estimators_ < 500

    def test_a_damaged_part_is_grown_again(self, cli, grown):
        cli.train(self.JOB, out="other.npz")
        write("junk", "saved/trees-from-6.npz")
        write("junk", "saved/.gpu-rf-00.part")
        assert "Growing the trees from there again" in cli.train(self.JOB).err
        assert grown[9:] == [6, 7, 8]
        assert_same_model("other.npz")
        assert not list(Path("saved").glob(".*"))

    def test_a_part_for_other_classes_is_grown_again(self, cli, grown):
        def add_a_class(document):
            if document.get("first") == 6:
                document["forest"]["n_classes"] += 1

        cli.train(self.JOB, out="other.npz")
        self.edit_documents(add_a_class)
        assert "its trees are for other columns or classes" in cli.train(self.JOB).err
        assert_same_model("other.npz")

    def test_a_second_job_is_refused_and_the_first_is_unharmed(self, cli, monkeypatch):
        def files():
            return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

        def write_members(*arguments, real=archive._write_members):
            """The first job has a half-written part just now."""
            before = files()
            refusals.append(cli.train(f"{self.JOB} --max-depth 1", out="second.npz", code=2).err)
            assert files() == before
            return real(*arguments)

        refusals = []
        cli.train("--n-estimators 9", out="other.npz")
        monkeypatch.setattr(archive, "_write_members", write_members)
        cli.train(self.JOB)
        assert_same_model("other.npz")
        assert len(refusals) > 1
        assert all(text.startswith("Error: Another job is using the") for text in refusals)

    def test_a_file_system_without_locks_still_takes_a_checkpoint(self, cli, monkeypatch):
        def flock(*_):
            raise OSError(errno.ENOLCK, "No locks available")

        monkeypatch.setattr("fcntl.flock", flock)
        assert "can't be locked (No locks available)" in cli.train(self.JOB).err

    def test_a_job_that_grew_nothing_does_not_claim_the_folder(self, cli):
        cli.train(f"{self.JOB} --max-depth 0", code=2)
        cli.train(self.JOB)
        assert json.loads(Path("report.json").read_text())["resumed_trees"] == 0

    def edit_documents(self, edit):
        """Change job.json and each part, as another release would have written them."""
        edit(identity := json.loads(Path("saved/job.json").read_text()))
        write(json.dumps(identity), "saved/job.json")
        for path in Path("saved").glob("*.npz"):
            with path.open("rb") as file:
                document, arrays = read_archive(file)
            edit(document)
            write_archive(path, document, arrays)

    @pytest.mark.parametrize(("key", "line"), [("tol", "--tol 1"), ("missing", "--missing 3")])
    def test_an_option_newer_than_the_job_differs_only_when_set(self, cli, key, line):
        cli.train(self.JOB)
        self.edit_documents(lambda document: document["job"].pop(key))
        assert "resumed trees     9" in cli.train(self.JOB).out
        assert f"differs in: {key}." in cli.train(f"{self.JOB} {line}", code=2).err

    def test_a_part_in_a_later_format_is_not_overwritten(self, cli):
        cli.train(self.JOB)
        job = Path("saved/job.json").read_text()
        self.edit_documents(lambda document: document.update(format_version=99))
        assert "job.json can't be loaded" in cli.train(self.JOB, code=2).err
        write(job, "saved/job.json")
        assert "Upgrade gpu-rf" in cli.train(self.JOB, code=2).err

    def test_a_job_is_stored_by_public_names(self, cli):
        cli.train(self.JOB)
        keys = json.loads(Path("saved/job.json").read_text())["job"].keys()
        options = {name[2:].replace("-", "_") for option in train.params for name in option.opts}
        public = options | gpu_rf.RandomForestClassifier().get_params().keys()
        assert keys - public == {"data", "estimator"}

    def test_another_job_is_refused(self, cli, shop):
        cli.train(self.JOB)
        before = {path: path.read_bytes() for path in Path("saved").iterdir()}
        for line, difference in {
            "--max-depth 3": "max_depth",
            "--random-state 1": "random_state",
            "--ignore city": "ignore",
            "--missing 3": "missing",
        }.items():
            assert f"differs in: {difference}." in cli.train(f"{self.JOB} {line}", code=2).err
        data = write(changed(shop, "visits", lambda _: "99", 7))
        assert "differs in: data." in cli.train(self.JOB, data=data, code=2).err
        assert before == {path: path.read_bytes() for path in Path("saved").iterdir()}
