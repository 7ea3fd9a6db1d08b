"""Data-parallel training that compiles the whole step. Names load on first use."""

import importlib
import sys
import types
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distnet import comm, data, functions, models, nn, optim
    from distnet.errors import Failed, Refused, Stopped
    from distnet.graph.dtypes import DType
    from distnet.graph.node import ShapeError
    from distnet.optim import LossScaler
    from distnet.tensor.context import context, using
    from distnet.tensor.custom import custom_gradient
    from distnet.tensor.devices import device
    from distnet.tensor.grad import sum_gradients, value_and_grad
    from distnet.tensor.jit import jit
    from distnet.tensor.placement import Placement
    from distnet.tensor.scan import scan
    from distnet.tensor.tensor import Tensor, tensor
    from distnet.tensor.variable import Parameter, Variable
    from distnet.train.checkpoints.own_loop import Checkpoints
    from distnet.train.loop import Result, train
    from distnet.train.pretrained import load_weights, save_weights

__version__ = "0.1.0"

__all__ = [
    "Checkpoints",
    "DType",
    "Failed",
    "LossScaler",
    "Parameter",
    "Placement",
    "Refused",
    "Result",
    "ShapeError",
    "Stopped",
    "Tensor",
    "Variable",
    "comm",
    "context",
    "custom_gradient",
    "data",
    "device",
    "functions",
    "jit",
    "load_weights",
    "models",
    "nn",
    "optim",
    "save_weights",
    "scan",
    "sum_gradients",
    "tensor",
    "train",
    "using",
    "value_and_grad",
]

_HOMES = {
    "Checkpoints": "train.checkpoints.own_loop",
    "DType": "graph.dtypes",
    "Failed": "errors",
    "LossScaler": "optim",
    "Parameter": "tensor.variable",
    "Placement": "tensor.placement",
    "Refused": "errors",
    "Result": "train.loop",
    "ShapeError": "graph.node",
    "Stopped": "errors",
    "Tensor": "tensor.tensor",
    "Variable": "tensor.variable",
    "context": "tensor.context",
    "custom_gradient": "tensor.custom",
    "device": "tensor.devices",
    "jit": "tensor.jit",
    "load_weights": "train.pretrained",
    "save_weights": "train.pretrained",
    "scan": "tensor.scan",
    "sum_gradients": "tensor.grad",
    "tensor": "tensor.tensor",
    "train": "train.loop",
    "using": "tensor.context",
    "value_and_grad": "tensor.grad",
}


class _Package(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in _HOMES:
            value = getattr(importlib.import_module(f"distnet.{_HOMES[name]}"), name)
            setattr(self, name, value)
            return value
        if name in __all__:
            return importlib.import_module(f"distnet.{name}")
        raise AttributeError(f"module 'distnet' has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the packages `tensor` and `train` must not hide the functions of those names.
        if not (name in _HOMES and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
