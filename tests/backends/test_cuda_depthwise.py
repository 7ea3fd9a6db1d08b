"""The GPU's depthwise kernel. Its threads share nothing, so the host can run them one by one."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from distnet.backends.cuda.depthwise import DepthwisePass, depthwise_form
from distnet.backends.cuda.grids import THREADS
from distnet.backends.cuda.nominal import H100
from distnet.backends.cuda.nvrtc import prelude
from distnet.graph.convolution import Convolution, FilterGradient, Geometry, InputGradient
from distnet.graph.dtypes import DType
from distnet.graph.evaluation import evaluate
from distnet.graph.node import ancestors, input_node

HOST_PRELUDE = """
#include <math.h>
#include <stdint.h>
#define INLINE static inline
#define __global__
#define __launch_bounds__(threads)
static struct { uint32_t x; } blockIdx, threadIdx;
template <typename T, int N> struct Vector {
    T elements[N];
    T &operator[](int lane) { return elements[lane]; }
    void load(const T *from) { *this = *(const Vector *)from; }
    void store(T *to) const { *(Vector *)to = *this; }
};
"""
HOST_LAUNCH = """
extern "C" void launch(int blocks, Packed *first, Packed *second, Packed *result) {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < THREADS; ++threadIdx.x)
            depthwise(first, second, result);
}
"""
MARGIN = 4096


def depthwise(shape, size, stride, padding, dilation):
    return Geometry(shape, (shape[-1], *size, 1), stride, padding, dilation, groups=shape[-1])


GEOMETRIES = {
    "large": depthwise((3, 9, 14, 136), (7, 7), (1, 1), ((3, 3), (3, 3)), (1, 1)),
    "halving": depthwise((2, 10, 19, 6), (5, 5), (2, 2), ((1, 2), (2, 0)), (1, 1)),
    "uneven": depthwise((2, 11, 23, 5), (2, 3), (2, 3), ((3, 0), (0, 5)), (3, 2)),
    "a line": depthwise((40, 33, 8), (31,), (1,), ((30, 0),), (1,)),
}


def among_nans(array):
    """A copy with NaN before and after it, so that a read outside spoils the result."""
    return np.pad(array.ravel(), MARGIN, constant_values=np.nan)[MARGIN:-MARGIN]


def run_on_host(node, operands, library):
    source = HOST_PRELUDE + node.op.source(node.inputs[0]).removeprefix(prelude()) + HOST_LAUNCH
    command = ["g++", "-std=c++17", f"-DTHREADS={THREADS}", "-shared", "-fPIC", "-xc++", "-"]
    subprocess.run([*command, "-o", library], input=source, text=True, check=True)
    arrays = [among_nans(x) for x in (*operands, np.full(node.shape, np.nan, np.float32))]
    blocks = -(-node.op.threads(node.inputs[0]) // THREADS)
    ctypes.CDLL(library).launch(blocks, *(x.ctypes for x in arrays))
    assert np.isnan(arrays[-1].base).sum() == 2 * MARGIN
    return arrays[-1].reshape(node.shape)


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_the_kernel_gives_each_pass(geometry, tmp_path):
    shapes = geometry.input_shape, geometry.filter_shape, geometry.output_shape
    x, filters, y = (input_node(shape, DType.float32) for shape in shapes)
    random = np.random.default_rng(0)
    known = {node: random.standard_normal(node.shape, np.float32) for node in (x, filters, y)}
    passes = {Convolution: (x, filters), InputGradient: (y, filters), FilterGradient: (x, y)}
    for kind, inputs in passes.items():
        node = kind(geometry)(*inputs)
        form = depthwise_form(node, node.op, H100._replace(multiprocessors=1))
        (kernel,) = (each for each in ancestors([form]) if isinstance(each.op, DepthwisePass))
        result = run_on_host(kernel, evaluate(kernel.inputs, known), tmp_path / kind.__name__)
        found, expected = evaluate([form, node], known | {kernel: result})
        np.testing.assert_allclose(found, expected, atol=2e-4)
