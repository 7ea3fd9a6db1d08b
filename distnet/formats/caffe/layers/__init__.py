"""Caffe's layers, each a class with the name of its type."""

from distnet.formats.caffe.layers import (  # noqa: F401
    activations,
    arrangement,
    ends,
    linear,
    normalization,
)
from distnet.formats.caffe.layers.layer import LAYERS, Layer

__all__ = ["LAYERS", "Layer"]
