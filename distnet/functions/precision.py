"""Computing in at least FP32, and returning to the type of the input."""

from distnet.core.tensor import Tensor
from distnet.graph.dtypes import DType, promote


def widened(x: Tensor) -> Tensor:
    """``x`` as floats of at least 32 bits."""
    return x.astype(promote(x.dtype, DType.float32))


def narrowed(result: Tensor, *sources: Tensor) -> Tensor:
    """``result`` in the common type of ``sources``, if that is a float."""
    dtype = promote(*(source.dtype for source in sources))
    return result.astype(dtype) if dtype.is_float else result
