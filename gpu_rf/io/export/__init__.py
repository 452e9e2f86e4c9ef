"""A fitted estimator in other libraries' formats. docs/export.md says what each can hold."""

from gpu_rf.io.export.onnx_format import to_onnx
from gpu_rf.io.export.sklearn_format import to_sklearn
from gpu_rf.io.export.treelite_format import to_treelite

__all__ = ["to_onnx", "to_sklearn", "to_treelite"]
