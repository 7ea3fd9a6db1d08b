"""Moving the variables of a model, an optimizer and a loss scaler to and from host arrays."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping

import numpy as np

from distnet.comm import Communicator
from distnet.core.variable import Variable
from distnet.graph.node import Array
from distnet.nn import Module, lora
from distnet.optim import LossScaler, Optimizer

State = Mapping[str, Mapping[str, Variable]]
"""Variables by group and name, as a checkpoint holds their values."""

Snapshot = Callable[[], dict[str, Array]]
"""Waits for the values that some variables had when it was taken. Any one thread may call it."""


def state_of(
    model: Module, optimizers: Mapping[str, Optimizer], scalers: Mapping[str, LossScaler]
) -> State:
    """The groups are like ``optimizer.NAME``, or just ``optimizer`` for an empty name.

    The weights that LoRA has frozen are left out.
    """
    state = {"model": lora.trained_variables(model)}
    state |= {f"optimizer.{name}".rstrip("."): x.variables() for name, x in optimizers.items()}
    return state | {f"scaler.{name}".rstrip("."): x.variables() for name, x in scalers.items()}


def snapshot(variables: Mapping[str, Variable]) -> Snapshot:
    """Start to copy the values that ``variables`` have after all steps started so far."""
    arrivals = {name: _read_later(variable) for name, variable in variables.items()}
    # Each arrival is dropped once it is read, which frees its pinned memory for the next one.
    return functools.cache(lambda: {name: arrivals.pop(name)() for name in list(arrivals)})


def _read_later(variable: Variable) -> Callable[[], Array]:
    if (buffer := variable.storage.buffer) is not None:
        return buffer.read_later()
    value = variable.storage.read()
    return lambda: value


def checksum(arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()


def first_not_finite(arrays: Mapping[str, Array]) -> str | None:
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)


def misfits(variables: Mapping[str, Variable], saved: Mapping[str, Array]) -> list[str]:
    """A phrase for each way in which ``saved`` arrays are not values for ``variables``."""
    found = [f"{name} was saved, but is gone" for name in saved if name not in variables]
    for name, variable in variables.items():
        if name not in saved:
            # Averages of statistics count their own updates, and so can begin at any step.
            found += [] if name.startswith("statistics.average") else [f"{name} is new"]
        elif saved[name].shape != variable.shape:
            found.append(f"{name} had shape {saved[name].shape}, and now has {variable.shape}")
    return found


def restore(state: State, saved: Mapping[str, Mapping[str, Array]], ranks: Communicator) -> None:
    """On all ranks, set each variable for which rank 0 has a ``saved`` array of its shape."""
    fitting = [
        (group, name)
        for group, variables in state.items()
        for name, array in saved.get(group, {}).items()
        if name in variables and variables[name].shape == array.shape
    ]
    for group, name in ranks.broadcast_object(fitting):
        variable = state[group][name]
        value = np.empty(variable.shape, variable.dtype.numpy)
        if ranks.rank == 0:
            value[...] = saved[group][name]
        variable.storage.write(ranks.broadcast(value, out=value))
