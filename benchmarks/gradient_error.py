"""How far gradients in BF16 are from those in FP32: ours, and those under PyTorch's autocast."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

import distnet as dn
from benchmarks import zoo_peers
from benchmarks.harness import say
from benchmarks.transformer_workloads import PATCH, TRANSFORMERS, Sizes
from benchmarks.twins import as_transformers, decoder_twin, set_weights
from distnet import functions as F
from distnet import models, nn
from distnet.graph.node import Array

# The batches are smaller than those that are timed, since FP32 has to fit too.
NETWORKS = {
    "gpt2": TRANSFORMERS["gpt2"]._replace(batch_size=8),
    "llama": TRANSFORMERS["llama"]._replace(layers=4, batch_size=2),
    "vit": TRANSFORMERS["vit"]._replace(batch_size=32),
}
HEAD_STD = 0.02


def our_model(sizes: Sizes) -> nn.Module:
    options: dict[str, Any] = {"heads": sizes.heads, "width": sizes.width}
    if sizes.network == "llama":
        options |= {"kv_heads": sizes.kv_heads, "hidden": sizes.hidden}
    if sizes.is_text:
        build = models.llama if sizes.network == "llama" else models.gpt2
        return build((sizes.length,), sizes.outputs, layers=sizes.layers, **options)
    shape = sizes.length, sizes.length, 3
    model = models.vit(shape, sizes.outputs, patch=PATCH, depth=sizes.layers, **options)
    # A head of zeros would leave every other gradient zero.
    head = model.parameters()["heads.head.weight"]
    head.assign(HEAD_STD * np.random.default_rng(0).standard_normal(head.shape, np.float32))
    return model


def as_pytorch(
    sizes: Sizes, model: nn.Module, tensors: Mapping[str, dn.Tensor]
) -> dict[str, Array]:
    """Our weights or gradients, with the twin's names and axes."""
    arrays = {name: x.numpy() for name, x in tensors.items()}
    if sizes.is_text:
        return as_transformers(model, arrays)
    return arrays | {"conv_proj.weight": np.moveaxis(arrays["conv_proj.weight"], -1, 1)}


def twin_of(sizes: Sizes, model: nn.Module, device: str) -> torch.nn.Module:
    if sizes.is_text:
        return decoder_twin(model, device)
    twin = zoo_peers.Transformer(
        sizes.length, sizes.outputs, PATCH, sizes.width, sizes.layers, sizes.heads
    )
    set_weights(twin, as_pytorch(sizes, model, model.parameters()))
    return twin.to(device)


def random_batch(sizes: Sizes) -> tuple[Array, Array]:
    random, shape = np.random.default_rng(1), (sizes.batch_size, sizes.length)
    if sizes.is_text:
        tokens, targets = random.integers(0, sizes.outputs, (2, *shape), np.int32)
        return tokens, targets.ravel()
    images = random.standard_normal((*shape, sizes.length, 3), np.float32)
    return images, random.integers(0, sizes.outputs, sizes.batch_size, np.int32)


def our_gradients(model: nn.Module, inputs: Array, labels: Array) -> dict[str, dn.Tensor]:
    def mean_loss(inputs: dn.Tensor, labels: dn.Tensor) -> dn.Tensor:
        return F.cross_entropy(model(inputs).reshape(len(labels), -1), labels).mean()

    def gradients(inputs: dn.Tensor, labels: dn.Tensor) -> dict[str, dn.Tensor]:
        return dn.value_and_grad(mean_loss, model.parameters())(inputs, labels)[1]

    return dn.jit(gradients)(dn.tensor(inputs), dn.tensor(labels))


def their_gradients(
    twin: torch.nn.Module, inputs: Array, labels: Array, device: str, in_bf16: bool
) -> dict[str, Array]:
    x = torch.tensor(inputs, device=device)
    with torch.autocast(device, torch.bfloat16, enabled=in_bf16):
        logits = twin(x.movedim(-1, 1)) if x.is_floating_point() else twin(x.long()).logits
    targets = torch.tensor(labels, dtype=torch.int64, device=device)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2).float(), targets)
    names, parameters = zip(*twin.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, parameters)
    return {name: x.cpu().numpy() for name, x in zip(names, gradients, strict=True)}


def say_errors(side: str, gradients: Mapping[str, Array], exact: Mapping[str, Array]) -> None:
    """A tensor's error is the norm of its difference from FP32's, over the norm of that."""
    errors = {
        name: float(np.linalg.norm(gradients[name] - x) / np.linalg.norm(x))
        for name, x in exact.items()
    }
    worst = max(errors, key=errors.__getitem__)
    median = statistics.median(errors.values())
    say(f"  {side:9}median {median:.3%}, worst {errors[worst]:.3%} in {worst}")


def compare_gradients(sizes: Sizes, device: str) -> None:
    """Print both sides' errors against PyTorch in FP32, on the same weights and batch."""
    say(f"{sizes.network}, {sizes.layers} layers, batch {sizes.batch_size}, in BF16")
    # PyTorch's convolutions would round FP32 to TF32.
    torch.backends.cudnn.allow_tf32 = False
    batch = random_batch(sizes)
    with dn.using(device=device, precision="bf16", seed=0):
        model = our_model(sizes)
        twin = twin_of(sizes, model, device)
        exact = their_gradients(twin, *batch, device, in_bf16=False)
        say_errors("PyTorch", their_gradients(twin, *batch, device, in_bf16=True), exact)
        say_errors("distnet", as_pytorch(sizes, model, our_gradients(model, *batch)), exact)
