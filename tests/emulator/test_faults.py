"""Each fault that the emulator must catch is planted in faults.cu, beside its sound twin."""

from pathlib import Path

import numpy as np
import pytest

from gpu_rf.kernels import kernels_of, struct_dtype
from tests.emulator import EmulatedDevice, KernelFault
from tests.emulator.build import BuildError

FILE = str(Path(__file__).with_name("faults.cu"))
KERNELS = kernels_of(FILE)
POISON = 0xCBCBCBCB


def reverses(name, size, how, seed):
    emulator = EmulatedDevice(seed=seed)
    x = emulator.empty(size, np.uint32)
    emulator.launch(KERNELS[name], 1, size, x, how, shared_bytes=4 * size)
    return list(emulator.download(x)) == list(range(size))[::-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_missing_barrier_is_caught(seed):
    assert reverses("reverse_in_block", 64, 0, seed)
    assert reverses("reverse_in_warp", 32, 0, seed)
    for faulty in [
        ("reverse_in_block", 64, 1),
        ("reverse_in_block", 64, 2),
        ("reverse_in_warp", 32, 1),
    ]:
        with pytest.raises(KernelFault, match="data race"):
            reverses(*faulty, seed)


def test_blocks_warps_and_lanes_run_in_an_order_that_the_seed_settles():
    def arrivals(seed):
        emulator = EmulatedDevice(seed=seed)
        count, order = emulator.zeros(1, np.uint32), emulator.empty(37 * 64, np.uint32)
        emulator.launch(KERNELS["list_arrivals"], 37, 64, count, order)
        return emulator.download(order)

    order = arrivals(1)
    assert sorted(order) == list(range(37 * 64))
    assert list(order) == list(arrivals(1))
    assert list(order[::64] // 64) != list(arrivals(2)[::64] // 64)
    assert set(order[::64] // 32 % 2) == {0, 1}
    assert len(set(order[::32] % 32)) > 16


def test_fresh_memory_is_poisoned_for_every_block(emulator):
    assert (emulator.download(emulator.empty(5, np.uint32)) == POISON).all()
    x = emulator.zeros(6, np.uint32)
    emulator.launch(KERNELS["read_fresh_shared"], 3, 1, x, shared_bytes=4)
    assert (emulator.download(x) == POISON).all()


@pytest.mark.parametrize("index", [-1, 8, 100, 2**40])
@pytest.mark.parametrize(
    "how",
    range(8),
    ids=["global", "shared", "shared2", "dynamic", "read", "local", "atomic", "function"],
)
def test_an_access_out_of_bounds_is_caught(emulator, how, index):
    # Slices, so that the bytes beyond them are allocated.
    x, table = emulator.zeros(200, np.uint32)[4:12], emulator.zeros(200, np.uint32)[4:12]
    emulator.launch(KERNELS["touch"], 1, 1, x, table, 7, how, shared_bytes=32)
    with pytest.raises(KernelFault, match="out-of-bounds"):
        emulator.launch(KERNELS["touch"], 1, 1, x, table, index, how, shared_bytes=32)


def test_a_fault_names_the_kernel_the_line_and_the_array(emulator):
    x, table = emulator.zeros(8, np.uint32), emulator.zeros(8, np.uint32)
    line = 1 + Path(FILE).read_text().splitlines().index("  if (how == 4) *x = table[index];")
    with pytest.raises(KernelFault, match=rf"touch \(faults.cu:{line}\).*byte 36 of `table`"):
        emulator.launch(KERNELS["touch"], 1, 1, x, table, 9, 4)
    with pytest.raises(KernelFault, match="const"):
        emulator.launch(KERNELS["touch"], 1, 1, x, table, 0, 8)
    with pytest.raises(KernelFault, match="address 0x4"):
        emulator.launch(KERNELS["touch"], 1, 1, x, None, 1, 4)


def test_an_address_is_good_within_its_array_while_that_lives(emulator):
    x, table = emulator.zeros(1, np.uint32), emulator.upload(np.arange(4, dtype=np.uint32))
    source = np.array((emulator.address(table),), struct_dtype(FILE, "Source"))
    emulator.launch(KERNELS["read_at_address"], 1, 1, x, source, 3)
    assert emulator.download(x) == 3
    with pytest.raises(KernelFault, match="out-of-bounds"):
        emulator.launch(KERNELS["read_at_address"], 1, 1, x, source, 4)
    del table
    with pytest.raises(KernelFault, match="out-of-bounds"):
        emulator.launch(KERNELS["read_at_address"], 1, 1, x, source, 3)


@pytest.mark.parametrize("width", [4, 8, 16])
def test_a_misaligned_access_is_caught(emulator, width):
    x, data = emulator.zeros(1, np.uint32), emulator.zeros(64, np.uint8)
    emulator.launch(KERNELS["load_wide"], 1, 1, x, data, width, width)
    with pytest.raises(KernelFault, match="misaligned"):
        emulator.launch(KERNELS["load_wide"], 1, 1, x, data, width // 2, width)


@pytest.mark.parametrize("how", [1, 2, 3], ids=["thread ends", "warp ends", "two barriers"])
def test_a_divergent_barrier_is_caught(emulator, how):
    with pytest.raises(KernelFault, match="divergent barrier"):
        emulator.launch(KERNELS["diverge"], 2, 64, how)
    emulator.launch(KERNELS["diverge"], 2, 64, 0)


@pytest.mark.parametrize(
    ("how", "n_threads"),
    [(0, 20), *((how, 32) for how in range(1, 7))],
    ids=["short warp", "ended", "caller", "branch", "source", "two masks", "at barrier"],
)
def test_a_wrong_lane_mask_is_caught(emulator, how, n_threads):
    x = emulator.zeros(32, np.uint32)
    with pytest.raises(KernelFault, match="wrong lane mask"):
        emulator.launch(KERNELS["exchange"], 1, n_threads, x, how)
    emulator.launch(KERNELS["exchange"], 1, 32, x, 0)
    assert list(emulator.download(x)) == [lane ^ 1 for lane in range(32)]


@pytest.mark.parametrize(
    ("how", "sound", "faulty", "message"),
    [(0, 31, 32, "shift"), (1, 1, 0, "division"), (2, 4, 5, "cast")],
)
def test_arithmetic_on_which_processors_differ_is_caught(emulator, how, sound, faulty, message):
    x = emulator.zeros(1, np.uint32)
    emulator.launch(KERNELS["compute"], 1, 1, x, sound, how)
    with pytest.raises(KernelFault, match=message):
        emulator.launch(KERNELS["compute"], 1, 1, x, faulty, how)


def test_static_and_dynamic_shared_memory_share_one_limit(emulator):
    x = emulator.zeros(1, np.uint8)
    emulator.launch(KERNELS["hold_40_kilobytes"], 1, 1, x, shared_bytes=8192)
    emulator.launch(KERNELS["diverge"], 1, 64, 0, shared_bytes=49152)
    with pytest.raises(KernelFault, match="49153 bytes"):
        emulator.launch(KERNELS["hold_40_kilobytes"], 1, 1, x, shared_bytes=8193)


@pytest.mark.parametrize(
    "body",
    ["atomicAdd((u16*)x, 1);", "atomicAdd((i64*)x, 1);", "atomicMin((float*)x, 1);", "int32_t a;"],
)
def test_what_cuda_lacks_does_not_build(emulator, tmp_path, body):
    path = tmp_path / "lacking.cu"
    path.write_text(f'#include "primitives/common.cuh"\nKERNEL(1) lacking(void* x) {{ {body} }}')
    with pytest.raises(BuildError, match=r"lacking\.cu:2"):
        emulator.launch(kernels_of(str(path))["lacking"], 1, 1, None)
