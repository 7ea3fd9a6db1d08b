"""One rank of the PyTorch program of `benchmarks.peer` under DDP. `benchmarks.ddp` starts it."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from benchmarks.peer import WORKLOADS, Peer

# DDP times its first ten steps with events, which cannot be captured in a graph.
STEPS_BEFORE_CAPTURE = 11


class DdpPeer(Peer):
    """A `Peer` whose gradients are averaged over all ranks."""

    def __init__(
        self, model: nn.Module, images: torch.Tensor, labels: torch.Tensor, sends_fp16: bool
    ) -> None:
        super().__init__(model, images, labels)
        # This comes after the move to a side stream, on which DDP has to be made to be captured.
        self._model = DistributedDataParallel(
            self._model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
        if sends_fp16:
            self._model.register_comm_hook(None, fp16_compress_hook)

    def prepare(self, mode: str) -> dict[str, float]:
        kind, _, graphed = mode.partition("+")
        figures = super().prepare(kind)
        # DDP rearranges its buckets in its second step.
        self._mean_ms(self._steps[kind], STEPS_BEFORE_CAPTURE if graphed else 2)
        return super().prepare(mode) if graphed else figures

    def _mean_ms(self, step: Callable[[], None], count: int) -> float:
        """The slowest rank's, from which all ranks work out the same number of steps."""
        slowest = torch.tensor(super()._mean_ms(step, count))
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        return slowest.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("mode")
    parser.add_argument("folder", type=Path, help="where ranks meet, and step_ms is written")
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--batch", type=int, required=True)
    arguments = parser.parse_args()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    kind, *extras = arguments.mode.split("+")
    mode = f"{kind}+graph" if "graph" in extras else kind

    backend = "gloo"
    if arguments.device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
        # PyTorch's notes on CUDA graphs ask for this.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        backend = "cpu:gloo,cuda:nccl"
    workload = WORKLOADS[arguments.workload]._replace(batch_size=arguments.batch)
    model, (images, labels) = workload.model(), workload.batch(arguments.device)
    if size == 1:
        peer = Peer(model, images, labels)
    else:
        store = (arguments.folder / "store").as_uri()
        dist.init_process_group(backend, store, rank=rank, world_size=size)
        peer = DdpPeer(model, images, labels, sends_fp16="fp16" in extras)
    peer.prepare(mode)
    step_ms = peer.time(mode)["step_ms"]
    if rank == 0:
        (arguments.folder / "step_ms").write_text(str(step_ms))
    if size > 1:
        dist.all_reduce(torch.zeros(1))
        # A NCCL communicator that a graph has captured would hold up a proper exit.
        os._exit(0)


if __name__ == "__main__":
    main()
