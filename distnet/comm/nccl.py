"""Collectives on GPU memory, through NCCL. They can be captured in a CUDA graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cupy.cuda import nccl, runtime

from distnet.backends.cuda.discovery import loaded_nccl
from distnet.backends.cuda.placement import own_place, separate_ranks
from distnet.comm.stopwatch import device_stopwatch
from distnet.errors import Refused
from distnet.graph.collectives import Collective, Transfer
from distnet.graph.dtypes import DType

if TYPE_CHECKING:
    from mpi4py import MPI

# ncclDataType_t and ncclRedOp_t, from nccl.h.
_TYPES = {
    DType.bool: 1,
    DType.uint8: 1,
    DType.int32: 2,
    DType.int64: 4,
    DType.float16: 6,
    DType.float32: 7,
    DType.float64: 8,
    DType.bfloat16: 9,
}
_REDUCTIONS = {"sum": 0, "max": 2, "min": 3}

# Destroying a communicator waits for its peers and its graphs, which an exit must not do.
_never_destroyed: list[Nccl] = []


class Nccl:
    """A NCCL communicator on the current GPU. All of ``ranks`` make theirs together."""

    def __init__(self, ranks: MPI.Intracomm) -> None:
        loaded_nccl()
        separate_ranks(ranks.allgather(own_place()), ranks.rank)
        try:
            unique_id = ranks.bcast(nccl.get_unique_id() if ranks.rank == 0 else None)
            self._communicator = nccl.NcclCommunicator(ranks.size, unique_id, ranks.rank)
        except nccl.NcclError as error:
            raise Refused(
                f"NCCL cannot connect the {ranks.size} ranks ({error}). Each needs a GPU of its "
                "own, unless comm.share_gpus is set. NCCL_DEBUG=WARN shows the details."
            ) from error
        _never_destroyed.append(self)
        self._stopwatch = device_stopwatch()

    def prepare(self, op: Collective, count: int, dtype: DType) -> Transfer:
        """``op`` for a source of ``count`` elements."""
        communicator, kind = self._communicator, _TYPES[dtype]
        is_logical_or = dtype is DType.bool and op.reduction == "sum"
        reduction = _REDUCTIONS["max" if is_logical_or else op.reduction]

        def transfer(source: int, result: int, stream: int) -> None:
            self._stopwatch.click(stream)
            match op.kind:
                case "all_reduce":
                    communicator.allReduce(source, result, count, kind, reduction, stream)
                case "reduce":
                    if source != result:
                        nbytes = count * dtype.itemsize
                        runtime.memcpyAsync(result, source, nbytes, runtime.memcpyDefault, stream)
                    communicator.reduce(source, result, count, kind, reduction, op.root, stream)
                case "broadcast":
                    communicator.broadcast(source, result, count, kind, op.root, stream)
                case "all_gather":
                    communicator.allGather(source, result, count, kind, stream)
                case "reduce_scatter":
                    share = count // op.group.size
                    communicator.reduceScatter(source, result, share, kind, reduction, stream)
            self._stopwatch.click(stream)

        return transfer
