"""Traces one call of a PyTorch module with ``torch.export``, before any decomposition."""

from __future__ import annotations

import dataclasses
import inspect
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._decomp import decompositions
from torch.export.graph_signature import InputKind
from torch.fx.experimental import symbolic_shapes

from distnet.core import trees
from distnet.errors import Refused
from distnet.garbage import collecting_rarely
from distnet.graph.node import ShapeError
from distnet.pytorch.conditions import conditions_for
from distnet.pytorch.fx import PREFIX, FxReader, as_array, type_name
from distnet.pytorch.graph import Graph, Input, Ref, named_tuple, with_refs
from distnet.pytorch.members import held_type
from distnet.pytorch.preparation import prepared, refusal
from distnet.pytorch.program import Key
from distnet.pytorch.signatures import PLAIN, TensorArgument
from distnet.pytorch.watching import BRANCH, DATA_DEPENDENT, Watcher, WithoutComputing


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Calls a function of a list of tensors, so that an export sees no other structure."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self._function = function

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        return self._function(tensors)


@collecting_rarely()
def export(model: torch.nn.Module, key: Key, structure: Any, inputs: Sequence[Input]) -> Graph:
    """Trace one call of ``model`` with ``torch.export``, and return its prepared graph.

    Args:
        key: The submodule, method and mode to trace.
        structure: The arguments, with a `TensorArgument` for each tensor.
        inputs: The type, shape and dynamic axes of each of those tensors.
    """
    if not inputs:
        # An export needs a tensor.
        graph = export(model, key, structure, [Input("unused", "float32", ())])
        return dataclasses.replace(graph, inputs=())
    try:
        return _Export(model, key, structure, inputs).graph()
    except ShapeError:
        if not any(x.free for x in inputs):
            raise
    # Some code cannot take a symbolic size. Each batch size then gets its own graph.
    fixed = [dataclasses.replace(x, free=()) for x in inputs]
    return _Export(model, key, structure, fixed).graph()


def float_type(model: torch.nn.Module) -> torch.dtype:
    """Return the floating-point dtype that most of a model's weights have."""
    weights = [x for x in model.parameters() if x.is_floating_point()]
    types = {x.dtype for x in weights} or {torch.float32}
    return max(types, key=lambda dtype: sum(x.numel() for x in weights if x.dtype is dtype))


