"""distnet's own GEMM and implicit-GEMM convolution kernel, for cases that no library handles."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from distnet.backends.cuda.gpu import Gpu
from distnet.backends.cuda.grids import THREADS
from distnet.backends.cuda.launching import launch_kernel
from distnet.backends.cuda.nvrtc import FOLDER, loaded_function, prelude, start_compiling
from distnet.backends.templates import render
from distnet.compiler.gathering import Lengths, Problem, problem_of
from distnet.compiler.target import Call, Runner
from distnet.graph.dtypes import DType
from distnet.graph.node import Node

BLOCKS_PER_MULTIPROCESSOR = 2
# A split-K part needs at least this many steps to be worth its own block.
MIN_STEPS = 8
# Below this many elements, 32 bits also hold the offsets of a tile that hangs over an edge.
MAX_WITH_SHORT_INDICES = 2**28


class Tiles(NamedTuple):
    """The kernel's tiling: ``rows`` by ``columns`` per block, and ``step`` along the summed axis.

    ``stages`` is the depth of the shared-memory pipeline, and ``parts`` the split-K factor.
    """

    on_tensor_cores: bool
    rows: int
    columns: int
    step: int
    stages: int
    parts: int = 1

    def blocks(self, lengths: Lengths) -> int:
        """The number of thread blocks to launch."""
        across = math.ceil(lengths.rows / self.rows) * math.ceil(lengths.columns / self.columns)
        return lengths.batches * across * self.parts


def gathered_call(node: Node, gpu: Gpu, workspace: int) -> Call:
    """Build the call for a `Matmul` or `ConvolutionPass`. Its kernel compiles in the background."""
    problem = problem_of(node)
    tiles = _tiles(problem, gpu, workspace)
    compiling = start_compiling(_source(problem, tiles), gpu.capability)
    parts_bytes = tiles.parts * _part_bytes(problem) if tiles.parts > 1 else 0
    return Call("gathered", functools.partial(_bind, compiling, problem, tiles), parts_bytes)


def _bind(
    compiling: Future[bytes], problem: Problem, tiles: Tiles, addresses: Sequence[int]
) -> Runner:
    from cupy.cuda import driver

    multiply = loaded_function(compiling.result(), "multiply")
    add_parts = loaded_function(compiling.result(), "add_parts")
    shared_bytes = 2 * tiles.stages * (tiles.rows + tiles.columns) * tiles.step
    most_shared = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    driver.funcSetAttribute(multiply, most_shared, shared_bytes)
    *inputs, result, parts = addresses
    values = *(inputs[::-1] if problem.swaps_inputs else inputs), result, parts
    blocks, sums = tiles.blocks(problem.lengths), math.prod(problem.lengths[:3])

    def run(stream: int) -> None:
        launch_kernel(multiply, values, stream, blocks, THREADS, shared_bytes)
        if tiles.parts > 1:
            launch_kernel(add_parts, (parts, result), stream, math.ceil(sums / THREADS))

    return run


def _source(problem: Problem, tiles: Tiles) -> str:
    dtype = problem.dtype
    largest = max(problem.left.size, problem.right.size, problem.result.size, *problem.lengths)
    wide = "double" if dtype is DType.float64 else "float"
    types = {
        "name": dtype.name,
        "index": "int32_t" if largest <= MAX_WITH_SHORT_INDICES else "int64_t",
        "stored": "uint16_t" if dtype.is_half else wide,
        "wide": wide,
        "widen": f"from_{dtype.name}" if dtype.is_half else "",
        "narrow": f"to_{dtype.name}" if dtype.is_half else "",
    }
    values = {"problem": problem, "lengths": problem.lengths, "tiles": tiles, "types": types}
    headers = [prelude()]
    if tiles.on_tensor_cores:
        headers.append((FOLDER / "tensor_cores.cu").read_text("utf-8"))
    return "\n".join([*headers, render(FOLDER / "gathered.cu", **values)])


def _tiles(problem: Problem, gpu: Gpu, workspace: int) -> Tiles:
    """Choose tiles from the shapes, never by timing, so that every run rounds the same way."""
    lengths = problem.lengths
    tiles = Tiles(on_tensor_cores=False, rows=64, columns=64, step=16, stages=0)
    if problem.dtype.is_half and gpu.is_ampere_or_later:
        rows, columns = (64 if side <= 64 else 128 for side in (lengths.rows, lengths.columns))
        tiles = Tiles(on_tensor_cores=True, rows=rows, columns=columns, step=64, stages=3)
    parts = min(
        BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors // tiles.blocks(lengths),
        lengths.depth // (MIN_STEPS * tiles.step),
        workspace // _part_bytes(problem),
    )
    return tiles._replace(parts=max(1, parts))


def _part_bytes(problem: Problem) -> int:
    return math.prod(problem.lengths[:3]) * problem.dtype.wide.itemsize
