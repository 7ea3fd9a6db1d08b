"""Digests of what a user's model computes, which show whether saved weights still belong to it.

The traced graph decides, so comments, names and the file's place do not matter. Another distnet
or another number of ranks may trace the same code differently, and another host may round a table
of constants differently. There, a difference counts only if the user's code has changed too.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, Literal

import numpy as np

from distnet.checkpoint.code_digest import digest_of, own_code, users_code
from distnet.comm.discovery import announced_size
from distnet.config.model_section import file_of
from distnet.core import trees
from distnet.core.context import using
from distnet.core.storage import Stored
from distnet.core.tensor import Tensor
from distnet.core.trace import Trace, tracing
from distnet.formats.dry_run import placeholder
from distnet.formats.imported import ImportedModel
from distnet.formats.networks import declared_input
from distnet.graph.custom import CustomGradient
from distnet.graph.loop import Body
from distnet.graph.node import Node, Placeholder, Shape, ancestors, input_node
from distnet.nn import Module
from distnet.optim.multipliers import multiplied
from distnet.pytorch.feeding import program_of
from distnet.pytorch.program import Program
from distnet.tasks.builtin import BuiltinTask
from distnet.tasks.task import Task

Mode = Literal["evaluation", "training"]
Fingerprint = Mapping[str, str]
"""Digests of the ``tracer``, the ``code``, and each mode's graph and constants.

It is empty for a built-in model, which its name and options determine, and for a model saved by
distnet 0.1.
"""


SAMPLES = 2


def fingerprint(
    model: Module,
    shape: Shape,
    name: str | None,
    modes: Iterable[Mode] = ("evaluation", "training"),
) -> Fingerprint:
    """Trace a model and return its fingerprint.

    Args:
        shape: The shape of one input.
        name: The config's ``model.name``, or None for a model given in Python.
        modes: The modes to trace the model in.
    """
    file = file_of(name) if name else None
    if name and not file:
        return {}
    classes = {type(part).__module__ for part in model.modules().values()}
    program = program_of(model)
    code = torch_code(program) if program else users_code(classes, file)
    digests = {"tracer": digest_of(own_code(), announced_size()), "code": code}
    if program and model is program.root:
        # Only a task knows how to call it, and so the task's fingerprint holds its graph.
        return digests | dict.fromkeys(modes, "as the task calls it")
    imported = [x for x in model.modules().values() if isinstance(x, ImportedModel)]
    samples = max([SAMPLES, *(declared_input(x)[0] for x in imported)])

    def forward() -> Any:
        return model(placeholder((samples, *shape)))

    for mode in modes:
        # A model with a fixed batch size is fingerprinted by its code alone. A real mistake
        # comes up again when the step is traced, with a better message.
        with suppress(Exception):
            digests[mode], digests[f"{mode} constants"] = _graph(model, forward, mode)
    return digests


def torch_code(program: Program) -> str:
    """Digest the code and settings that determine the graphs of an imported PyTorch model."""
    if program.source is None:
        return program.code
    users = users_code(program.source.python_modules(), None)
    return digest_of(program.source.digest(), users, own_code())


def task_fingerprint(task: Task, model: Module, losses: Callable[[int], Any]) -> Fingerprint:
    """Fingerprint a user-defined task or loss in training mode. A built-in one gives ``{}``.

    Args:
        losses: Traces the task's losses for a number of samples.
    """
    if isinstance(task, BuiltinTask) and task.criterion.is_builtin:
        return {}
    own = task.criterion.function if isinstance(task, BuiltinTask) else type(task)
    code = users_code({own.__module__}, None)
    digests = {"tracer": digest_of(own_code(), announced_size()), "code": code}
    with suppress(Exception):
        found = _graph(model, functools.partial(losses, SAMPLES), "training")
        digests["training"], digests["training constants"] = found
    return digests


def has_changed(before: Fingerprint, now: Fingerprint, mode: Mode) -> bool:
    """Return whether two fingerprints show that the model's computation in ``mode`` changed."""
    if not before or not now:
        return False
    differing = {key for key in {*before, *now} if before.get(key) != now.get(key)}
    if "code" in differing:
        is_traced = mode in before and mode in now
        return not is_traced or not differing.isdisjoint([mode, f"{mode} constants"])
    return mode in differing and "tracer" not in differing


def _graph(model: Module, forward: Callable[[], Any], mode: Mode) -> tuple[str, str]:
    """Trace ``forward``, and return a digest of its graph and a digest of its constants."""
    names = {variable.memory: name for name, variable in model.variables().items()}
    settings = using(training=mode == "training", placement=None, precision="fp32", seed=0)
    with tracing(Trace(eager=False)) as trace, settings:
        outputs = trees.leaves(forward())
        results = {f"output {i}": x.node for i, x in enumerate(outputs) if isinstance(x, Tensor)}
        trace.settle_averages()
        results |= {names[x]: value for x, value in trace.assignments.items() if x in names}
        nodes = ancestors(results.values()) if mode == "training" else []
        rules = {x: _custom_gradients(x) for x in nodes if isinstance(x.op, CustomGradient)}

    digests: dict[Node, str] = {}
    constants = []
    for node in ancestors([*results.values(), *(x for rule in rules.values() for x in rule)]):
        if not isinstance(node.op, Stored):
            operation = _described(node.op)
        elif not (operation := names.get(node.op.storage)):
            constants.append(digest_of(node.op.storage.read().tobytes()))
        sources = [digests[source] for source in node.inputs]
        digests[node] = digest_of(operation, node.shape, node.dtype.name, sources)
    ends = sorted((key, digests[node]) for key, node in results.items())
    gradients = sorted((digests[node], [digests[x] for x in rule]) for node, rule in rules.items())
    parameters = model.parameters() if mode == "training" else {}
    trained = {
        name: multiplied({"lr": 1, "weight_decay": 1}, parameters[name])
        for name in sorted(parameters)
    }
    return digest_of(ends, gradients, trained), digest_of(sorted(constants))


def _custom_gradients(node: Node) -> list[Node]:
    return [x for x in node.op.gradient(node, input_node(node.shape, node.dtype)) if x is not None]


def _described(value: Any) -> Any:
    """An operation or one of its settings, as plain values that are the same in every process."""
    if isinstance(value, Placeholder):
        return "Input"
    if isinstance(value, Body):
        nodes = [*value.arguments, *ancestors(value.results, set(value.arguments))]
        numbers = {node: number for number, node in enumerate(nodes)}
        inner = nodes[len(value.arguments) :]
        steps = [(_described(node.op), [numbers[x] for x in node.inputs]) for node in inner]
        return steps, [numbers[node] for node in value.results]
    if dataclasses.is_dataclass(value):
        settings = (getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__name__, *map(_described, settings)
    if isinstance(value, tuple | list):
        return [_described(part) for part in value]
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, int | float | np.number):
        return f"{value:.10g}"
    return value if isinstance(value, str | range) else None
