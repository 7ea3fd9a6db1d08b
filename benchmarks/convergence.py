"""Whether transformers learn as they do in PyTorch. Name the parts to run.

gpt2         gpt2.yaml for 500 steps on --text, beside transformers' GPT2LMHeadModel with the same
             first weights and batches: smoothed losses, and their largest relative gap.
fp8          A small Llama for 1,000 steps on --text, in FP8 and in BF16.
gradients    The error of BF16 gradients against FP32, beside that of PyTorch's autocast.
intents      examples/intents on the two files of --intents, beside transformers with the same
             recipe and batches: test accuracies.
shakespeare  shakespeare-small.yaml on two CPU ranks, beside PyTorch on the same two cores: the last
             validation loss, and the time of the whole command, first with empty caches.

    python -m benchmarks.convergence gpt2 fp8 gradients --text novel.txt other-novel.txt
    python -m benchmarks.convergence intents --intents train.csv test.csv
    python -m benchmarks.convergence shakespeare
"""

import argparse
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from benchmarks import twins
from benchmarks.gradient_error import NETWORKS, compare_gradients
from benchmarks.harness import (
    DISTNET,
    ROOT,
    attempted,
    environment,
    keep_to_cores,
    parser_for,
    run,
    say,
)
from distnet import comm
from distnet.data.download import data_home
from distnet.graph.node import Array
from distnet.training.experiment import Experiment, prepare

GPT2_STEPS, FP8_STEPS = 500, 1000
INTERVALS = 20
CPU_RANKS = 2
SMALL_DECODER = "model.layers=1", "model.heads=4", "model.width=64", "data.length=32"
SHAKESPEARE = str(ROOT / "configs" / "shakespeare-small.yaml")


class Run(NamedTuple):
    """What ``distnet train`` gave, and how long the command took."""

    losses: list[float]
    summary: dict[str, Any]
    seconds: float


def train(*settings: object, caches: Path | None = None) -> Run:
    with TemporaryDirectory() as out:
        started = time.perf_counter()
        run(*DISTNET, "train", *settings, f"out={out}", env=environment(caches))
        seconds = time.perf_counter() - started
        lines = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        summary = json.loads(Path(out, "summary.json").read_text())
    return Run([line["loss"] for line in lines if "loss" in line], summary, seconds)


@contextmanager
def prepared(settings: Sequence[str]) -> Iterator[Experiment]:
    """The model and the data with which ``distnet train`` starts on these settings."""
    with comm.job():
        experiment = prepare(settings[0], settings[1:])
        with closing(experiment.readers), experiment.active():
            yield experiment


def smoothed(losses: Sequence[float]) -> Array:
    """The mean of each of `INTERVALS` stretches of steps."""
    return np.array([x.mean() for x in np.array_split(losses, min(INTERVALS, len(losses)))])


def say_curves(names: tuple[str, str], ours: Sequence[float], reference: Sequence[float]) -> None:
    first, second = smoothed(ours), smoothed(reference)
    ends = np.cumsum([len(x) for x in np.array_split(ours, len(first))])
    gaps = first / second - 1
    say(f"  First step: {names[0]} {ours[0]:.4f}, {names[1]} {reference[0]:.4f}")
    say(f"  {'Mean up to':>10}{names[0]:>10}{names[1]:>10}{'Gap':>10}")
    for end, one, other, gap in zip(ends, first, second, gaps, strict=True):
        say(f"  {end:10}{one:10.4f}{other:10.4f}{gap:+10.2%}")
    say(f"  The largest gap is {np.abs(gaps).max():.2%}, and the last {gaps[-1]:+.2%}.")


def text_settings(config: Path, steps: int, arguments: argparse.Namespace) -> list[str]:
    """Settings for a short run on ``--text`` that logs every step."""
    if not arguments.text:
        sys.exit("This part needs --text.")
    batch_size = 2 if arguments.small else 8
    return [
        str(config),
        f"device={arguments.device}",
        f"data.path={json.dumps([str(path.resolve()) for path in arguments.text])}",
        f"data.tokenizer={arguments.tokenizer}",
        "data.val=0.02",
        f"train.steps={arguments.steps or steps}",
        f"train.batch_size={batch_size}",
        "train.micro_batch=null",
        "train.eval_every=null",
        "train.log_every=1",
        "schedule.warmup=0.2",
        *([*SMALL_DECODER, "model.vocabulary=null"] if arguments.small else []),
    ]


def gpt2(arguments: argparse.Namespace) -> None:
    settings = text_settings(ROOT / "configs" / "gpt2.yaml", GPT2_STEPS, arguments)
    settings += arguments.set
    ours = train(*settings)
    say(f"  distnet ends at {smoothed(ours.losses)[-1]:.4f}, after {ours.seconds:.0f} s")
    with prepared(settings) as experiment:
        twin = twins.decoder_twin(experiment.model, arguments.device)
        theirs = twins.train_twin(twin, experiment, arguments.device)
    say_curves(("distnet", "PyTorch"), ours.losses, theirs)


def fp8(arguments: argparse.Namespace) -> None:
    settings = text_settings(ROOT / "benchmarks" / "small-llama.yaml", FP8_STEPS, arguments)
    runs = []
    for precision in ("fp8", "bf16"):
        runs.append(train(*settings, f"precision={precision}", *arguments.set))
        loss, seconds = runs[-1].summary["val_loss"], runs[-1].seconds
        say(f"  {precision}: validation loss {loss:.4f}, after {seconds:.0f} s")
    low, high = runs
    say_curves(("FP8", "BF16"), low.losses, high.losses)
    gap = low.summary["val_loss"] / high.summary["val_loss"] - 1
    say(f"  The validation losses differ by {gap:+.2%}.")
    if low.losses == high.losses:
        sys.exit("The two runs are the same, so no product was in FP8.")


