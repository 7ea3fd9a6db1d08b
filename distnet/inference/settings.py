"""How a saved model is run: as its run evaluated it, on whatever device is here."""

from __future__ import annotations

import math
from collections.abc import Iterable

from distnet.backends.device import Device
from distnet.checkpoint.loading import Saved
from distnet.config import Config, load_config
from distnet.core.context import PRECISIONS
from distnet.data.description import Description
from distnet.graph.dtypes import DType
from distnet.graph.node import Shape
from distnet.tasks.outputs import Predictor
from distnet.training.experiment import device_for, readers_for

LARGEST_BATCH = 256
BATCH_VALUES = 2**22


def config_of(saved: Saved, overrides: Iterable[str]) -> Config:
    here = ["device=auto", "precision=auto", "engine={}"]
    return load_config(saved.config_path or {}, [*here, *overrides], model_given=True)


def device_and_precision(config: Config) -> tuple[Device, DType]:
    device = device_for(config)
    return device, PRECISIONS.get(config.precision, device.best_precision)


def predictor_for(
    saved: Saved, config: Config, description: Description, samples: int
) -> Predictor:
    """For so many ``samples``. A length that the model leaves free is that of ``description``."""
    shape = tuple(own or found for own, found in zip(saved.shape, description.shape, strict=True))
    fitting = min(LARGEST_BATCH, BATCH_VALUES // math.prod(shape))
    wanted = config.train.micro_batch or (fitting if description.patch else min(fitting, samples))
    device, precision = device_and_precision(config)
    return Predictor(
        model=saved.model,
        shape=shape,
        description=description,
        device=device,
        precision=precision,
        batch_size=max(1, wanted),
        readers=readers_for(config),
        tta=config.train.tta,
    )


def window_of(saved: Saved, shape: Shape) -> Shape:
    """The patch for inputs of ``shape``. Masks of a size new to the model get one too."""
    known = saved.description
    is_new_size = known.target == "mask" and shape != known.shape and all(known.shape)
    return known.patch or (known.shape[:-1] if is_new_size else ())
