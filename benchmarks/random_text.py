"""Random text for timing, whose tokens are spread evenly over a vocabulary of any size."""

from pathlib import Path

import numpy as np

from benchmarks.harness import DISTNET, environment, run

UNKNOWN = "<unk>"
WORDS_IN_A_LINE = 100
VALIDATION_SHARE = 0.01


def packed_text(folder: Path, vocabulary: int, tokens: int) -> Path:
    """Write about ``tokens`` random words and their tokenizer into ``folder``, and pack them."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    text, definition, packed = folder / "text.txt", folder / "tokenizer.json", folder / "text.h5"
    if packed.exists():
        return packed
    folder.mkdir(parents=True, exist_ok=True)
    words = [f"w{number}" for number in range(1, vocabulary)]
    numbers = {word: number for number, word in enumerate([UNKNOWN, *words])}
    tokenizer = Tokenizer(models.WordLevel(numbers, UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(definition))
    shape = tokens // WORDS_IN_A_LINE, WORDS_IN_A_LINE
    lines = np.random.default_rng(0).choice(words, shape).tolist()
    text.write_text("".join(" ".join(line) + "\n" for line in lines))
    settings = f"tokenizer={definition}", f"val={VALIDATION_SHARE}"
    run(*DISTNET, "pack", text, packed, *settings, env=environment(folder))
    return packed
