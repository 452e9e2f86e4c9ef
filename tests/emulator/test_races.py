"""Each kind of data race is planted in races.cu, beside its sound twin."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from gpu_rf.kernels import kernels_of
from tests.emulator import EmulatedDevice, KernelFault

FILE = Path(__file__).with_name("races.cu")
KERNELS = kernels_of(str(FILE))
READ, WRITE, ATOMIC, SYNC_WARP, SYNC_BLOCK = range(5)


def line_of(text):
    (line,) = (n for n, line in enumerate(FILE.read_text().splitlines(), 1) if text in line)
    return line


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("grid", [(1, 2), (1, 64), (2, 1)], ids=["lanes", "warps", "blocks"])
@pytest.mark.parametrize("name", ["count", "raise_flag", "keep_greatest", "write_own_byte"])
def test_a_race_in_global_memory_is_caught(name, grid, seed):
    emulator = EmulatedDevice(seed=seed)
    emulator.launch(KERNELS[name], *grid, emulator.zeros(16, np.uint32), False)
    with pytest.raises(KernelFault, match="data race"):
        emulator.launch(KERNELS[name], *grid, emulator.zeros(16, np.uint32), True)


@pytest.mark.parametrize("seed", range(4))
def test_a_race_names_the_kernel_both_lines_both_threads_and_the_array(seed):
    emulator = EmulatedDevice(seed=seed)
    x = emulator.zeros(3, np.uint32)
    emulator.launch(KERNELS["pass_in_block"], 3, 64, x, False)
    with pytest.raises(KernelFault) as fault:
        emulator.launch(KERNELS["pass_in_block"], 1, 64, x, True)
    accesses = [("write", 0, line_of("message = 1")), ("read", 63, line_of("= message;"))]
    assert str(fault.value) in [
        f"pass_in_block (races.cu:{line}), block 0, thread {thread}: data race between this {kind} "
        f"and the {other_kind} by block 0, thread {other_thread} (races.cu:{other_line}) "
        "at byte 0 of `pass_in_block::message`, the nearest array, which has 4"
        for (kind, thread, line), (other_kind, other_thread, other_line) in (
            itertools.permutations(accesses)
        )
    ]


def test_a_race_between_blocks_names_both_and_the_line_of_the_atomic(emulator):
    with pytest.raises(KernelFault, match="`greatest`") as fault:
        emulator.launch(KERNELS["keep_greatest"], 2, 1, emulator.zeros(1, np.uint32), True)
    assert sorted(re.findall(r"block (\d)", str(fault.value))) == ["0", "1"]
    assert f"races.cu:{line_of('atomicMax')})" in str(fault.value)


@pytest.mark.parametrize(
    "how", range(1, 6), ids=["shuffle", "ballot", "match", "reduce", "half warps"]
)
def test_only_a_warp_barrier_orders_the_lanes(emulator, how):
    x = emulator.zeros(1, np.uint32)
    emulator.launch(KERNELS["pass_in_warp"], 1, 32, x, 0, shared_bytes=8)
    with pytest.raises(KernelFault, match=r"data race .* byte 4 of dynamic shared memory"):
        emulator.launch(KERNELS["pass_in_warp"], 1, 32, x, how, shared_bytes=8)


def test_a_const_argument_races_with_one_that_overlaps_it(emulator):
    x = emulator.zeros(65, np.uint32)
    emulator.launch(KERNELS["copy"], 1, 64, x[:64], x[:64])
    with pytest.raises(KernelFault, match="data race"):
        emulator.launch(KERNELS["copy"], 1, 64, x[:64], x[1:])


def test_a_struct_is_watched_from_its_first_byte_to_its_last(emulator):
    # In one of the two arrays, the struct lies across two pages of the detector's shadow memory.
    whole = emulator.zeros(512, np.uint32)
    for words in (whole, whole[128:]):
        for index in (254, 258):
            emulator.launch(KERNELS["overwrite_struct"], 1, 2, words, index)
        for index in (255, 256, 257):
            with pytest.raises(KernelFault, match=f"data race .* byte {4 * index} of `words`"):
                emulator.launch(KERNELS["overwrite_struct"], 1, 2, words, index)


class Step(NamedTuple):
    action: int
    thread: int = 0
    offset: int = 0
    n_bytes: int = 0


def random_script(rng):
    """A few accesses to 8 bytes, with barriers among them, for two blocks of two warps."""
    threads = rng.choice([0, 1, 2, 32, 33, 64, 65], rng.integers(2, 4), replace=False)
    for action in rng.choice(5, rng.integers(3, 10), p=rng.dirichlet([3, 1, 2, 2, 2])):
        n_bytes = 4 if action == ATOMIC else rng.choice([1, 4, 8])
        offset = rng.choice(range(0, 8, n_bytes))
        yield Step(action, rng.choice(threads), offset, n_bytes)


def has_race(script, is_global):
    """The definition of a race, tried on every pair of steps."""
    for (i, one), (j, other) in itertools.combinations(enumerate(script), 2):
        actions, between = {one.action, other.action}, {step.action for step in script[i:j]}
        if actions & {SYNC_WARP, SYNC_BLOCK} or actions in ({READ}, {ATOMIC}):
            continue
        if one.offset + one.n_bytes <= other.offset or other.offset + other.n_bytes <= one.offset:
            continue
        if one.thread // 64 != other.thread // 64:
            is_concurrent = is_global
        elif one.thread // 32 != other.thread // 32:
            is_concurrent = SYNC_BLOCK not in between
        else:
            is_concurrent = one.thread != other.thread and not between & {SYNC_WARP, SYNC_BLOCK}
        if is_concurrent:
            return True
    return False


@pytest.mark.parametrize("is_global", [True, False], ids=["global", "shared"])
def test_the_verdict_is_the_definitions_in_any_order_of_threads(emulator, monkeypatch, is_global):
    # Looking up a fault's lines takes a process, and here there are thousands of faults.
    monkeypatch.setattr("tests.emulator.launcher._Library.source_lines", lambda *_: "")
    memory = emulator.zeros(8, np.uint8) if is_global else None

    def is_caught(script):
        steps = emulator.upload(np.array(script, np.uint32))
        try:
            emulator.launch(KERNELS["play"], 2, 64, steps, len(script), memory, shared_bytes=8)
        except KernelFault as fault:
            assert "data race" in str(fault)
            return True
        return False

    rng = np.random.default_rng(0)
    scripts = [list(random_script(rng)) for _ in range(1000)]
    verdicts = [has_race(script, is_global) for script in scripts]
    assert 200 < sum(verdicts) < 800
    for script, verdict in zip(scripts, verdicts, strict=True):
        # Each launch has another seed, and so another order.
        assert [is_caught(script) for _ in range(3)] == [verdict] * 3, script
