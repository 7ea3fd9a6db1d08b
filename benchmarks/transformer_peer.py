"""The PyTorch program that distnet's transformers are measured against.

It trains on one batch that stays on the device, with clipping at 1 and fused AdamW. The model and
its loss are compiled together. On CUDA it adds autocast to BF16 and cuDNN's attention.

    python -m benchmarks.transformer_peer gpt2 compiled compiled+graph

A mode is eager, compiled, max-autotune or torchao, which is compiled with the blocks' products in
FP8. On CUDA, each may end in +graph. With no modes, requests come from standard input.
"""

import contextlib
import copy
import gc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

# This comes before PyTorch, whose import it times.
from benchmarks.peer_modes import Modes, serve

# isort: split
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.harness import parser_for
from benchmarks.transformer_networks import network, random_batch
from benchmarks.transformer_workloads import TRANSFORMERS, Sizes, sizes_of

COMPILER_MODES = {
    "compiled": None,
    "max-autotune": "max-autotune-no-cudagraphs",
    "torchao": None,
}
ADAMW: dict[str, Any] = {"lr": 3e-4, "betas": (0.9, 0.95), "weight_decay": 0.1}
CLIP_NORM = 1.0


class TransformerPeer(Modes):
    """Between requests it keeps only its weights on the GPU, which leaves room for the others."""

    def __init__(self, sizes: Sizes, device: str) -> None:
        with torch.device(device):
            self._model = network(sizes)
            self._batch = random_batch(sizes)
        super().__init__(device == "cuda")
        self._parameters = list(self._model.parameters())
        self._optimizer = torch.optim.AdamW(
            self._parameters, **ADAMW, fused=True, capturable=self._on_gpu
        )

    def prepare(self, mode: str) -> dict[str, float]:
        with self._turn(mode):
            return super().prepare(mode)

    def time(self, mode: str) -> dict[str, float]:
        with self._turn(mode):
            super().prepare(mode)
            return super().time(mode)

    @contextlib.contextmanager
    def _turn(self, mode: str) -> Iterator[None]:
        if not self._on_gpu:
            yield
            return
        try:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                yield
        finally:
            torch.cuda.synchronize()
            if mode.endswith("+graph"):
                self._steps.pop(mode, None)
            self._optimizer.zero_grad()
            self._optimizer.state.clear()
            gc.collect()
            torch.cuda.empty_cache()

    def _make_step(self, kind: str) -> Callable[[], None]:
        model = in_fp8(self._model, not self._on_gpu) if kind == "torchao" else self._model
        on_gpu = self._on_gpu

        def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            # A cache of cast weights would not survive the capture of a graph.
            with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu, cache_enabled=False):
                return nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

        if kind == "eager":
            return partial(self._step, loss_of)
        return partial(self._step, torch.compile(loss_of, mode=COMPILER_MODES[kind], dynamic=False))

    def _step(self, loss_of: Callable[..., torch.Tensor]) -> None:
        loss_of(*self._batch).backward()
        nn.utils.clip_grad_norm_(self._parameters, CLIP_NORM, foreach=True)
        self._optimizer.step()
        self._optimizer.zero_grad()


def in_fp8(model: nn.Module, is_emulated: bool) -> nn.Module:
    """A twin with the same parameters, whose blocks multiply in FP8 with one scale a tensor."""
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    twin = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    return convert_to_float8_training(
        twin,
        module_filter_fn=lambda _, name: name.startswith("blocks."),
        config=Float8LinearConfig(emulate=is_emulated),
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("workload", choices=TRANSFORMERS)
    parser.add_argument("modes", nargs="*", metavar="MODE")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the benchmark")
    arguments = parser.parse_intermixed_args()
    for mode in arguments.modes:
        kind = mode.removesuffix("+graph") if arguments.device == "cuda" else mode
        if kind not in ("eager", *COMPILER_MODES):
            parser.error(f"{mode} is not a mode on {arguments.device}")
    sizes = sizes_of(arguments.workload, arguments.small)
    serve(TransformerPeer(sizes, arguments.device), arguments.modes)


if __name__ == "__main__":
    main()
