"""A GPU's memory as CuPy hands it out: how much is free, a budget, and giving it back.

Arrays come from the allocator that the program has given CuPy. That is CuPy's own pool, unless a
library such as cuML has installed another.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpu_rf.core.arrays import divide_up

Allocator = Callable[[int], Any]

# Freed memory up to this stays in the pool between calls. Small fits and predictions would
# otherwise spend much of their time in `cudaMalloc` and `cudaFree`.
KEPT_BYTES = 256 * 2**20
# CuPy's pool rounds sizes up to this.
_GRANULE = 512
_CUDA_OUT_OF_MEMORY = 2
# How closely the room in another library's pool is measured: a share of it, and the least step.
_PROBE_SHARE, _PROBE_BYTES = 1 / 16, 2**20


def free_bytes() -> int:
    """What the current allocator can still hand out on the current GPU."""
    import cupy

    allocator = callers_allocator()
    free, total = cupy.cuda.runtime.memGetInfo()
    if (pool := _pool_behind(allocator)) is None:
        return int(free + _largest_cached_block(allocator, free, total - free))
    unclaimed = _unclaimed_bytes(pool, free)
    if 8 * pool.free_bytes() <= unclaimed:  # Too little for its fragments to matter.
        return int(unclaimed + pool.free_bytes())
    pool.free_all_blocks()
    # What is left lies between live arrays. One such fragment has at least the mean size.
    fragment = pool.free_bytes() // max(pool.n_free_blocks(), 1)
    return int(_unclaimed_bytes(pool, cupy.cuda.runtime.memGetInfo()[0]) + fragment)


def callers_allocator() -> Allocator:
    """The calling thread's allocator, without any budget of ours."""
    import cupy

    allocator: Allocator = cupy.cuda.get_allocator()
    return allocator.unlimited if isinstance(allocator, _LimitedAllocator) else allocator


def _pool_behind(allocator: Allocator) -> Any:
    """The CuPy pool whose `malloc` this allocator is, or None."""
    import cupy

    owner = getattr(allocator, "__self__", None)
    return owner if isinstance(owner, cupy.cuda.MemoryPool) else None


def _unclaimed_bytes(pool: Any, free: int) -> int:
    """What a pool may still take, of the bytes that the driver has free."""
    limit = pool.get_limit()
    return max(0, min(free, limit - pool.total_bytes())) if limit else free


def _largest_cached_block(allocator: Allocator, free: int, taken: int) -> int:
    """Ask an allocator for blocks, to learn how much of the GPU's `taken` memory it holds idle.

    Only blocks larger than what the driver has `free` are asked for, since a smaller one could make
    a pool grow for good. So this is 0 for a pool that holds less than that.
    """
    largest, low, high = 0, free, taken
    while high - low > max(_PROBE_SHARE * high, _PROBE_BYTES):
        middle = (low + high) // 2
        if _can_allocate(allocator, middle):
            largest = low = middle
        else:
            high = middle
    return largest


def _can_allocate(allocator: Allocator, n_bytes: int) -> bool:
    try:
        allocate(allocator, n_bytes)
    except MemoryError:
        return False
    return True


def allocate(allocator: Allocator, n_bytes: int) -> Any:
    """Call an allocator. One with no pool raises CUDA's error, which becomes `MemoryError`."""
    from cupy.cuda import runtime

    try:
        return allocator(n_bytes)
    except runtime.CUDARuntimeError as error:
        if error.status != _CUDA_OUT_OF_MEMORY:
            raise
        raise MemoryError(f"Out of memory allocating {n_bytes:,} bytes") from None


class Budget:
    """Counts what one handle holds of a GPU's memory, and refuses to pass a limit."""

    def __init__(self, limit: int) -> None:
        self.limit = self.free_bytes = limit
        # Reentrant, because the garbage collector may end a lease while this is held.
        self.lock = threading.RLock()

    def lease(self, allocator: Allocator, n_bytes: int) -> Any:
        from cupy import cuda

        rounded = divide_up(n_bytes, _GRANULE) * _GRANULE
        with self.lock:
            if rounded > self.free_bytes:
                raise MemoryError(
                    f"Out of memory allocating {rounded:,} bytes: {self.free_bytes:,} are left "
                    f"of max_device_memory={self.limit:,}"
                )
            lease = _Lease(self, allocate(allocator, n_bytes), rounded)
        memory = cuda.UnownedMemory(lease.memory.ptr, n_bytes, lease, lease.memory.device_id)
        return cuda.MemoryPointer(memory, 0)


class _Lease:
    """Charges memory to a budget until it is freed. CuPy's memory takes no weak reference."""

    def __init__(self, budget: Budget, memory: Any, n_bytes: int) -> None:
        self._budget, self.memory, self._n_bytes = budget, memory, n_bytes
        budget.free_bytes -= n_bytes

    def __del__(self) -> None:
        with self._budget.lock:
            self._budget.free_bytes += self._n_bytes


class _LimitedAllocator:
    def __init__(self, unlimited: Allocator, budget: Budget | None) -> None:
        self.unlimited, self._budget = unlimited, budget

    def __call__(self, n_bytes: int) -> Any:
        if self._budget is None:
            return allocate(self.unlimited, n_bytes)
        return self._budget.lease(self.unlimited, n_bytes)


class PoolUse:
    """How far our work has made one CuPy pool grow on one GPU. Use it with that GPU current."""

    def __init__(self, pool: Any) -> None:
        self.grown_bytes = self.peak_bytes = 0
        self._pool, self._n_users, self._last_size = pool, 0, 0
        self._lock = threading.Lock()

    def add_users(self, change: int) -> None:
        with self._lock:
            self._measure(is_ours=self._n_users > 0)
            self._n_users += change

    def give_back(self) -> None:
        """Return freed memory to the driver, if there is much of it and no thread is at work."""
        with self._lock:
            if not self._n_users and min(self.grown_bytes, self._pool.free_bytes()) > KEPT_BYTES:
                self._measure(is_ours=False)
                self._pool.free_all_blocks()
                self._measure(is_ours=True)

    def _measure(self, is_ours: bool) -> None:
        """Note the pool's size. `is_ours` says whether our work made the latest change."""
        size = self._pool.total_bytes()
        self.grown_bytes = min(max(self.grown_bytes + is_ours * (size - self._last_size), 0), size)
        self.peak_bytes, self._last_size = max(self.peak_bytes, size), size


# By GPU and pool.
pool_uses: dict[tuple[int, Any], PoolUse] = {}


@contextmanager
def allocating(index: int, budget: Budget | None) -> Iterator[None]:
    """Put all that this thread allocates on the current GPU, sorts' workspace too, on `budget`."""
    import cupy

    allocator = callers_allocator()
    with cupy.cuda.using_allocator(_LimitedAllocator(allocator, budget)):
        if (pool := _pool_behind(allocator)) is None:
            yield
            return
        use = pool_uses.get((index, pool)) or pool_uses.setdefault((index, pool), PoolUse(pool))
        use.add_users(1)
        try:
            yield
        finally:
            use.add_users(-1)


if hasattr(os, "register_at_fork"):  # A child can't call CUDA to give anything back.
    os.register_at_fork(after_in_child=pool_uses.clear)
