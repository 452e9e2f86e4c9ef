import gc

import numpy as np
import pytest


@pytest.fixture
def cupy():
    """With empty pools before and after, so that no test meets another's blocks."""
    import cupy

    def empty_pools():
        gc.collect()
        for index in range(cupy.cuda.runtime.getDeviceCount()):
            with cupy.cuda.Device(index):
                cupy.get_default_memory_pool().free_all_blocks()

    empty_pools()
    yield cupy
    empty_pools()


@pytest.fixture
def data():
    """300 rows of 5 features, the last with four values, and three classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5)).astype(np.float32)
    X[:, 4] = rng.integers(4, size=300) * 10
    return X, np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
