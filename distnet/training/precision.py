"""What a config's ``precision`` stands for, with a certain model on a certain device."""

from distnet.backends.device import Device
from distnet.config import Config
from distnet.core.context import PRECISIONS
from distnet.graph.dtypes import DType
from distnet.nn import Module


def precision_for(config: Config, device: Device, model: Module) -> DType:
    """The type of the operands of products. A model may prefer its own ``half_precision``."""
    if config.precision == "fp8":
        if not device.has_bfloat16:
            config.refuse("precision", f"precision=fp8 needs an NVIDIA GPU, not {device.name}.")
        return DType.bfloat16
    if config.precision != "auto":
        return PRECISIONS[config.precision]
    preferred = {getattr(part, "half_precision", None) for part in model.modules().values()}
    if DType.bfloat16 in preferred and device.has_bfloat16:
        return DType.bfloat16
    return device.best_precision
