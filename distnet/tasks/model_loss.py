"""The task of a model that computes its own loss, as those of transformers do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from distnet.core import trees
from distnet.core.tensor import Tensor
from distnet.data.augment import Batch
from distnet.graph.node import ShapeError
from distnet.pytorch.means import terms_in
from distnet.tasks.task import Task

NAME = "model_loss"


class ModelLoss(Task):
    """The task for a model that returns its own loss. A dict batch is passed as keywords.

    The loss is the model's only output, its output named ``loss``, or the first of a tuple.
    """

    def loss(self, model: Any, batch: Any) -> Tensor:
        found = returned_loss(model, batch)
        if not isinstance(found, Tensor) or (found.ndim > 1 and found.size > 1):
            raise ShapeError(
                "The model returns no loss for these samples. Give them its labels, under the name "
                "that it takes. Or make them pairs of an input and a label, or write a task."
            )
        samples = _count(batch)
        if found.shape == (samples,) or terms_in(found):
            return found
        # The trainer refuses such a scalar if the batch is split, since splitting would change it.
        return found.reshape(1).broadcast_to([samples])

    def predict(self, model: Any, batch: Any) -> Any:
        outputs, samples = _call(model, batch), _count(batch)
        if not isinstance(outputs, Mapping):
            outputs = {f"output_{n}": x for n, x in enumerate(trees.leaves(outputs))}
        tensors = {name: x for name, x in outputs.items() if isinstance(x, Tensor)}
        return {name: x for name, x in tensors.items() if x.shape[:1] == (samples,)}


def returned_loss(model: Any, batch: Any) -> Any:
    """Call ``model`` on ``batch``, and give the output that would be its loss, or None."""
    outputs = _call(model, batch)
    if isinstance(outputs, Mapping):
        return outputs.get("loss")
    return outputs[0] if isinstance(outputs, tuple | list) else outputs


def _count(batch: Any) -> int:
    return len(batch.inputs if isinstance(batch, Batch) else trees.leaves(batch)[0])


def _call(model: Any, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(*batch) if isinstance(batch, tuple | list | Batch) else model(batch)
