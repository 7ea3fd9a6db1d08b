"""An ONNX graph as plain values, of which every part is supported."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distnet.formats.onnx.operators import OPERATORS
from distnet.formats.onnx.operators.table import Form, Operator
from distnet.graph.dtypes import DType
from distnet.graph.node import Array


@dataclass(frozen=True, eq=False)
class Step:
    """One node. An input or output that is left out has an empty name."""

    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.kind]

    def reads(self) -> Iterator[tuple[str, Form | None]]:
        """The inputs whose values matter, each with the form that it is taken in."""
        for position, name in enumerate(self.inputs):
            if name and (form := self.operator.form(position)) is not Form.LIKE:
                yield name, form


@dataclass(frozen=True)
class Network:
    path: Path
    inputs: dict[str, tuple[tuple[int | None, ...], DType]]
    """Each one's shape has None for a free length."""
    outputs: tuple[str, ...]
    initializers: dict[str, Array]
    steps: list[Step]
    is_buffer: dict[str, bool]
    """For the initializers of which the file says whether they were parameters."""
