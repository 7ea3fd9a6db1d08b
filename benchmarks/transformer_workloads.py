"""The sizes of the transformers that are timed, and the settings that give them to distnet."""

from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import config_of
from benchmarks.random_text import packed_text

PATCH = 16
BATCHES_OF_TEXT = 24


class Sizes(NamedTuple):
    """A network of the zoo, and its batch."""

    network: str
    layers: int
    heads: int
    kv_heads: int
    width: int
    hidden: int
    outputs: int
    """The rows of the head: the padded vocabulary, or the classes."""
    batch_size: int
    length: int
    """The tokens of a text, or the side of an image."""
    bias: bool = True
    gelu: str = "tanh"

    @property
    def is_text(self) -> bool:
        return self.network != "vit"

    @property
    def tokens(self) -> int:
        """Those of one sample."""
        return self.length if self.is_text else 1 + (self.length // PATCH) ** 2

    @property
    def flops(self) -> int:
        """The operations of a step's products, with a causal mask saving half of attention's."""
        projections = 2 * self.width * (self.heads + self.kv_heads) * self.width // self.heads
        mlp = (3 if self.network == "llama" else 2) * self.width * self.hidden
        attention = (1 if self.is_text else 2) * self.tokens * self.width
        blocks = self.layers * self.tokens * (projections + mlp + attention)
        head = (self.tokens if self.is_text else 1) * self.width * self.outputs
        # The images need no gradient, so their product has only two of the three passes.
        patches = 0 if self.is_text else 3 * self.length**2 * self.width
        return 2 * self.batch_size * (3 * (blocks + head) + 2 * patches)

    def shrunk(self) -> "Sizes":
        """The same network at sizes that are only good for trying a benchmark."""
        kv_heads = 2 if self.kv_heads == self.heads else 1
        return Sizes(self.network, 1, 2, kv_heads, 64, 256, 128, 2, 32, self.bias, self.gelu)

    def overrides(self) -> list[str]:
        """The settings that give these sizes to a config of the same network."""
        model = {"heads": self.heads, "width": self.width}
        if self.is_text:
            model |= {"layers": self.layers, "vocabulary": self.outputs}
            data = [f"data.length={self.length}"]
        else:
            model |= {"depth": self.layers}
            data = [f"data.shape=[{self.length},{self.length},3]", f"data.classes={self.outputs}"]
        if self.network == "llama":
            model |= {"kv_heads": self.kv_heads, "hidden": self.hidden}
        settings = [f"model.{key}={value}" for key, value in model.items()]
        return [*settings, *data, f"train.batch_size={self.batch_size}"]


TRANSFORMERS = {
    "gpt2": Sizes("gpt2", 12, 12, 12, 768, 3072, 50304, batch_size=32, length=1024),
    "llama": Sizes("llama", 22, 32, 4, 2048, 5632, 32000, batch_size=4, length=2048, bias=False),
    "vit": Sizes("vit", 12, 12, 12, 768, 3072, 1000, batch_size=128, length=224, gelu="exact"),
    "small-gpt": Sizes("gpt2", 4, 4, 4, 256, 1024, 4096, batch_size=8, length=256),
}


def sizes_of(workload: str, small: bool = False) -> Sizes:
    return TRANSFORMERS[workload].shrunk() if small else TRANSFORMERS[workload]


def settings_for(workload: str, folder: Path, small: bool = False) -> list[str]:
    """A workload's config and overrides. Its text, if it reads any, is written into ``folder``."""
    sizes = sizes_of(workload, small)
    settings = [config_of(workload), *(sizes.overrides() if small else [])]
    if sizes.is_text:
        tokens = BATCHES_OF_TEXT * sizes.batch_size * sizes.length
        settings.append(f"data.path={packed_text(folder / workload, sizes.outputs, tokens)}")
    return settings
