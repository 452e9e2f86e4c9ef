"""Stand-in GPUs under the real, unchanged CuPy, for a machine that has none.

CuPy's pool, streams, events, argument packing, DLPack and NVRTC are the real ones. What they ask of
the CUDA runtime and driver is answered here, and kernels run in the emulator. With `site/` on
PYTHONPATH, every process gets the stand-in when it first imports CuPy. See docs/testing.md.
"""

import os
from pathlib import Path

KERNEL_CACHE = Path(__file__).parents[2] / "build" / "stand_in" / "kernels"


def install() -> None:
    """Call it before CuPy is imported."""
    # `launches` learns from CuPy's cache which source a cubin came from.
    os.environ.setdefault("CUPY_CACHE_DIR", str(KERNEL_CACHE))
    os.environ["CUPY_CACHE_SAVE_CUDA_SOURCE"] = "1"

    # Importing these registers their entry points.
    from tests.stand_in import entry_points, gpus, launches, memory, streams, thrust  # noqa: F401

    entry_points.replace_cudas()
    thrust.replace_cupys()
