"""Finding the dense layers that read flattened maps, whose columns depend on where channels lie."""

from distnet import nn
from distnet.formats.dry_run import dry_run, placeholder
from distnet.graph.matmul import Matmul
from distnet.graph.movement import Reshape, Transpose
from distnet.graph.node import Node, Shape, ancestors
from distnet.tensor import trees
from distnet.tensor.tensor import Tensor

SAMPLES = 2


def flattened_maps(model: nn.Module, shape: Shape) -> dict[str, int]:
    """By the name of each such `Linear`, the channels of the map that it reads as one axis.

    A map is an image given to the model or a convolution's result, for as long as its channels
    stay last. So a model that puts them first before it flattens has none.
    """
    modules = model.modules()
    inputs = placeholder((SAMPLES, *shape))
    with dry_run():
        outputs = [x.node for x in trees.leaves(model(inputs)) if isinstance(x, Tensor)]

    # Consecutive reshapes merge, so the graph keeps the order of a map's values but not its shape.
    # This has every node that depends on the input, with its channels, or 0 if it is no map.
    channels = {inputs.node: shape[-1] if len(shape) > 2 else 0}
    found = {}
    for node in ancestors(outputs):
        sources = [x for x in node.inputs if x in channels]
        if not sources:
            continue
        layer = modules.get(node.scope.layer)
        # Smaller inputs, such as statistics or gates, say nothing about the order.
        source = min(sources, key=lambda x: (-x.size, channels[x]))
        if isinstance(layer, nn.Conv | nn.Deconv):
            channels[node] = node.shape[-1]
        elif isinstance(node.op, Matmul) and isinstance(layer, nn.Linear):
            channels[node] = 0
            if 1 < channels[source] < source.shape[-1] == source.size // SAMPLES:
                found[node.scope.layer] = channels[source]
        else:
            channels[node] = _channels_after(node, source, channels[source])
    return found


def might_read_a_map(model: nn.Module) -> str | None:
    """Without tracing: the first `Linear` that takes a multiple of the channels before it."""
    channels = None
    for name, layer in model.modules().items():
        if isinstance(layer, nn.Conv):
            channels = layer.weight.shape[0]
        elif isinstance(layer, nn.Linear) and channels:
            places, rest = divmod(layer.weight.shape[1], channels)
            if places > 1 and not rest:
                return name
            channels = None
    return None


def _channels_after(node: Node, source: Node, channels: int) -> int:
    if isinstance(node.op, Transpose) and node.op.axes[-1] != len(node.shape) - 1:
        return 0
    # Joining, cutting or summing along the channels changes their number.
    follows_last_axis = source.shape[-1:] == (channels,) and not isinstance(node.op, Reshape)
    return node.shape[-1] if follows_last_axis and node.shape else channels
