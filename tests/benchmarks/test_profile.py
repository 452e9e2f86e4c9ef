from contextlib import contextmanager, nullcontext

import pytest

from benchmarks import profile
from benchmarks.gpu.timeline import Span
from gpu_rf.backends.cuda import cupy_device


@pytest.fixture
def ranges(emulated_cuda, monkeypatch):
    """The NVTX ranges that were opened. Every launch seems to take a millisecond."""
    names = []

    @contextmanager
    def timed_launches():
        times, before = [], emulated_cuda.launches.copy()
        yield times
        times += [(name, 0.001) for name in (emulated_cuda.launches - before).elements()]

    monkeypatch.setattr(cupy_device, "timed_launches", timed_launches)
    monkeypatch.setattr(cupy_device, "nvtx_range", lambda name: nullcontext(names.append(name)))
    monkeypatch.setattr(profile.machine, "gpu_name", lambda: "Stand-in GPU")
    monkeypatch.setattr(profile, "COPY_BYTES", 2**16)
    return names


def test_every_launch_stage_and_level_is_accounted_for(ranges, emulated_cuda, tmp_path):
    args = ["--cases", "mnist", "small", "--scale=0.005", "--trees=2"]
    assert profile.main([*args, f"--data-dir={tmp_path}", f"--out={tmp_path}"]) == 0
    report = (tmp_path / "profile.md").read_text()
    assert report.startswith("**NOT A GPU MEASUREMENT")
    tables = report.strip().split("\n\n")[-3:]
    stages, kernels, depths = (
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]
        for text in tables
    )
    assert {"encode", "draw_bags", "find_splits", "collect", "predict"} < {row[0] for row in stages}
    # One of the three runs is timed.
    assert {name: 3 * int(n) for name, n, *_ in kernels} == emulated_cuda.launches
    assert all(time == f"{n} ms" for _, n, time, _ in kernels)
    assert len(depths) > 2
    assert [f"partition {row[0]}" for row in depths] == [r for r in ranges if "partition" in r]


def test_the_summary_counts_the_predictor_but_not_the_prediction():
    spans = [Span("encode", None, 1), Span("predictor", None, 2), Span("predict", None, 4)]
    spans[0].kernels.append(("bin", 0.5))
    text = profile.markdown("case", profile.Profile(spans, []), bandwidth=1)
    assert "A model ready to predict takes 3 s" in text


@pytest.mark.gpu
def test_events_time_the_kernels_of_a_real_card(tmp_path):
    assert profile.main(["--cases=small", "--scale=0.1", "--trees=2", f"--out={tmp_path}"]) == 0
    assert "| find_splits" in (tmp_path / "profile.md").read_text()
