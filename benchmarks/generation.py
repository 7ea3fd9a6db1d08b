"""Compares greedy text and its speed with transformers'. It fails if an FP32 text differs.

Speeds are in tokens a second, after compiling and with the prompt's time included.

    python -m benchmarks.generation [SOURCE ...]
"""

import sys
import time
from collections.abc import Sequence

import distnet as dn
from benchmarks.harness import parser_for, say
from distnet.checkpoint.loading import open_model
from distnet.data.text import tokenizer_of
from distnet.tasks.generation import TextGenerator

SOURCES = "hf:openai-community/gpt2", "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = (
    "The capital of France is",
    "Write a long story about a café in Kyōto (京都) 🍵, where " + "rain falls on old roofs, " * 12,
)
CAPACITY = 512


def compare(source: str, tokens: int, device: str, precision: str) -> bool:
    """Print both speeds for each prompt, and give whether all texts are the same."""
    import torch
    import transformers

    saved, name = open_model(source), source.removeprefix("hf:")
    tokenizer, peer_tokenizer = (
        tokenizer_of(saved.description),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    assert tokenizer is not None
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    with dn.using(device=device, precision=precision):
        generator = TextGenerator(saved.model, tokenizer, CAPACITY)
    started = time.perf_counter()
    list(generator.generate(PROMPTS[-1], tokens=2))
    say(f"{source}: loaded and compiled in {time.perf_counter() - started:.1f} s")

    verdicts = []
    for prompt in PROMPTS:
        if tokenizer.chat_template:
            prompt = tokenizer.chat_prompt([{"role": "user", "content": prompt}])
        inputs = peer_tokenizer(prompt, return_tensors="pt").to(device)
        started = time.perf_counter()
        ours = "".join(generator.generate(prompt, tokens=tokens, temperature=0))
        between = time.perf_counter()
        whole = peer.generate(**inputs, max_new_tokens=tokens, do_sample=False)[0].tolist()
        ended = time.perf_counter()
        new = whole[inputs.input_ids.shape[1] :]
        verdicts.append(ours == peer_tokenizer.decode(new, skip_special_tokens=True))
        say(
            f"  {len(whole) - len(new)} + {len(new)} tokens: {'same' if verdicts[-1] else 'OTHER'} "
            f"text, distnet {len(new) / (between - started):.1f}/s, "
            f"transformers {len(new) / (ended - between):.1f}/s"
        )
    return all(verdicts)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for(__doc__)
    parser.add_argument("sources", nargs="*", default=SOURCES, metavar="SOURCE")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args(arguments)
    settings = options.tokens, options.device, options.precision
    verdicts = [compare(source, *settings) for source in options.sources]
    return int(options.precision == "fp32" and not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
