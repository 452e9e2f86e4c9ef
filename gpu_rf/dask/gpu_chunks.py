"""Let chunks that are CuPy arrays move between workers.

Dask's own way to send them needs RMM, or a Numba that can reach CUDA. Without one, the receiver
asks again for ever. CuPy arrays also pickle, and Dask falls back on that if it knows no other way.
"""

from importlib.util import find_spec
from typing import Any

from distributed.protocol import dask_serialize


def let_cupy_chunks_move(client: Any) -> None:
    # A worker that has just been lost sends nothing anyway.
    client.run(_pickle_cupy_arrays, on_error="ignore")


def _pickle_cupy_arrays() -> None:
    if not find_spec("rmm"):
        dask_serialize.register_lazy("cupy", lambda: None)
