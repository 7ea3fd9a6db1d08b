"""Each rank takes an update's norms for itself, so none may depend on the order of GPU blocks."""

import pytest

import distnet as dn
from distnet import optim
from distnet.backends.cuda.gpu import Gpu
from distnet.backends.device import Settings
from distnet.core.trace import Trace, tracing
from distnet.graph.node import ancestors

pytest.importorskip("cupy", reason="the CUDA back end imports it")

from distnet.backends.cuda.target import CudaTarget

SHAPE = (512, 3, 3, 512)


def unordered_sums(compute):
    with tracing(Trace(eager=False)) as trace:
        compute()
    target = CudaTarget(Settings(), Gpu("any", 90, 132), None)
    sums = [x for x in ancestors(trace.assignments.values()) if getattr(x.op, "kind", "") == "sum"]
    assert sums
    return [node for node in sums if target.accumulates(node)]


@pytest.mark.parametrize("name", ["sgd", "lars", "lamb", "muon"])
def test_no_sum_of_an_update_is_shared_among_blocks(name):
    weight, gradient = dn.Variable.zeros(SHAPE), dn.Variable.zeros(SHAPE)
    options = {"rescale": True} if name == "muon" else {}
    optimizer = optim.OPTIMIZERS[name]({"weight": weight}, clip_norm=1, **options)
    assert unordered_sums(lambda: optimizer.update({"weight": gradient})) == []
    assert unordered_sums(lambda: weight.assign(gradient.sum())) != []
