"""ONNX files, written and read. The ``onnx`` package is imported only when one is."""

import os
from pathlib import Path

from distnet.data.description import Description
from distnet.extras import needing
from distnet.formats.imported import ImportedModel
from distnet.graph.node import Shape
from distnet.nn import Module

__all__ = ["export", "load", "stored_description"]


def export(
    model: Module, shape: Shape, description: Description, path: str | os.PathLike[str]
) -> None:
    """Write ``model`` as it evaluates in FP32, for any number of inputs of ``shape``.

    ``shape`` has its channels last. The file takes and gives channels first, in the data's own
    units, and its metadata holds ``description``.
    """
    with needing("onnx", "Writing an ONNX file"):
        from distnet.formats.onnx.writing.file import write
    write(model, shape, description, Path(path))


def load(path: str | os.PathLike[str]) -> ImportedModel:
    """The network in ``path`` as a module, or `Refused` with all in it that is not supported."""
    with needing("onnx", "Reading an ONNX file"):
        from distnet.formats.onnx.reading.file import read
        from distnet.formats.onnx.reading.model import OnnxModel
    return OnnxModel(read(Path(path)))


def stored_description(path: str | os.PathLike[str]) -> Description | None:
    """What `export` stored in ``path``, or None for a file from elsewhere.

    Its means are 0 and its deviations 1, since the network itself applies the real ones.
    """
    with needing("onnx", "Reading an ONNX file"):
        from distnet.formats.onnx.metadata import description_in
        from distnet.formats.onnx.reading.file import parsed
    return description_in(parsed(Path(path)), Path(path))
