"""The facts about a GPU that plans and caches depend on."""

from typing import NamedTuple

TURING = 75
ADA = 89
HOPPER = 90


class Gpu(NamedTuple):
    name: str
    capability: int
    """The compute capability, such as 90 for 9.0."""
    multiprocessors: int
    starts_kernels_early: bool = False
    """Whether a graph can hold programmatic dependent launches."""
    shared_bytes: int = 0
    """The shared memory of a multiprocessor."""

    @property
    def is_ampere_or_later(self) -> bool:
        """Whether it runs tensor_cores.cu, and has bfloat16."""
        return self.capability >= 80

    @property
    def has_tensor_cores(self) -> bool:
        return self.capability >= 70
