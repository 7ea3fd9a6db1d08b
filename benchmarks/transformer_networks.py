"""GPT-2, Llama and ViT in plain PyTorch, with one product for all that share an input."""

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.transformer_workloads import PATCH, Sizes

INIT_STD = 0.02
ROPE_BASE = 10_000


class Rope(nn.Module):
    """Rotates heads of shape ``(batch, length, heads, size)`` by their positions."""

    cos: torch.Tensor
    sin: torch.Tensor

    def __init__(self, length: int, size: int) -> None:
        super().__init__()
        frequencies = ROPE_BASE ** (-torch.arange(0, size, 2) / size)
        angles = torch.arange(length).reshape(-1, 1, 1) * frequencies
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        real, imaginary = x.chunk(2, dim=-1)
        halves = real * self.cos - imaginary * self.sin, imaginary * self.cos + real * self.sin
        return torch.cat(halves, dim=-1).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, sizes: Sizes, rope: Rope | None) -> None:
        super().__init__()
        self.rope, self.is_causal = rope, sizes.is_text
        self.counts = [sizes.heads, sizes.kv_heads, sizes.kv_heads]
        self.size = sizes.width // sizes.heads
        self.inward = nn.Linear(sizes.width, sum(self.counts) * self.size, bias=sizes.bias)
        self.outward = nn.Linear(sizes.width, sizes.width, bias=sizes.bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.inward(x).unflatten(-1, (-1, self.size)).split(self.counts, dim=2)
        if self.rope is not None:
            query, key = self.rope(query), self.rope(key)
        attended = F.scaled_dot_product_attention(
            query.transpose(1, 2),
            key.transpose(1, 2),
            value.transpose(1, 2),
            is_causal=self.is_causal,
            enable_gqa=self.counts[0] != self.counts[1],
        )
        return self.outward(attended.transpose(1, 2).flatten(2))


class SwiGLU(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, value = x.chunk(2, dim=-1)
        return F.silu(gate) * value


def norm(sizes: Sizes) -> nn.Module:
    if sizes.network == "llama":
        return nn.RMSNorm(sizes.width, eps=1e-5)
    return nn.LayerNorm(sizes.width, eps=1e-5 if sizes.is_text else 1e-6, bias=sizes.bias)


def mlp(sizes: Sizes) -> nn.Module:
    width, hidden, bias = sizes.width, sizes.hidden, sizes.bias
    is_gated = sizes.network == "llama"
    return nn.Sequential(
        nn.Linear(width, 2 * hidden if is_gated else hidden, bias),
        SwiGLU() if is_gated else nn.GELU("tanh" if sizes.gelu == "tanh" else "none"),
        nn.Linear(hidden, width, bias),
    )


class Block(nn.Module):
    def __init__(self, sizes: Sizes, rope: Rope | None = None) -> None:
        super().__init__()
        self.attention = nn.Sequential(norm(sizes), Attention(sizes, rope))
        self.mlp = nn.Sequential(norm(sizes), mlp(sizes))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(x)
        return x + self.mlp(x)


class Decoder(nn.Module):
    """GPT-2, with learned positions and a tied head, or Llama, with RoPE and a head of its own."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.outputs, sizes.width)
        nn.init.normal_(self.embedding.weight, std=INIT_STD)
        self.head = nn.Linear(sizes.width, sizes.outputs, bias=False)
        self.positions, rope = None, None
        if sizes.network == "llama":
            rope = Rope(sizes.length, sizes.width // sizes.heads)
        else:
            self.positions = nn.Parameter(INIT_STD * torch.randn(sizes.length, sizes.width))
            self.head.weight = self.embedding.weight
        self.blocks = nn.Sequential(*(Block(sizes, rope) for _ in range(sizes.layers)))
        self.norm = norm(sizes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens)
        if self.positions is not None:
            x = x + self.positions
        return self.head(self.norm(self.blocks(x)))


class VisionTransformer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.projection = nn.Conv2d(3, sizes.width, PATCH, stride=PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, sizes.width))
        self.positions = nn.Parameter(INIT_STD * torch.randn(sizes.tokens, sizes.width))
        self.blocks = nn.Sequential(*(Block(sizes) for _ in range(sizes.layers)))
        self.norm = norm(sizes)
        self.head = nn.Linear(sizes.width, sizes.outputs)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        patches = self.projection(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(images), 1, -1), patches], dim=1)
        return self.head(self.norm(self.blocks(tokens + self.positions))[:, 0])


def network(sizes: Sizes) -> nn.Module:
    return Decoder(sizes) if sizes.is_text else VisionTransformer(sizes)


def random_batch(sizes: Sizes) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens and their targets, or images, which lie channels last in memory, and labels."""
    shape = sizes.batch_size, sizes.length
    if sizes.is_text:
        return torch.randint(sizes.outputs, shape), torch.randint(sizes.outputs, shape)
    images = torch.randn(*shape, sizes.length, 3).movedim(-1, 1)
    return images, torch.randint(sizes.outputs, shape[:1])
