"""Time and memory to pack a corpus and to train on it, and the same for ten times the corpus.

The corpus is one text file of random words whose frequencies follow Zipf's law. The tokenizer is
byte-level BPE, trained on its start. Each figure is that of a whole command, start included, and
memory is the peak resident size. Training takes the same steps on both, and does not evaluate
more on the larger, since the same number of tokens is held out.
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tokenizers import ByteLevelBPETokenizer

from benchmarks.harness import DISTNET, parser_for, say

WORDS = 50_000
WORDS_AT_ONCE = 20_000
VOCABULARY = 4096
HELD_OUT_MEGABYTES = 0.05


def paragraphs() -> Iterator[str]:
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = ["".join(random.choice(letters, size)) for size in random.integers(2, 9, WORDS)]
    while True:
        ranks = random.zipf(1.2, WORDS_AT_ONCE) % WORDS
        yield " ".join(words[rank] for rank in ranks.tolist()) + ".\n"


def write_corpus(path: Path, megabytes: float) -> None:
    with path.open("w") as file:
        for paragraph in paragraphs():
            if file.tell() >= megabytes * 1e6:
                return
            file.write(paragraph)


def measure(folder: Path, *arguments: str) -> tuple[float, float, float]:
    """The seconds, the processor's seconds and the peak MiB of one distnet command."""
    started, log = time.perf_counter(), folder / "log"
    command = [*DISTNET, *arguments]
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(log.read_text())
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--megabytes", type=float, default=20, help="of the smaller corpus")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    config = {
        "model": {"name": "gpt2", "layers": 1, "heads": 2, "width": 32},
        "data": {"path": "corpus.h5", "length": 64},
        "optimizer": {"name": "adamw"},
        "train": {"steps": options.steps, "batch_size": 16, "eval_every": None},
        "device": options.device,
    }
    with TemporaryDirectory() as name:
        folder, figures = Path(name), []
        (folder / "job.yaml").write_text(json.dumps(config))
        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator([next(paragraphs())], VOCABULARY, show_progress=False)
        tokenizer.save(str(folder / "bpe.json"))
        for megabytes in options.megabytes, 10 * options.megabytes:
            write_corpus(folder / "corpus.txt", megabytes)
            (folder / "corpus.h5").unlink(missing_ok=True)
            keys = "tokenizer=bpe.json", f"val={HELD_OUT_MEGABYTES / megabytes:f}"
            seconds, used, packing = measure(folder, "pack", "corpus.txt", "corpus.h5", *keys)
            if not figures:
                # The compiler's memory would count for the smaller corpus alone.
                measure(folder, "train", "job.yaml", "out=warm-up")
            *_, training = measure(folder, "train", "job.yaml", f"out=run-{len(figures)}")
            figures.append((seconds, used, packing, training))
            say(
                f"{megabytes:7,.0f} MB: packed in {seconds:6.1f} s ({used:.1f} s of the processor) "
                f"and {packing:.0f} MiB, trained in {training:.0f} MiB"
            )
    ratios = np.divide(figures[1], figures[0])
    say("Ratios: packed in {:.2f} ({:.2f}) and {:.2f}, trained in {:.2f}".format(*ratios))


if __name__ == "__main__":
    main()
