"""The benchmarks' configs describe the same work as their PyTorch peer."""

import pytest

from benchmarks import harness
from distnet.config import load_config
from distnet.tools.inspection import check

torch = pytest.importorskip("torch")

from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from benchmarks import peer  # noqa: E402


@pytest.mark.parametrize("name", harness.WORKLOADS)
def test_a_config_has_the_network_batch_and_optimizer_of_the_peer(name):
    workload = peer.WORKLOADS[name]
    model = workload.model()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, workload.image_size, workload.image_size))

    # Planning the whole batch would only take longer.
    report = check(harness.config_of(name), ["device=cpu", "train.batch_size=2", "data.samples=2"])
    assert report.parameters == sum(parameter.numel() for parameter in model.parameters())
    assert report.flops == counter.get_total_flops()

    config = load_config(harness.config_of(name))
    assert config.train.batch_size == config.train.group_size == workload.batch_size
    assert config.optimizer.as_section().items() >= ({"name": "sgd"} | peer.SGD).items()