class _Export:
    def __init__(
        self, model: torch.nn.Module, key: Key, structure: Any, inputs: Sequence[Input]
    ) -> None:
        self._model = model
        self._key = key
        self._structure = structure
        self._inputs = inputs
        self._name = type(model).__name__
        self._dtype = float_type(model)
        self._watcher = Watcher(model)
        self._outputs: Any = None
        self._sets_attributes = False

    def graph(self) -> Graph:
        program, model_dtype = self._program(self._call), type_name(self._dtype)
        if self._sets_attributes:
            self._program(self._call_twice)
        specs = program.graph_signature.input_specs
        given = iter(self._inputs)
        names = [next(given).name if x.kind is InputKind.USER_INPUT else x.arg.name for x in specs]
        targets = {
            kind: {x.arg.name: x.target or "" for x in specs if x.kind is kind}
            for kind in InputKind
        }
        constants = {}
        for name, target in targets[InputKind.CONSTANT_TENSOR].items():
            value: Any = program.constants[target]
            is_own = held_type(type_name(value.dtype), model_dtype) == "float32"
            constants[name] = as_array(value.float() if is_own else value).copy()

        parts = {name for name, _ in self._model.named_modules(remove_duplicate=False)}
        reader = FxReader(parts - {"", self._key.path}, model_dtype)
        results = reader.read(program.graph_module, names)
        variables = targets[InputKind.PARAMETER] | targets[InputKind.BUFFER]
        inputs, conditions = self._demands(program)
        graph = Graph(
            inputs,
            conditions,
            {name: target.removeprefix(PREFIX) for name, target in variables.items()},
            constants,
            reader.calls,
            with_refs(self._outputs, lambda number: results[int(number)]),
        )
        found = self._watcher.obstacles
        return prepared(graph, reader.memory, targets[InputKind.PARAMETER], self._name, found)

    def _program(self, call: Callable[..., Any]) -> torch.export.ExportedProgram:
        device = next((x.device for x in self._model.parameters()), None)
        tensors = [
            torch.empty(
                tuple(x.shape),
                dtype=self._dtype if x.dtype == "float32" else getattr(torch, x.dtype),
                device=device,
            )
            for x in self._inputs
        ]
        free = [dict.fromkeys(x.free, torch.export.Dim.AUTO) for x in self._inputs]
        try:
            with (
                self._watcher.restoring_numbers(),
                in_mode(self._model, self._key.is_training, self._key.evaluating),
                _traceable(),
                _free_len(self._model),
            ):
                flat = _Flat(self._model, call)
                return torch.export.export(flat, (tensors,), dynamic_shapes=(free,), strict=False)
        except Refused:
            raise
        except Exception as error:
            place, found = self._watcher.place_of(error), self._watcher.obstacles
            if isinstance(error, DATA_DEPENDENT):
                raise refusal(self._name, [*found, (BRANCH, place)]) from None
            if found:
                raise refusal(self._name, found) from None
            shapes = ", ".join(str(tuple(x.shape)) for x in self._inputs)
            problem = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise ShapeError(
                f"{self._name} cannot be traced for inputs of {shapes}. In {place}: {problem}"
            ) from error

    def _call(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """Call the module, and return its output tensors. ``_outputs`` keeps their structure."""
        arguments, keywords = trees.map_leaves(
            lambda x: tensors[x.number] if isinstance(x, TensorArgument) else x, self._structure
        )
        method = getattr(self._model.get_submodule(self._key.path), self._key.method)
        leaves: list[Any] = []
        before, numbers = self._watcher.tensor_attributes(), self._watcher.numbers()
        with self._watcher.python_state(), self._watcher.assignments(leaves), self._watcher:
            try:
                self._outputs = _structure_of(method(*arguments, **keywords), leaves)
            except DATA_DEPENDENT as error:
                # If this reached the export, that would print its graph so far.
                self._watcher.obstacles.append((BRANCH, self._watcher.place_of(error)))
        now = self._watcher.tensor_attributes()
        self._sets_attributes = any(before.get(name) is not x for name, x in now.items())
        self._sets_attributes |= numbers != self._watcher.numbers()
        if self._key.is_training:
            self._watcher.check_gradients([x for x in leaves if isinstance(x, torch.Tensor)])
        return leaves

    def _call_twice(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """Call the module twice, to see whether it reads state that the first call has kept."""
        self._call(tensors)
        with self._watcher.carried_state():
            return self._call(tensors)

    def _demands(self, program: torch.export.ExportedProgram) -> tuple[list[Input], list[str]]:
        """Return the inputs with the axes that have stayed dynamic, and the guards on those."""
        examples = {x.name: x.meta["val"] for x in program.graph.find_nodes(op="placeholder")}
        shapes = [
            [_length(length) for length in examples[name].shape]
            for name in program.graph_signature.user_inputs
        ]
        inputs = [
            dataclasses.replace(x, free=[n for n in x.free if isinstance(shape[n], str)])
            for x, shape in zip(self._inputs, shapes, strict=True)
        ]
        ranges = {
            str(symbol): (float(limits.lower), float(limits.upper))
            for symbol, limits in program.range_constraints.items()
        }
        sources = [f"L['tensors'][{number}]" for number in range(len(inputs))]
        return inputs, conditions_for(shapes, sources, ranges, program._guards_code)


def _length(length: Any) -> int | str:
    text = str(length)
    return int(text) if text.isdigit() else text


def _structure_of(value: Any, leaves: list[Any]) -> Any:
    """Copy a module's outputs, with a numbered `Ref` for each tensor, which goes to ``leaves``.

    Other objects, such as a KV cache, are left out of dicts, and elsewhere become None.
    """
    if isinstance(value, torch.Tensor | torch.SymInt):
        leaves.append(value)
        return Ref(str(len(leaves) - 1))
    if names := getattr(value, "_fields", None):
        return named_tuple({name: _structure_of(getattr(value, name), leaves) for name in names})
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {x.name: getattr(value, x.name) for x in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        items = {key: _structure_of(item, leaves) for key, item in value.items()}
        return {key: item for key, item in items.items() if item is not None or value[key] is None}
    if isinstance(value, tuple | list):
        parts = [_structure_of(item, leaves) for item in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value if isinstance(value, PLAIN) else None


@contextmanager
def in_mode(
    model: torch.nn.Module, is_training: bool, evaluating: Sequence[str] = ()
) -> Iterator[None]:
    """Set the mode of ``model`` for a block. Its parts named in ``evaluating`` do not train."""
    before = {part: part.training for part in model.modules()}
    try:
        with WithoutComputing(type(model).__name__):
            model.train(is_training)
        for name in evaluating:
            model.get_submodule(name).training = False
        yield
    finally:
        for part, was_training in before.items():
            part.training = was_training


@contextmanager
def _free_len(model: torch.nn.Module) -> Iterator[None]:
    """Make ``len(x)`` in the model's files keep the batch size dynamic, as ``x.size(0)`` does."""

    def length(value: Any) -> Any:
        return value.size(0) if isinstance(value, torch.Tensor) and value.ndim else len(value)

    forwards = (inspect.unwrap(type(part).forward) for part in model.modules())
    scopes = {id(x.__globals__): x.__globals__ for x in forwards if inspect.isfunction(x)}.values()
    changed = [
        x
        for x in scopes
        if "len" not in x and not x.get("__name__", "").startswith(("torch.", "distnet."))
    ]
    try:
        for scope in changed:
            scope["len"] = length
        yield
    finally:
        for scope in changed:
            del scope["len"]


@contextmanager
def _traceable() -> Iterator[None]:
    """Disable PyTorch's fast paths that look at the data or skip gradients."""

    def is_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        # A mask that is not known to be causal is applied as it is, with the same result.
        return bool(is_causal)

    def without_checkpoint(function: Callable[..., Any], keeps_rng: bool, *arguments: Any) -> Any:
        # A reentrant checkpoint runs its function under no_grad, and that would be recorded.
        return function(*arguments)

    one_layer_lstm = decompositions.one_layer_lstm

    def with_flat_state(*arguments: Any, **keywords: Any) -> Any:
        # PyTorch 2.11 traces an LSTM's last state with an axis too many.
        outputs, state = one_layer_lstm(*arguments, **keywords)
        return outputs, tuple(x.flatten(0, -2) for x in state)

    with (
        torch.enable_grad(),
        mock.patch("torch.utils.checkpoint.CheckpointFunction.apply", without_checkpoint),
        mock.patch("torch.nn.modules.transformer._detect_is_causal_mask", is_causal),
        mock.patch("torch.backends.mha.get_fastpath_enabled", lambda: False),
        mock.patch.object(decompositions, "one_layer_lstm", with_flat_state),
        # This logger reports each data-dependent branch, which distnet's own error lists better.
        mock.patch.object(logging.getLogger(symbolic_shapes.__name__), "disabled", True),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", r"The tensor attributes? \S+\._flat_weights")
        yield
