"""A training step of MobileNetV2, ViT-S and a 3-D U-Net, beside eager PyTorch.

Both sides train on one batch that stays on the device, with SGD. On CUDA they use FP16 and a loss
scale, and PyTorch has channels last, its fused SGD and cuDNN's choice of algorithms by timing.

    python -m benchmarks.zoo --slowest 10
    python -m benchmarks.zoo --device cpu --small
"""

import gc
import math
import statistics
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import distnet as dn
from benchmarks import zoo_peers
from benchmarks.harness import parser_for, say, spread
from benchmarks.peer import BURST_SECONDS, BURSTS, SGD, WARM_UP_STEPS, Peer
from distnet import functions as F
from distnet import models, nn, optim
from distnet.backends.device import Device, Program
from distnet.comm.programs import load_program
from distnet.core.jit import plan_step
from distnet.text import memory, table
from distnet.tools.timeline import typical_timeline


class Workload(NamedTuple):
    """``inputs`` and ``labels`` are a batch's shapes, channels last."""

    ours: Callable[[tuple[int, ...], int], nn.Module]
    theirs: Callable[[int], torch.nn.Module]
    inputs: tuple[int, ...]
    labels: tuple[int, ...]
    classes: int


def mobilenet(samples: int, side: int) -> Workload:
    shape = samples, side, side, 3
    return Workload(models.mobilenet_v2, zoo_peers.mobilenet_v2, shape, shape[:1], 1000)


def transformer(samples: int, side: int, depth: int) -> Workload:
    shape = samples, side, side, 3
    sizes: dict[str, Any] = {"patch": 16, "width": 384, "depth": depth, "heads": 6}
    theirs = partial(zoo_peers.Transformer, side, **sizes)
    return Workload(partial(models.vit, **sizes), theirs, shape, shape[:1], 1000)


def unet3d(samples: int, side: int, widths: tuple[int, ...]) -> Workload:
    shape, theirs = (samples, side, side, side, 1), partial(zoo_peers.UNet, 3, 1, widths=widths)
    return Workload(partial(models.unet, widths=widths), theirs, shape, shape[:-1], 4)


WORKLOADS = {
    "mobilenet_v2": mobilenet(samples=128, side=224),
    "vit": transformer(samples=128, side=224, depth=12),
    "unet3d": unet3d(samples=2, side=96, widths=(32, 64, 128, 256)),
}
SMALL_WORKLOADS = {
    "mobilenet_v2": mobilenet(samples=4, side=32),
    "vit": transformer(samples=4, side=32, depth=1),
    "unet3d": unet3d(samples=2, side=8, widths=(8, 16)),
}


def our_step(workload: Workload, loss: dn.Variable) -> Callable[[], None]:
    """A function of variables alone, which trains and leaves its mean loss in ``loss``."""
    random = np.random.default_rng(0)
    inputs = dn.Variable(random.standard_normal(workload.inputs, np.float32))
    labels = dn.Variable(random.integers(0, workload.classes, workload.labels, np.int32))
    model = workload.ours(workload.inputs[1:], workload.classes)
    optimizer, scaler = optim.SGD(model.parameters(), **SGD), dn.LossScaler()

    def mean_loss() -> dn.Tensor:
        return F.cross_entropy(model(inputs), labels).mean()

    def step() -> None:
        value, gradients = dn.value_and_grad(mean_loss, model.parameters(), scaler.scale)()
        scaler.step(optimizer, gradients)
        loss.assign(value)

    return step


