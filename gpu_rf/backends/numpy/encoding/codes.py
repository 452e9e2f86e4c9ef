"""A hash of the codes. The twin of `fingerprint` in kernels/encoding/codes.cu."""

import numpy as np

from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.streams import stream

ITEMS_AT_ONCE = 2**15


def fingerprint(codes: HostCodes) -> int:
    """A 64-bit hash: of the representatives in its high half, and of the codes in its low."""
    row_factors = (stream(0, np.arange(codes.n_rows)) | 1).astype(np.uint32)
    feature_factors = stream(1, np.arange(codes.n_features)).astype(np.uint32) | 1
    by_feature = np.einsum("fr,r->f", codes.columns, row_factors, dtype=np.uint32)
    of_codes = int((by_feature * feature_factors).sum(dtype=np.uint32))
    values, of_values = codes.summary.representatives, 0
    for start in range(0, len(values), ITEMS_AT_ONCE):
        bits = (values[start : start + ITEMS_AT_ONCE].astype(np.float64) + 0.0).view(np.uint64)
        of_values += int(stream(bits, np.arange(start, start + len(bits))).sum(dtype=np.uint64))
    return of_values % 2**32 << 32 | of_codes
