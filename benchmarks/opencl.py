"""The OpenCL back end beside PyTorch in true FP32, and its gain from packing images.

product: our own kernel on square matrices, beside PyTorch's (cuBLAS, on an NVIDIA GPU).
step:    a training step of AlexNet.
packing: AlexNet's five convolutions with the batch in one product, beside one image at a time.

    python -m benchmarks.opencl
    python -m benchmarks.opencl --peer cpu --size 256 --batch-size 4 --image-size 63
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import distnet as dn
from benchmarks.harness import config_of, parser_for, say
from benchmarks.peer import SGD
from distnet import functions as F
from distnet.backends.device import Device, Settings
from distnet.core.jit import plan_step
from distnet.tools.timing import time_step

BURSTS = 3
BURST_SECONDS = 0.1
CLASSES = 1000
# The gains from packing that AMD reported for its OpenCL port of Caffe.
AMD_GAINS = {"training": 6, "inference": 4}


class Layer(NamedTuple):
    """A convolution of AlexNet, and whether local response norm and pooling follow it."""

    inputs: int
    outputs: int
    size: int
    stride: int
    padding: int
    groups: int
    normalises: bool = False
    pools: bool = False

    def side_after(self, side: int) -> int:
        side = (side + 2 * self.padding - self.size) // self.stride + 1
        return (side - 3) // 2 + 1 if self.pools else side


LAYERS = (
    Layer(3, 96, 11, 4, 2, 1, normalises=True, pools=True),
    Layer(96, 256, 5, 1, 2, 2, normalises=True, pools=True),
    Layer(256, 384, 3, 1, 1, 1),
    Layer(384, 384, 3, 1, 1, 2),
    Layer(384, 256, 3, 1, 1, 2, pools=True),
)


def pytorch_alexnet(side: int, classes: int = CLASSES, hidden: int = 4096) -> nn.Sequential:
    model = nn.Sequential()
    for layer in LAYERS:
        model.extend([nn.Conv2d(*layer[:5], groups=layer.groups), nn.ReLU(inplace=True)])
        model.extend([nn.LocalResponseNorm(5)] * layer.normalises)
        model.extend([nn.MaxPool2d(3, stride=2)] * layer.pools)
        side = layer.side_after(side)
    model.append(nn.Flatten())
    for inputs in (LAYERS[-1].outputs * side**2, hidden):
        model.extend([nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Dropout()])
    return model.append(nn.Linear(hidden, classes))


def milliseconds(run: Callable[[], object], synchronize: Callable[[], None]) -> float:
    def mean_seconds(count: int) -> float:
        synchronize()
        started = time.perf_counter()
        for _ in range(count):
            run()
        synchronize()
        return (time.perf_counter() - started) / count

    mean_seconds(2)
    count = math.ceil(BURST_SECONDS / mean_seconds(1))
    return 1e3 * statistics.median(mean_seconds(count) for _ in range(BURSTS))


def pytorch_ms(run: Callable[[], object], peer: str) -> float:
    return milliseconds(run, torch.cuda.synchronize if peer == "cuda" else lambda: None)


def opencl_ms(step: Callable[[], None], device: Device) -> tuple[float, list[str]]:
    """The time of ``step``, and the algorithms of its products."""
    with dn.using(device=device, precision="fp32"):
        program = device.load(plan_step(step))
    names = [launch.name for launch in program.plan.launches if launch.call]
    return milliseconds(program.run, device.synchronize), names


def random_variable(*shape: int) -> dn.Variable:
    return dn.Variable(np.random.default_rng().random(shape, np.float32) - 0.5)


def report_product(device: Device, options: argparse.Namespace) -> None:
    size = options.size
    left, right, result = (random_variable(size, size) for _ in range(3))
    ours, (name,) = opencl_ms(lambda: result.assign(left @ right), device)
    a, b = (torch.tensor(x.numpy(), device=options.peer) for x in (left, right))
    theirs = pytorch_ms(lambda: a @ b, options.peer)
    expected = (a @ b).cpu().numpy()
    error = np.linalg.norm(result.numpy() - expected) / np.linalg.norm(expected)
    rates = [2 * size**3 / ms / 1e9 for ms in (ours, theirs)]
    say(
        f"Product of {size}: {rates[0]:.3g} TFLOP/s ({name}), PyTorch {rates[1]:.3g}: "
        f"{theirs / ours:.0%} of its rate. They differ by {error:.1e}."
    )


def report_step(device: Device, options: argparse.Namespace) -> None:
    side, batch = options.image_size, options.batch_size
    overrides = [f"data.shape=[{side}, {side}, 3]", f"train.batch_size={batch}"]
    overrides += [
        "device=opencl",
        "engine.blas=off",
        f"engine.platform={options.platform or 'null'}",
    ]
    timing = time_step(config_of("alexnet"), overrides)
    say(timing.as_text())

    with torch.device(options.peer):
        model = pytorch_alexnet(side)
        images, labels = torch.randn(batch, 3, side, side), torch.randint(CLASSES, (batch,))
    optimizer = torch.optim.SGD(model.parameters(), **SGD, fused=True)

    def step() -> None:
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    theirs = pytorch_ms(step, options.peer)
    say(
        f"AlexNet step of {batch}: {timing.step_ms:.2f} ms, PyTorch eager {theirs:.2f} ms: "
        f"{timing.step_ms / theirs:.2f}× its time."
    )


def convolutions(batch: int, side: int, trains: bool) -> Callable[[], None]:
    """A step that runs each layer on an input of its own. Images get no gradient."""
    operands = []
    for layer in LAYERS:
        filters = layer.outputs, layer.size, layer.size, layer.inputs // layer.groups
        x = dn.Variable.zeros((batch, side, side, layer.inputs))
        operands.append((layer, x, random_variable(*filters)))
        side = layer.side_after(side)

    def run_layer(layer: Layer, x: dn.Variable, filters: dn.Variable) -> list[dn.Tensor]:
        def forward(x: dn.Tensor, filters: dn.Tensor) -> dn.Tensor:
            return F.conv(x, filters, None, layer.stride, layer.padding, groups=layer.groups)

        if not trains:
            return [forward(x, filters)]
        half_square = dn.value_and_grad(lambda pair: (forward(*pair) ** 2).sum() / 2)
        _, gradients = half_square([x, filters])
        return gradients[1:] if layer is LAYERS[0] else gradients

    def step() -> None:
        for result in (result for each in operands for result in run_layer(*each)):
            dn.Variable.zeros(result.shape).assign(result)

    return step


def report_packing(device: Device, options: argparse.Namespace) -> None:
    batch, side = options.batch_size, options.image_size
    for use, reported in AMD_GAINS.items():
        packed, _ = opencl_ms(convolutions(batch, side, use == "training"), device)
        single, _ = opencl_ms(convolutions(1, side, use == "training"), device)
        say(
            f"Convolutions in {use}: {packed:.2f} ms packed, {batch * single:.2f} ms one image at "
            f"a time: a gain of {batch * single / packed:.1f}× (AMD's OpenCL Caffe: {reported}×)."
        )


REPORTS = {"product": report_product, "step": report_step, "packing": report_packing}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--platform", help="a part of the OpenCL platform's name")
    parser.add_argument("--peer", choices=["cuda", "cpu"], default="cuda", help="PyTorch's device")
    parser.add_argument("--size", type=int, default=4096, help="of the square matrices")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--image-size", type=int, default=224)
    options = parser.parse_args()

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device = dn.device("opencl", Settings(blas="off", platform=options.platform))
    say(f"{device.description}, {device.versions()}, PyTorch {torch.__version__}")
    for name in options.only:
        started = time.perf_counter()
        REPORTS[name](device, options)
        say(f"({time.perf_counter() - started:.0f} s, with compiling and tuning)\n")


if __name__ == "__main__":
    main()
