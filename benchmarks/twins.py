"""Copies of distnet's models in transformers, and their training on distnet's batches."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, cast

import numpy as np
import torch
import transformers

from benchmarks.torch_recipe import Recipe
from distnet import nn
from distnet.data.text.loader import TextLoader
from distnet.data.text.module import TextData
from distnet.data.text.rows import Rows
from distnet.formats.hub import CONFIG
from distnet.graph.node import Array
from distnet.huggingface.export import repository_for
from distnet.training.experiment import Experiment

Batch = dict[str, torch.Tensor]


def as_transformers(model: nn.Module, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """A decoder's weights or gradients, with the names and the axes that transformers has."""
    names = repository_for(model, "the model").settings.names
    return {names.stored(name): names.as_stored(name, x) for name, x in arrays.items()}


def decoder_twin(model: nn.Module, device: str) -> torch.nn.Module:
    """transformers' class for a GPT-2 or a Llama of the zoo, with the same weights."""
    settings = repository_for(model, "the model").files[CONFIG]
    unused = {"bos_token_id": None, "eos_token_id": None, "use_cache": False}
    config = transformers.AutoConfig.for_model(**{**settings, **unused})
    with torch.device(device):
        twin = transformers.AutoModelForCausalLM.from_config(config)
    weights = {name: x.numpy() for name, x in model.parameters().items()}
    set_weights(twin, as_transformers(model, weights))
    return twin.train()


def set_weights(twin: torch.nn.Module, weights: Mapping[str, Array]) -> None:
    with torch.no_grad():
        for name, parameter in twin.named_parameters():
            parameter.copy_(torch.tensor(weights[name]))


def logits_of(twin: torch.nn.Module, batch: Batch) -> torch.Tensor:
    """In BF16 on a GPU. Labelled texts are masked beyond their lengths."""
    tokens, mask = batch["tokens"], None
    if "lengths" in batch:
        mask = torch.arange(tokens.shape[1], device=tokens.device) < batch["lengths"][:, None]
    with torch.autocast("cuda", torch.bfloat16, enabled=tokens.is_cuda):
        return twin(input_ids=tokens, attention_mask=mask).logits


def train_twin(twin: torch.nn.Module, experiment: Experiment, device: str) -> list[float]:
    """Take the experiment's steps, on its batches and with its recipe, and give their losses."""
    recipe = Recipe(twin, experiment.config.as_sections(), experiment.total_steps)
    twin.train()
    losses = []
    for batch in _training_batches(experiment, device):
        targets = batch["labels" if "labels" in batch else "targets"].flatten()
        logits = logits_of(twin, batch).flatten(0, -2).float()
        loss = torch.nn.functional.cross_entropy(logits, targets, ignore_index=-1)
        recipe.step(loss)
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def accuracy_of(twin: torch.nn.Module, experiment: Experiment, device: str) -> float:
    """A classifier's accuracy on the experiment's validation texts."""
    rows, size = cast(TextData, experiment.data).val_rows, experiment.config.train.batch_size
    twin.eval()
    correct = 0
    with torch.no_grad():
        for first in range(0, rows.count, size):
            batch = _batch(rows, np.arange(first, min(first + size, rows.count)), 0, device)
            correct += int((logits_of(twin, batch).argmax(-1) == batch["labels"]).sum())
    return correct / rows.count


def _training_batches(experiment: Experiment, device: str) -> Iterator[Batch]:
    rows = cast(TextData, experiment.data).train_rows
    with closing(cast(TextLoader, experiment.train_loader())) as loader:
        for step in range(experiment.total_steps):
            yield _batch(rows, *loader.rows_of(step), device)


def _batch(rows: Rows, numbers: Array, epoch: int, device: str) -> Batch:
    filled = np.empty((len(numbers), rows.width), np.int32)
    rows.fill(numbers, epoch, filled)
    columns = torch.tensor(filled, dtype=torch.int64, device=device)
    fields: dict[str, Any] = rows.fields(rows.bucket(numbers))
    return {name: columns[:, place].contiguous() for name, place in fields.items()}
