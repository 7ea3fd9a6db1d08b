"""Between a model's state and a PyTorch state dict, which has channels first and other names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distnet import nn
from distnet.errors import Refused
from distnet.formats.flattening import flattened_maps, might_read_a_map
from distnet.formats.imported import ImportedModel
from distnet.graph.node import Array, Shape
from distnet.nn.module import walk
from distnet.tensor.variable import Variable

# DistributedDataParallel and torch.compile put these before every name.
WRAPPERS = ("module.", "_orig_mod.")
COUNTER = "num_batches_tracked"


class TorchLayout:
    """How PyTorch would hold the variables of ``model``, one of whose inputs has ``shape``.

    The type of a layer decides: filters have their channels second, and so do the maps that a
    `Linear` reads flattened. Everything else is held as it is.
    """

    def __init__(self, model: nn.Module, shape: Shape | None) -> None:
        if any(isinstance(part, ImportedModel) for part in model.modules().values()):
            raise Refused(
                "A network from an ONNX, Caffe or nnabla file has no PyTorch state dict, since its "
                "layers are not PyTorch's. Exchange it as .onnx."
            )
        self._model = model
        first_names = {variable: name for name, variable in model.variables().items()}
        self._names = {
            name: first_names[found]
            for name, found in walk(model, by_every_path=True)
            if isinstance(found, Variable)
        }
        modules = model.modules()
        filters = [x.weight for x in modules.values() if isinstance(x, nn.Conv | nn.Deconv)]
        self._filters = {first_names[weight] for weight in filters if weight in first_names}
        self._channels: dict[str, int] = {}
        if shape is None and (layer := might_read_a_map(model)):
            raise Refused(
                f"{layer} seems to read a flattened map, which PyTorch orders with channels first. "
                "To have it reordered, give the shape of one input, as in shape=(32, 32, 3)."
            )
        if shape is not None and (filters or len(shape) > 2):
            dense: Mapping[str, Any] = modules
            for name, channels in flattened_maps(model, shape).items():
                self._channels[first_names[dense[name].weight]] = channels

    @property
    def notes(self) -> list[str]:
        return [
            f"The columns of {name} are reordered, since it reads a flattened map whose "
            f"{channels} channels come first in PyTorch."
            for name, channels in self._channels.items()
        ]

    def to_state(self, state_dict: Mapping[str, Array]) -> dict[str, Array]:
        """``state_dict`` in the model's names and layout. What cannot fit is left as it is."""
        state: dict[str, Array] = {}
        for given, array in self._unwrapped(state_dict).items():
            if given in self._names or given.rpartition(".")[2] != COUNTER:
                name = self._names.get(given, given)
                turned = self._channels_last(name, array)
                if name in state and not np.array_equal(state[name], turned):
                    raise Refused(f"{given} and {name} are one variable, but have two values.")
                state[name] = turned
        return state

    def state_dict(self) -> dict[str, Array]:
        """What ``load_state_dict`` takes: a shared variable stands under each of its names."""
        state = self._model.state()
        arrays = {given: self._channels_first(x, state[x]) for given, x in self._names.items()}
        for name, layer in self._model.modules().items():
            if isinstance(layer, nn.BatchNorm):
                arrays[f"{name}.{COUNTER}".lstrip(".")] = np.zeros((), np.int64)
        return arrays

    def _unwrapped(self, arrays: Mapping[str, Array]) -> Mapping[str, Array]:
        for prefix in WRAPPERS:
            is_wrapped = arrays and all(name.startswith(prefix) for name in arrays)
            if is_wrapped and self._names.keys().isdisjoint(arrays):
                return self._unwrapped({name.removeprefix(prefix): x for name, x in arrays.items()})
        return arrays

    def _channels_last(self, name: str, array: Array) -> Array:
        if name in self._filters and array.ndim > 2:
            return np.moveaxis(array, 1, -1)
        if name in self._channels and array.shape[1:] == self._model.variables()[name].shape[1:]:
            maps = array.reshape(len(array), self._channels[name], -1)
            return maps.swapaxes(1, 2).reshape(array.shape)
        return array

    def _channels_first(self, name: str, array: Array) -> Array:
        if name in self._filters:
            return np.moveaxis(array, -1, 1)
        if name in self._channels:
            maps = array.reshape(len(array), -1, self._channels[name])
            return maps.swapaxes(1, 2).reshape(array.shape)
        return array