def time_ours(workload: Workload, device: Device, slowest: int) -> float:
    started, loss = time.perf_counter(), dn.Variable(0.0)
    with dn.using(device=device, precision="auto"):
        program = load_program(device, plan_step(our_step(workload, loss)))

    def mean_ms(steps: int) -> float:
        device.synchronize()
        began = time.perf_counter()
        for _ in range(steps):
            program.run()
        device.synchronize()
        return 1e3 * (time.perf_counter() - began) / steps

    mean_ms(1)
    first_loss, ready_seconds = loss.item(), time.perf_counter() - started
    steps = math.ceil(1e3 * BURST_SECONDS / mean_ms(WARM_UP_STEPS))
    times, plan = [mean_ms(steps) for _ in range(BURSTS)], program.plan
    say(
        f"  distnet  {spread(times)} ms, {memory(plan.arena_bytes + sum(plan.buffers.values()))}, "
        f"{len(plan.launches)} launches, first step after {ready_seconds:.1f} s, "
        f"loss from {first_loss:.3f} to {loss.item():.3f}"
    )
    if slowest:
        say_slowest(program, slowest)
    return statistics.median(times)


def say_slowest(program: Program, count: int) -> None:
    """Launches of one name and size count together, since a network repeats its blocks."""
    alike = defaultdict(list)
    for launch, span in zip(program.plan.launches, typical_timeline(program, True), strict=True):
        kind = launch.name, launch.scope.backward, launch.moved_bytes, launch.flops
        alike[kind].append((span.end - span.start, launch.scope.layer))
    totals = {kind: sum(ms for ms, _ in launches) for kind, launches in alike.items()}
    rows = [("ms", "Times", "GB/s", "TFLOP/s", "Pass", "Launch", "First in")]
    for kind in sorted(totals, key=lambda kind: -totals[kind])[:count]:
        (name, backward, moved_bytes, flops), times = kind, len(alike[kind])
        each_ms = max(totals[kind] / times, 1e-6)
        rates = f"{moved_bytes / each_ms / 1e6:,.0f}", f"{flops / each_ms / 1e9:,.0f}"
        place = "backward" if backward else "forward", name, alike[kind][0][1]
        rows.append((f"{totals[kind]:.3f}", str(times), *rates, *place))
    say(table(rows, ">>>><<<"))
    by_name: dict[str, float] = defaultdict(float)
    for (name, *_), ms in totals.items():
        by_name[name] += ms
    largest = sorted(by_name, key=lambda name: -by_name[name])[:count]
    say("  By name, in ms: " + "; ".join(f"{name} {by_name[name]:.2f}" for name in largest))


def time_theirs(workload: Workload, device: str) -> float:
    model = workload.theirs(workload.classes)
    inputs = torch.randn(workload.inputs, device=device).movedim(-1, 1)
    peer = Peer(model, inputs, torch.randint(workload.classes, workload.labels, device=device))
    peak_bytes = peer.prepare("eager").get("peak_bytes")
    step_ms = peer.time("eager")["step_ms"]
    say(f"  PyTorch  {step_ms:.3f} ms" + (f", {memory(int(peak_bytes))}" if peak_bytes else ""))
    return step_ms


def attempted(measure: Callable[[], float]) -> float:
    """Milliseconds, or NaN after a failure, which leaves the other measurements to go on."""
    try:
        return measure()
    except Exception:
        traceback.print_exc()
        return math.nan
    finally:
        gc.collect()
        torch.cuda.empty_cache()


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the benchmark")
    parser.add_argument("--slowest", type=int, default=0, metavar="N", help="show N launches")
    parser.add_argument("--no-peer", action="store_true", help="time distnet alone")
    arguments = parser.parse_args()
    device, has_failed = dn.device(arguments.device), False
    say(f"{device.description}, PyTorch {torch.__version__}")
    for name in arguments.workloads:
        workload = (SMALL_WORKLOADS if arguments.small else WORKLOADS)[name]
        say(f"\n{name}, inputs {workload.inputs}")
        times = [attempted(partial(time_ours, workload, device, arguments.slowest))]
        if not arguments.no_peer:
            times.append(attempted(partial(time_theirs, workload, arguments.device)))
            say(f"  speed    {times[1] / times[0]:.2f} times eager PyTorch's")
        has_failed |= any(map(math.isnan, times))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
