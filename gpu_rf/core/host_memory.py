"""Refuse arrays that the host cannot hold. Linux would grant the memory, and kill the process."""

import os
from pathlib import Path

# A container's limit, under version 2 and version 1 of control groups.
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Every host has this much, so small fits read no files.
ALWAYS_THERE_BYTES = 64 * 2**20


class FitTooLargeError(MemoryError):
    """A fit cannot work in the memory that it has. The message says what would."""


def host_memory() -> float:
    """The most bytes that this process could ever hold."""
    if not hasattr(os, "sysconf"):  # Windows refuses the allocation itself.
        return float("inf")
    limits = [Path(name).read_text().strip() for name in CONTAINER_LIMITS if Path(name).exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit != "max")])


def require_host_memory(
    shape: tuple[int, ...], code_bytes: int | None = None, n_copies: int = 1
) -> None:
    """Refuse codes that the host can't hold. `code_bytes` is None until X is summarised."""
    n_rows, n_features = shape
    needed = n_rows * n_features * (code_bytes or 1) * n_copies
    if needed > ALWAYS_THERE_BYTES and needed > (limit := host_memory()):
        wider = "" if code_bytes else ", or twice that if a feature has over 256 values"
        copies = ", and a fit on the CPU holds them twice" if n_copies > 1 else ""
        raise FitTooLargeError(
            f"Binned, X of {n_rows:,} rows and {n_features:,} features needs about "
            f"{as_size(needed)} of host memory{wider}, and there is {as_size(limit)}. Every entry "
            f"takes a code, zeros too{copies}. Use fewer rows or features."
        )


def require_room(n_bytes: int, what: str, cure: str = "") -> None:
    """Refuse a result that the host can't hold. `what` names it, in the plural."""
    if n_bytes > ALWAYS_THERE_BYTES and n_bytes > (limit := host_memory()):
        message = f"{what} need {as_size(n_bytes)} of host memory, and there is {as_size(limit)}."
        raise MemoryError(f"{message} {cure}".rstrip())


def as_size(n_bytes: float) -> str:
    """Write a size, rounded up, in the form that `max_device_memory` takes."""
    power, unit = (30, "GiB") if n_bytes >= 2**30 else (20, "MiB")
    return f"{-(-10 * n_bytes // 2**power) / 10:.1f} {unit}"
