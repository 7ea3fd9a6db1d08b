"""Asks each back end what it runs natively, and writes the answers into docs/devices.md.

Usage: python -m tests.backends.support
"""

import re
from pathlib import Path

from distnet.backends.cpu.interpreter import InterpretedTarget
from distnet.backends.cpu.target import CpuTarget
from distnet.backends.cuda.gpu import Gpu
from distnet.backends.cuda.target import CudaTarget
from distnet.backends.device import Settings
from distnet.backends.opencl.discovery import choose_device
from distnet.backends.opencl.session import session_on
from distnet.backends.opencl.target import OpenClTarget
from distnet.compiler.rewriting import Rewriter
from distnet.core.variable import Variable
from distnet.graph.convolution import Convolution, FilterGradient, Geometry, InputGradient
from distnet.graph.dtypes import DType
from distnet.graph.indexing import ScatterAdd
from distnet.graph.matmul import Matmul
from distnet.graph.normalization import BatchNorm, Population
from distnet.graph.reduction import ArgMax

MANUAL = Path(__file__).parents[2] / "docs" / "devices.md"
TABLE = re.compile(r"^\| Operation \|.*?\n(?=\n|\Z)", re.MULTILINE | re.DOTALL)


def targets():
    session = session_on(*choose_device(None, local_rank=0, local_size=1, share_gpus=False))
    gpu = Gpu("any", capability=90, multiprocessors=132)
    on, off = (Settings(blas=blas, deterministic=True) for blas in ("on", "off"))
    return {
        "CPU": CpuTarget(on, threads=1),
        "CPU, no BLAS": CpuTarget(off, threads=1),
        "CPU, no compiler": InterpretedTarget(on, threads=1),
        "OpenCL": OpenClTarget(on, session),
        "OpenCL, no CLBlast": OpenClTarget(off, session),
        "CUDA, no cuDNN": CudaTarget(on, gpu, None),
        "CUDA, no cuDNN or cuBLAS": CudaTarget(off, gpu, None),
    }


def applied(op, *shapes, dtype=DType.float32):
    return op(*(Variable.zeros(shape, dtype).node for shape in shapes))


def convolution(kind=Convolution, size=3, stride=1, groups=1, dtype=DType.float32):
    x, filters = (8, 32, 32, 64), (64, size, size, 64 // groups)
    geometry = Geometry(x, filters, (stride,) * 2, ((size // 2,) * 2,) * 2, (1, 1), groups)
    y = geometry.output_shape
    shapes = {Convolution: (x, filters), InputGradient: (y, filters), FilterGradient: (x, y)}
    return applied(kind(geometry), *shapes[kind], dtype=dtype)


def operations():
    square, rows, statistics = (512, 512), (1, 512, 64), (1, 1, 64)
    scattered = Variable.zeros(rows, DType.float32).node, Variable.zeros(rows, DType.int32).node
    return {
        "Matrix product": applied(Matmul(), square, square),
        "Matrix product, FP16": applied(Matmul(), square, square, dtype=DType.float16),
        "Matrix product, integers": applied(Matmul(), square, square, dtype=DType.int32),
        "Convolution, 3×3": convolution(),
        "Its input gradient": convolution(InputGradient),
        "Its filter gradient": convolution(FilterGradient),
        "Convolution, strided": convolution(stride=2),
        "Convolution, 1×1": convolution(size=1),
        "Convolution, depthwise": convolution(groups=64),
        "Convolution, float64": convolution(dtype=DType.float64),
        "Batch norm": applied(BatchNorm(Population(512, None)), rows, *[statistics] * 4),
        "Argmax": applied(ArgMax(), rows),
        "Scatter-add": ScatterAdd(1, 10)(*scattered),
    }


def cell(node, target):
    rewriter = Rewriter(target)
    rewriter.rebuild([node])
    if not rewriter.calls:
        return "expands"
    ((claimed, call),) = rewriter.calls.items()
    # Sizes of tiles and numbers of slices differ from one device to the next.
    name = re.split(r",| \d", call.name)[0]
    return name if type(claimed.op) is type(node.op) else f"expands, to {name}"


def table():
    columns = targets()
    rows = [
        [name, *(cell(node, target) for target in columns.values())]
        for name, node in operations().items()
    ]
    head, *body = (f"| {' | '.join(row)} |\n" for row in [["Operation", *columns], *rows])
    return "".join([head, "|---" * (1 + len(columns)) + "|\n", *body])


if __name__ == "__main__":
    MANUAL.write_text(TABLE.sub(table(), MANUAL.read_text("utf-8")), "utf-8")
