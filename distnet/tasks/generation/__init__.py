"""Generating text with a causal language model."""

from distnet.tasks.generation.generator import TextGenerator, generate

__all__ = ["TextGenerator", "generate"]
