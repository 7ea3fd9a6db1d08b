"""Turns generated kernels into CUDA C, and that into machine code. It needs no GPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, cast

from distnet.backends.cache import cache_path, cached
from distnet.backends.cuda.gpu import HOPPER
from distnet.backends.cuda.grids import THREADS, Team
from distnet.backends.cuda.row_grids import RowTeam
from distnet.backends.templates import render
from distnet.compiler.code import KernelCode, RowCode

FOLDER = Path(__file__).parent

# Without FMA contraction, a value that two kernels compute is the same in both.
OPTIONS = ("--std=c++17", "--fmad=false")
# From this version on, NVRTC can leave out what our kernels do not use, and then starts sooner.
MIN_VERSION_FOR_MINIMAL = (12, 4)
# Compile times, in unrolled statements of about half a millisecond each. Starting a unit costs a
# hundred, so small kernels share one. Units compile in parallel, so large kernels do not.
UNIT_COST = 600
BODY_COST = 60
PRODUCT_COST = 500
# How many times a row kernel's loops are typically unrolled.
ROW_TURNS = 2

_COMPILERS = ThreadPoolExecutor(os.cpu_count(), "distnet-nvrtc")

TEMPLATES = {KernelCode: "kernel.cu", RowCode: "row_kernel.cu"}

Body = tuple[KernelCode, Team] | tuple[RowCode, RowTeam]


class Entry(NamedTuple):
    """A ``__global__`` function: one kernel, or a batch of jobs that each run one of ``bodies``."""

    bodies: tuple[Body, ...]
    is_batch: bool


class Unit(NamedTuple):
    """A compiled module, with the symbol name of each entry in it."""

    binary: bytes
    names: dict[Entry, str]


def compile_entries(entries: Sequence[Entry], capability: int) -> list[Unit]:
    """Compile ``entries`` in parallel, for a compute ``capability`` such as 90 for 9.0."""
    costs = {entry: sum(map(_compile_cost, entry.bodies)) for entry in entries}
    groups: list[list[Entry]] = []
    for entry in sorted(costs, key=lambda entry: -costs[entry]):
        if not groups or sum(costs[member] for member in (*groups[-1], entry)) > UNIT_COST:
            groups.append([])
        groups[-1].append(entry)
    return list(_COMPILERS.map(functools.partial(_unit, capability=capability), groups))


def compile_source(text: str, capability: int) -> bytes:
    """Compile complete CUDA source to machine code, through the kernel cache."""
    options = _options(capability)
    key = [text, *options, str(_nvrtc().getVersion())]
    return cached(cache_path("cuda", key, ".cubin"), lambda: _compile(text, options))


@functools.cache
def start_compiling(text: str, capability: int) -> Future[bytes]:
    """Run `compile_source` in the background."""
    return _COMPILERS.submit(compile_source, text, capability)


def loaded_function(binary: bytes, name: str) -> int:
    """The kernel ``name`` of a compiled module, which stays loaded for good."""
    from cupy.cuda import driver

    return driver.moduleGetFunction(_module(binary), name)


@functools.cache
def written_function(file: str, name: str, capability: int) -> int:
    """Compile and load the kernel ``name`` from a .cu ``file`` in this folder, with the prelude."""
    source = f"{prelude()}\n{(FOLDER / file).read_text('utf-8')}"
    return loaded_function(compile_source(source, capability), name)


@functools.cache
def _module(binary: bytes) -> int:
    from cupy.cuda import driver

    return driver.moduleLoadData(binary)


def _compile_cost(body: Body) -> int:
    code, team = body
    if isinstance(code, RowCode):
        loops = [phase.loop for phase in code.phases] * ROW_TURNS
    else:
        loops = [code.setup, *[code.loop] * cast(Team, team).unroll]
    statements = sum(len(loop.shared) + code.lanes * len(loop.per_lane) for loop in loops)
    return BODY_COST + statements + PRODUCT_COST * bool(code.product)


def _unit(entries: Sequence[Entry], capability: int) -> Unit:
    names = {entry: f"kernel{number}" for number, entry in enumerate(entries)}
    options = _options(capability)
    # The key is what the source is made from, so that a warm start renders nothing.
    key = [*_templates(), repr(entries), *options, str(_nvrtc().getVersion())]
    binary = cached(cache_path("cuda", key, ".cubin"), lambda: _compile(_source(names), options))
    return Unit(binary, names)


def _options(capability: int) -> list[str]:
    minimal = ["--minimal"] if _nvrtc().getVersion() >= MIN_VERSION_FOR_MINIMAL else []
    architecture = f"--gpu-architecture={_architecture(capability)}"
    return [*OPTIONS, *minimal, architecture, f"-DTHREADS={THREADS}"]


def _architecture(capability: int) -> str:
    supported = _nvrtc().getSupportedArchs()
    if capability not in supported:
        # The GPU is newer than NVRTC, so its driver compiles the PTX of an earlier one.
        return f"compute_{max(known for known in supported if known < capability)}"
    # The suffix allows the instructions that only Hopper has.
    return "sm_90a" if capability == HOPPER else f"sm_{capability}"


def _source(names: dict[Entry, str]) -> str:
    distinct = dict.fromkeys(body for entry in names for body in entry.bodies)
    functions = {body: f"body{number}" for number, body in enumerate(distinct)}
    parts = [prelude()]
    if any(code.product for code, _ in distinct):
        parts += [(FOLDER / "tensor_cores.cu").read_text("utf-8"), render(FOLDER / "product.cu")]
    if any(isinstance(code, RowCode) for code, _ in distinct):
        parts.append((FOLDER / "rows.cu").read_text("utf-8"))
    for (code, team), name in functions.items():
        parts.append(render(FOLDER / TEMPLATES[type(code)], name=name, code=code, team=team))
    for entry, name in names.items():
        bodies = [(functions[body], body[0]) for body in entry.bodies]
        values = {"bodies": bodies, "is_batch": entry.is_batch, "team": entry.bodies[0][1]}
        parts.append(render(FOLDER / "entry.cu", name=name, **values))
    return "\n".join(parts)


def _compile(source: str, options: list[str]) -> bytes:
    nvrtc = _nvrtc()
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        is_virtual = any("=compute_" in option for option in options)
        return nvrtc.getPTX(program) if is_virtual else nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"A kernel does not compile:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def _templates() -> tuple[str, ...]:
    return prelude(), *(path.read_text("utf-8") for path in sorted(FOLDER.glob("*.cu")))


def prelude() -> str:
    """The source of the helper functions that every kernel may call."""
    paths = FOLDER / "prelude.cu", FOLDER.parent / "overloaded.h", FOLDER.parent / "portable.h"
    return "\n".join(path.read_text("utf-8") for path in paths)


def _nvrtc() -> Any:
    """Import CuPy's NVRTC binding lazily, so that a step can be planned without CuPy."""
    from cupy.cuda import nvrtc

    return nvrtc
