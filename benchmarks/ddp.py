"""distnet's scaling beside PyTorch DDP's, on 1, 2, 4 and 8 GPUs of this host.

    python -m benchmarks.ddp

Every rank keeps the workload's batch, and batch-norm statistics of its own. Efficiency is one
rank's step time over that of several. DDP is timed in several modes, and its fastest counts: with
torch.compile, with the whole step in a CUDA graph, and with gradients sent as FP16.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import DISTNET, WORKLOADS, config_of, environment, parser_for, run, say
from distnet.backends.affinity import allowed_cores
from distnet.config import load_config
from distnet.launch.mpiexec import local_launcher

GPU_MODES = "eager+graph", "compiled", "compiled+fp16", "compiled+graph", "compiled+graph+fp16"
CPU_MODES = "eager", "compiled"
POLL_SECONDS = 0.1


def distnet_step_ms(arguments: argparse.Namespace, ranks: int) -> float:
    batch = arguments.batch
    settings = [
        f"device={arguments.device}",
        f"train.batch_size={ranks * batch}",
        f"train.norm_group={batch}",
        f"data.samples={4 * ranks * batch}",
        f"comm.share_gpus={str(arguments.share_gpus).lower()}",
    ]
    launcher = local_launcher(ranks).words if ranks > 1 else []
    command = *DISTNET, "time", config_of(arguments.workload), *settings, "--json"
    return json.loads(run(*launcher, *command))["step_ms"]


def ddp_step_ms(arguments: argparse.Namespace, ranks: int, mode: str) -> float | None:
    """Each mode has its own processes, so one that fails or hangs costs only its figure."""
    with TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        log = cleanup.enter_context((folder / "log").open("w"))
        command = [sys.executable, "-m", "benchmarks.ddp_peer", arguments.workload, mode, name]
        command += [f"--device={arguments.device}", f"--batch={arguments.batch}"]
        processes = []
        for rank in range(ranks):
            place = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
            if arguments.share_gpus:
                # NCCL refuses two ranks on one GPU, unless it takes them for separate hosts.
                place |= {"NCCL_HOSTID": f"rank-{rank}", "NCCL_SOCKET_IFNAME": "lo"}
                place |= {"NCCL_IB_DISABLE": "1"}
            process = subprocess.Popen(command, env=environment() | place, stdout=log, stderr=log)
            processes.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)

        deadline = time.monotonic() + arguments.timeout
        while time.monotonic() < deadline:
            codes = [process.poll() for process in processes]
            if any(codes):
                ending = "\n".join((folder / "log").read_text().splitlines()[-15:])
                say(f"DDP {mode} failed on {ranks} ranks:\n{ending}")
                return None
            if None not in codes:
                return float((folder / "step_ms").read_text())
            time.sleep(POLL_SECONDS)
    say(f"DDP {mode} did not finish on {ranks} ranks in {arguments.timeout:g} s.")
    return None


def mode_name(text: str) -> str:
    kind, *extras = text.split("+")
    if kind not in ("eager", "compiled") or not set(extras) <= {"graph", "fp16"}:
        raise argparse.ArgumentTypeError(f"{text} is not eager or compiled, +graph and +fp16")
    return text


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="resnet50")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--batch", type=int, help="samples on each rank, if not the workload's")
    parser.add_argument("--modes", type=mode_name, nargs="+", help=", ".join(GPU_MODES))
    parser.add_argument("--share-gpus", action="store_true", help="a test with too few GPUs")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one mode of DDP")
    arguments = parser.parse_args()
    arguments.batch = arguments.batch or load_config(config_of(arguments.workload)).train.batch_size
    modes = arguments.modes or (GPU_MODES if arguments.device == "cuda" else CPU_MODES)
    counts = sorted({1, *arguments.ranks})
    # A rank has the same threads in every row.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, len(allowed_cores()) // counts[-1])))

    say(f"{arguments.workload} on {arguments.device}, {arguments.batch} samples on each rank")
    alone: dict[str, float] = {}
    for ranks in counts:
        own = distnet_step_ms(arguments, ranks)
        # A lone rank sends nothing.
        tried = dict.fromkeys(mode.replace("+fp16", "") if ranks == 1 else mode for mode in modes)
        found = {mode: ms for mode in tried if (ms := ddp_step_ms(arguments, ranks, mode))}
        if not found:
            sys.exit("No mode of DDP ran.")
        best = min(found, key=found.__getitem__)
        say(f"{ranks} rank{'s' * (ranks > 1)}: distnet is {found[best] / own:.2f} times as fast")
        for name, title, ms in (("distnet", "", own), ("DDP", best, found[best])):
            speed, efficiency = 1e3 * ranks * arguments.batch / ms, alone.setdefault(name, ms) / ms
            figures = f"{ms:10.2f} ms {speed:10,.0f} samples/s {efficiency:7.1%} efficient"
            say(f"  {name:8}{title:20}{figures}")
        say(f"  DDP's modes: {', '.join(f'{mode} {ms:.2f}' for mode, ms in found.items())}")


if __name__ == "__main__":
    main()
