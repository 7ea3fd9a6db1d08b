"""Ten published PyTorch modules at full size, each with its batch and its loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

CLASSES, SIDE = 1000, 224
SMALL_BATCH, SMALL_LENGTH = 2, 16
Batch = dict[str, np.ndarray]


class Classifier(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(pixel_values), labels)


class OwnLoss(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, **batch: torch.Tensor) -> torch.Tensor:
        return self.network(**batch).loss


class Workload(NamedTuple):
    """``make`` takes whether to be small, and gives a module from a batch to its loss."""

    make: Callable[[bool], nn.Module]
    samples: int
    is_transformer: bool
    """Transformers train in BF16 with AdamW, and the others in FP16 with SGD and a loss scale."""
    length: int = 0
    vocabulary: int = 0

    def batch(self, small: bool) -> Batch:
        """Tokens, or else images with their channels last, and labels."""
        random, samples = np.random.default_rng(0), SMALL_BATCH if small else self.samples
        if self.length:
            shape = samples, SMALL_LENGTH if small else self.length
            tokens = random.integers(0, self.vocabulary, shape)
            return {"input_ids": tokens, "labels": tokens.copy()}
        side = 32 if small else SIDE
        images = random.standard_normal((samples, side, side, 3), np.float32)
        return {"pixel_values": images, "labels": random.integers(0, CLASSES, samples)}


def of_torchvision(name: str, **when_small: Any) -> Callable[[bool], nn.Module]:
    def make(small: bool) -> nn.Module:
        import torchvision

        torch.manual_seed(0)
        return Classifier(torchvision.models.get_model(name, **when_small if small else {}))

    return make


def of_transformers(name: str, depth: str, **options: Any) -> Callable[[bool], nn.Module]:
    def make(small: bool) -> nn.Module:
        import transformers

        torch.manual_seed(0)
        kind = getattr(transformers, name)
        return OwnLoss(kind(kind.config_class(**options, **{depth: 1} if small else {})))

    return make


NO_DROPOUT = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
GPT2 = of_transformers(
    "GPT2LMHeadModel", "n_layer", vocab_size=50304, use_cache=False, **NO_DROPOUT
)
BERT = of_transformers("BertForMaskedLM", "num_hidden_layers")
T5 = of_transformers(
    "T5ForConditionalGeneration", "num_layers", decoder_start_token_id=0, use_cache=False
)
DINOV2 = of_transformers("Dinov2ForImageClassification", "num_hidden_layers", num_labels=CLASSES)

WORKLOADS = {
    "resnet50": Workload(of_torchvision("resnet50"), 128, False),
    "efficientnet_b0": Workload(of_torchvision("efficientnet_b0"), 128, False),
    "convnext_tiny": Workload(of_torchvision("convnext_tiny"), 64, False),
    "regnet_y_1_6gf": Workload(of_torchvision("regnet_y_1_6gf"), 128, False),
    "swin_t": Workload(of_torchvision("swin_t"), 64, True),
    "vit_b_16": Workload(of_torchvision("vit_b_16", image_size=32), 64, True),
    "gpt2": Workload(GPT2, 8, True, length=1024, vocabulary=50304),
    "bert": Workload(BERT, 16, True, length=512, vocabulary=30522),
    "t5": Workload(T5, 16, True, length=512, vocabulary=32128),
    "dinov2": Workload(DINOV2, 64, True),
}
