"""ONNX's operators as functions of tensors. `table.py` says how one is declared."""

from distnet.formats.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    indexing,
    linear,
    normalization,
    pooling,
    reductions,
    resizing,
    shapes,
)
from distnet.formats.onnx.operators.table import OPERATORS

__all__ = ["OPERATORS"]