def gradients(arguments: argparse.Namespace) -> None:
    chosen = [sizes.shrunk() if arguments.small else sizes for sizes in NETWORKS.values()]
    outcomes = [succeeds(partial(compare_gradients, sizes, arguments.device)) for sizes in chosen]
    if not all(outcomes):
        sys.exit("Not every network was compared.")


def intents(arguments: argparse.Namespace) -> None:
    if not arguments.intents:
        sys.exit("This part needs --intents.")
    training, test = (path.resolve() for path in arguments.intents)
    settings = [str(ROOT / "examples" / "intents" / "config.yaml"), f"device={arguments.device}"]
    settings += [f"model.name={arguments.encoder}", f"data.path={training}", f"data.val={test}"]
    settings += [f"train.steps={arguments.steps}"] if arguments.steps else []
    settings += arguments.set
    ours = train(*settings)
    say(f"  distnet       {ours.summary['val_accuracy']:.2%}, after {ours.seconds:.0f} s")
    with prepared(settings) as experiment:
        torch.manual_seed(experiment.config.train.seed)
        twin = transformers.AutoModelForSequenceClassification.from_pretrained(
            arguments.encoder.removeprefix("hf:"), num_labels=experiment.data.description.classes
        ).to(arguments.device, torch.float32)
        twins.train_twin(twin, experiment, arguments.device)
        accuracy = twins.accuracy_of(twin, experiment, arguments.device)
    lead = 100 * (ours.summary["val_accuracy"] - accuracy)
    say(f"  transformers  {accuracy:.2%}: distnet differs by {lead:+.2f} points")


def shakespeare(arguments: argparse.Namespace) -> None:
    keep_to_cores(CPU_RANKS)
    overrides = ["device=cpu", *([f"train.steps={arguments.steps}"] if arguments.steps else [])]
    overrides += [*(SMALL_DECODER if arguments.small else []), *arguments.set]
    with prepared([SHAKESPEARE, *overrides]) as experiment:
        config = experiment.config
        period = config.train.eval_steps(experiment.steps_per_epoch) or experiment.total_steps
    text = data_home() / "shakespeare" / "input.txt"
    peer = [sys.executable, "-m", "benchmarks.shakespeare_peer", json.dumps(config.as_sections())]
    peer += [str(text), f"--eval-steps={period}"]
    # Each rank of ours takes its share of the cores.
    del os.environ["OMP_NUM_THREADS"]

    def ours(caches: Path) -> float:
        return train(SHAKESPEARE, *overrides, "--workers", CPU_RANKS, caches=caches).summary[
            "val_loss"
        ]

    sides: dict[str, Callable[[Path], float]] = {
        "distnet, two ranks": ours,
        "distnet, two ranks, warm caches": ours,
        "PyTorch eager": partial(run_peer, peer, 1),
        "PyTorch DDP": partial(run_peer, peer, CPU_RANKS),
    }
    if not arguments.small:
        compiled = partial(run_peer, [*peer, "--compile"], 1)
        sides |= {"PyTorch compiled": compiled, "PyTorch compiled, warm caches": compiled}
    with TemporaryDirectory() as caches:
        for side, finish in sides.items():
            started = time.perf_counter()
            loss = finish(Path(caches))
            say(f"  {side:33}loss {loss:.4f} in {time.perf_counter() - started:.1f} s")


def run_peer(command: Sequence[str], ranks: int, caches: Path) -> float:
    """The last validation loss of `benchmarks.shakespeare_peer`, whose ranks share the cores."""

    def run_rank(rank: int) -> str:
        place = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
        place["OMP_NUM_THREADS"] = str(CPU_RANKS // ranks)
        return run(*command, f"--store={caches / 'store'}", env=environment(caches) | place)

    with ThreadPoolExecutor(ranks) as pool:
        outputs = list(pool.map(run_rank, range(ranks)))
    return float(outputs[0].split()[-1])


def succeeds(part: Callable[[], None]) -> bool:
    """Run a part, whose failure ends no other, and give its memory back."""

    def finished() -> bool:
        part()
        return True

    outcome = attempted(finished)
    gc.collect()
    torch.cuda.empty_cache()
    return bool(outcome)


# The last keeps this process to two cores.
PARTS = {part.__name__: part for part in (gpt2, fp8, gradients, intents, shakespeare)}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--text", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--tokenizer", default="hf:openai-community/gpt2", help="or a folder")
    parser.add_argument("--intents", nargs=2, type=Path, metavar=("TRAIN", "TEST"))
    parser.add_argument(
        "--encoder", default="hf:sentence-transformers/all-MiniLM-L6-v2", help="or a folder"
    )
    parser.add_argument("--steps", type=int, help="in place of each part's own number")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the benchmark")
    parser.add_argument("--set", nargs="+", default=[], metavar="key=value", help="for both sides")
    arguments = parser.parse_args()
    failed = []
    for name in (name for name in PARTS if name in arguments.parts):
        say(f"\n{name}")
        if not succeeds(partial(PARTS[name], arguments)):
            failed.append(name)
    sys.exit(f"FAILED: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
