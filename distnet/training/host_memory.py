"""Refuses a model that the host has no memory to train and save, before any of it is allocated."""

from collections.abc import Iterable

from distnet.backends.cpu.memory import require_host_memory
from distnet.backends.device import Device
from distnet.comm import Communicator
from distnet.config import Config
from distnet.core.variable import Variable
from distnet.errors import Refused
from distnet.nn import Module
from distnet.optim import Optimizer


def check_host_memory(
    config: Config,
    ranks: Communicator,
    device: Device,
    model: Module,
    optimizers: Iterable[Optimizer] = (),
) -> None:
    """Raise `Refused` if the variables, their gradients and a save's copies cannot fit the host.

    The system grants more memory than it has, and kills the process only when that is written to,
    which may be as late as the first save.
    """
    weights = _bytes_of(model.variables().values())
    state = weights + sum(_bytes_of(optimizer.variables().values()) for optimizer in optimizers)
    # A device that is done when its program returns computes in the host's memory.
    training = state + _bytes_of(model.parameters().values()) if device.is_synchronous else 0
    # For a save each rank copies its weights, and rank 0 all state, from which it builds the file.
    sharers = ranks.local_size
    is_with_first = ranks.rank == ranks.local_rank
    needed = sharers * (training + weights) + (2 * state - weights) * is_with_first
    count = sum(parameter.size for parameter in model.all_parameters().values())
    work = f"Training and saving {count:,} parameters" + f" on {sharers} ranks" * (sharers > 1)
    try:
        require_host_memory(needed, work, sharers)
    except Refused as refusal:
        config.refuse("model", str(refusal))


def _bytes_of(variables: Iterable[Variable]) -> int:
    return sum(variable.size * variable.dtype.itemsize for variable in variables)
