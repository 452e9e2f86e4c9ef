"""How both backends read a matrix's entries as values, and how many codes those may get."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def value_dtype(input_dtype: DTypeLike) -> np.dtype[Any]:
    """float32 where it holds every entry of this dtype exactly, else float64."""
    return np.promote_types(input_dtype, np.float32)


def infinity_error(column: int) -> ValueError:
    return ValueError(
        f"X contains infinity in column {column}. Use a finite number, or NaN for a missing value."
    )


@dataclass(frozen=True)
class CodeLimits:
    """A feature's most representatives, and those kept at each end. Only tests lower them."""

    max_codes: int = 65_535
    tail_codes: int = 2_048

    @property
    def sample_size(self) -> int:
        return self.max_codes - 2 * self.tail_codes


CODE_LIMITS = CodeLimits()


def code_dtype(n_codes: NDArray[np.integer[Any]], has_missing: NDArray[np.bool_]) -> np.dtype[Any]:
    """The narrowest dtype that holds the codes of every feature."""
    return np.dtype(np.uint8 if (n_codes + has_missing).max() <= 256 else np.uint16)
