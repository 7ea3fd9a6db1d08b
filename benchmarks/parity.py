"""Compares pretrained models with transformers, in FP32 and without dropout.

For each model it prints the largest difference of the logits, as a share of their range, and the
largest relative difference of the losses over some steps of AdamW. It fails above 1e-4.

    python -m benchmarks.parity [REPO ...]
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import distnet as dn
from benchmarks.harness import parser_for, say
from distnet import functions as F
from distnet.huggingface.repository import Repository

REPOSITORIES = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "distilbert/distilbert-base-uncased",
    "google/vit-base-patch16-224",
)
TOLERANCE = 1e-4
CLASSES = 5
SAMPLES = 2
LENGTH = 24
# Tokens below this number have a meaning for some model, such as padding.
FIRST_TOKEN = 3

Batch = dict[str, np.ndarray]


@dataclass
class Pair:
    """The same model in distnet and in transformers."""

    repository: Repository
    ours: Any
    theirs: Any

    @classmethod
    def open(cls, source: str) -> "Pair":
        """Load ``hf:REPO`` or a folder twice. A new head gets the same random values in both."""
        import torch
        import transformers

        repository = Repository.open(source)
        assert repository is not None
        settings = repository.settings
        has_head = settings.architecture in (settings.architectures or ())
        classes = len(settings.class_names) if has_head else CLASSES
        ours = repository.build((), classes, dropout=0.0)
        options: dict[str, Any] = {} if has_head else {"num_labels": classes}
        kind = getattr(transformers, settings.architecture)
        theirs = kind.from_pretrained(source.removeprefix("hf:"), dtype=torch.float32, **options)
        for layer in repository.new_layers(ours):
            for name, parameter in ours.parameters(layer).items():
                value = theirs.get_parameter(settings.names.stored(name))
                parameter.assign(value.detach().numpy().copy())
        return cls(repository, ours, theirs.eval())

    def batch(self, seed: int) -> Batch:
        """Random inputs and labels. A classifier's second text is padded."""
        random, config = np.random.default_rng(seed), self.ours.config
        if self.repository.settings.is_causal:
            tokens = random.integers(0, config.vocabulary, (SAMPLES, LENGTH + 1), np.int32)
            # transformers gives the padding token's vector no gradient, so it has to occur.
            tokens[0, 1] = getattr(config, "padding_token", None) or 0
            return {"inputs": tokens[:, :-1], "labels": tokens[:, 1:]}
        labels = random.integers(0, config.classes, SAMPLES, np.int32)
        if self.repository.settings.is_causal is None:
            images = random.standard_normal((SAMPLES, *config.sides, config.channels), np.float32)
            return {"inputs": images, "labels": labels}
        tokens = random.integers(FIRST_TOKEN, config.vocabulary, (SAMPLES, LENGTH), np.int32)
        lengths = np.array([LENGTH, LENGTH // 2], np.int32)
        return {"inputs": tokens, "lengths": lengths, "labels": labels}

    def our_logits(self, batch: dict[str, dn.Tensor]) -> dn.Tensor:
        return self.ours(*(batch[key] for key in ("inputs", "lengths") if key in batch))

    def their_logits(self, batch: Batch) -> Any:
        import torch

        inputs = torch.tensor(batch["inputs"])
        if inputs.is_floating_point():
            return self.theirs(inputs.permute(0, 3, 1, 2)).logits
        lengths = torch.tensor(batch.get("lengths", [LENGTH] * SAMPLES))
        mask = torch.arange(LENGTH) < lengths[:, None]
        return self.theirs(inputs.long(), attention_mask=mask.long()).logits


def logit_error(pair: Pair) -> float:
    """The largest difference between the two models' logits, as a share of their range."""
    batch = pair.batch(0)
    with dn.using(precision=dn.DType.float32):
        ours = pair.our_logits(_tensors(batch)).numpy()
    theirs = pair.their_logits(batch).detach().numpy()
    return float(np.abs(ours - theirs).max() / np.ptp(theirs))


def training_losses(pair: Pair, steps: int, lr: float) -> tuple[np.ndarray, np.ndarray]:
    """Train both models on the same batches, and give distnet's losses and transformers'."""
    import torch

    parameters = pair.ours.parameters()
    optimizer = dn.optim.AdamW(parameters, lr=lr)
    peer = torch.optim.AdamW(pair.theirs.parameters(), lr=lr)

    def loss_of(batch: dict[str, dn.Tensor]) -> dn.Tensor:
        return F.cross_entropy(pair.our_logits(batch), batch["labels"]).mean()

    @dn.jit
    def step(batch: dict[str, dn.Tensor]) -> dn.Tensor:
        loss, gradients = dn.value_and_grad(loss_of, parameters)(batch)
        optimizer.update(gradients)
        return loss

    ours, theirs = [], []
    for batch in map(pair.batch, range(steps)):
        with dn.using(precision=dn.DType.float32):
            ours.append(float(step(_tensors(batch))))
        logits, labels = pair.their_logits(batch), torch.tensor(batch["labels"]).long()
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        peer.zero_grad()
        loss.backward()
        peer.step()
        theirs.append(loss.item())
    return np.array(ours), np.array(theirs)


def _tensors(batch: Batch) -> dict[str, dn.Tensor]:
    return {key: dn.tensor(value) for key, value in batch.items()}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for(__doc__)
    parser.add_argument("repositories", nargs="*", default=REPOSITORIES, metavar="REPO")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--lr", type=float, default=1e-5)
    options = parser.parse_args(arguments)
    errors = []
    for name in options.repositories:
        pair = Pair.open(f"hf:{name}")
        logits = logit_error(pair)
        ours, theirs = training_losses(pair, options.steps, options.lr)
        losses = float(np.abs(ours / theirs - 1).max())
        say(f"{name}: logits {logits:.1e}, losses {losses:.1e} ({ours[0]:.4f} to {ours[-1]:.4f})")
        errors += [logits, losses]
    return int(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
