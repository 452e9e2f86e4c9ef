"""The CUDA source, and what host code knows of it: its kernels, constants and structs."""

from gpu_rf.kernels.kernel import Kernel, constant, kernels_of, new_struct, struct_dtype
from gpu_rf.kernels.source import COMPILE_OPTIONS, Variant, variants_of

__all__ = [
    "COMPILE_OPTIONS",
    "Kernel",
    "Variant",
    "constant",
    "kernels_of",
    "new_struct",
    "struct_dtype",
    "variants_of",
]
