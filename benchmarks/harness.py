"""What the benchmarks share: starting distnet from this checkout, and stating a spread."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
DISTNET = (sys.executable, "-m", "distnet")
PEER = (sys.executable, "-m", "benchmarks.peer")
TRANSFORMER_PEER = (sys.executable, "-m", "benchmarks.transformer_peer")
WORKLOADS = ("resnet20", "resnet18", "resnet50")
CACHE_VARIABLES = (
    "DISTNET_CACHE",
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)

T = TypeVar("T")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=formatter)


def config_of(workload: str) -> str:
    return str(ROOT / "benchmarks" / f"{workload}.yaml")


def environment(caches: Path | None = None) -> dict[str, str]:
    """One in which Python finds this checkout, with all compilers' caches under ``caches``."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    moved = {name: str(caches / name.lower()) for name in CACHE_VARIABLES} if caches else {}
    return {**os.environ, "PYTHONPATH": search_path, **moved}


def run(*command: object, env: Mapping[str, str] | None = None) -> str:
    """A command's standard output. If it fails, the benchmark ends with its message."""
    words = list(map(str, command))
    result = subprocess.run(words, env=env or environment(), capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{shlex.join(words)} ended with code {result.returncode}:\n{result.stderr}")
    return result.stdout


def distnet_time(*arguments: object) -> dict[str, Any]:
    """The report of ``distnet time``, from a process of its own."""
    return json.loads(run(*DISTNET, "time", *arguments, "--json"))


def attempted(measure: Callable[[], T]) -> T | None:
    """The result of ``measure``, or None after a failure, which is printed and ends nothing."""
    try:
        return measure()
    except SystemExit as failure:
        print(failure, file=sys.stderr, flush=True)
    except Exception:
        traceback.print_exc()
    return None


def keep_to_cores(count: int) -> None:
    """Confine this process, and those that it starts, to ``count`` of its cores."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ["OMP_NUM_THREADS"] = str(count)


def spread(values: Sequence[float], form: str = ".3f") -> str:
    """The median, followed by the range if there is more than one value."""
    middle = f"{statistics.median(values):{form}}"
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if values[1:] else middle


def say(line: str) -> None:
    """Print at once, so that a run which is cut off keeps its figures so far."""
    print(line, flush=True)
