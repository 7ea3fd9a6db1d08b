"""A small GPT's whole run on characters, in PyTorch on the CPU, for `benchmarks.convergence`.

It trains on random windows of a text's first nine tenths, and scores all of the last tenth as often
as the config does. It prints the last validation loss. Under ``RANK`` and ``WORLD_SIZE`` it is one
rank of DDP, with a share of each batch and of the validation.
"""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from benchmarks.harness import parser_for, say
from benchmarks.torch_recipe import Recipe
from benchmarks.transformer_networks import INIT_STD, Decoder
from benchmarks.transformer_workloads import Sizes

VALIDATION_BATCH = 64


def initialized(sizes: Sizes) -> nn.Module:
    """GPT-2's first weights, which are smaller in the layers that end a branch."""
    model = Decoder(sizes)
    for name, layer in model.blocks.named_modules():
        if isinstance(layer, nn.Linear):
            ends_branch = name.endswith(("outward", "mlp.1.2"))
            shrink = (2 * sizes.layers) ** -0.5 if ends_branch else 1
            nn.init.normal_(layer.weight, std=INIT_STD * shrink)
    return model


def mean_loss(model: nn.Module, windows: torch.Tensor) -> torch.Tensor:
    logits = model(windows[:, :-1])
    return nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def validation_loss(model: nn.Module, windows: torch.Tensor, rank: int, ranks: int) -> float:
    total = torch.zeros(())
    with torch.no_grad():
        for batch in windows[rank::ranks].split(VALIDATION_BATCH):
            total += len(batch) * mean_loss(model, batch)
    if ranks > 1:
        dist.all_reduce(total)
    return total.item() / len(windows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("sections", type=json.loads, help="the config's settings, as JSON")
    parser.add_argument("text", type=Path)
    parser.add_argument("--eval-steps", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--store", type=Path, help="a new file, at which the ranks meet")
    arguments = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    network, train = arguments.sections["model"], arguments.sections["train"]
    length, steps = arguments.sections["data"]["length"], train["steps"]

    characters = torch.frombuffer(bytearray(arguments.text.read_bytes()), dtype=torch.uint8)
    alphabet, tokens = characters.unique(return_inverse=True)
    split = 9 * len(tokens) // 10
    training = tokens[:split].unfold(0, length + 1, 1)
    validation = tokens[split:].unfold(0, length + 1, length)

    torch.manual_seed(train["seed"])
    layers, heads, width = network["layers"], network["heads"], network["width"]
    sizes = Sizes("gpt2", layers, heads, heads, width, 4 * width, len(alphabet), 0, length)
    model = trained = initialized(sizes._replace(bias=network["bias"], gelu=network["gelu"]))
    if ranks > 1:
        dist.init_process_group("gloo", arguments.store.as_uri(), rank=rank, world_size=ranks)
        trained = DistributedDataParallel(model, gradient_as_bucket_view=True)
    recipe = Recipe(model, arguments.sections, steps)
    loss_of = torch.compile(mean_loss) if arguments.compile else mean_loss
    for step in range(1, steps + 1):
        starts = torch.randint(len(training), (train["batch_size"],))
        recipe.step(loss_of(trained, training[starts[rank::ranks]]))
        if step % arguments.eval_steps == 0 or step == steps:
            loss = validation_loss(model, validation, rank, ranks)
    say(str(loss))
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
