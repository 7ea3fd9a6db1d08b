"""An estimate, not a measurement, of the efficiency on 8, 64 and 512 H100s.

It is that of ``distnet time --ranks``. On one GPU, the step runs as it is planned for several, with
a stand-in for NCCL: a kernel that holds some multiprocessors for as long as each all-reduce would
last. Each GPU keeps the workload's batch, and batch-norm statistics of its own. The estimate leaves
out stragglers and congestion.

The bandwidths, in one direction:

- NVLink: NCCL's ring reaches 370 GB/s of the line's 450, by its maintainer's word in
  https://github.com/NVIDIA/nccl-tests/issues/212.
- InfiniBand: a DGX H100 has a 400 Gbit/s adapter for each of its 8 GPUs (NVIDIA's DGX H100 User
  Guide, and its system description in mlcommons/inference_results_v4.1). NCCL spreads a reduction
  over all eight. The rows with one adapter are for a host that has no more, or for small messages.
"""

from benchmarks.harness import WORKLOADS, config_of, parser_for, say
from distnet.tools import scaling
from distnet.tools.timing import estimate_scaling
from distnet.training.experiment import prepare
from distnet.training.step import TrainingStep

NVLINK = 370e9
ADAPTER = 400e9 / 8
ALL_ADAPTERS = min(NVLINK, 8 * ADAPTER)

CLUSTERS = (
    (8, "NVLink", NVLINK),
    (64, "InfiniBand, 8 adapters a host", ALL_ADAPTERS),
    (512, "InfiniBand, 8 adapters a host", ALL_ADAPTERS),
    (64, "InfiniBand, 1 adapter a host", ADAPTER),
    (512, "InfiniBand, 1 adapter a host", ADAPTER),
)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--multiprocessors",
        type=int,
        default=scaling.NCCL_MULTIPROCESSORS,
        help="how many each all-reduce holds",
    )
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()

    for workload in arguments.workloads:
        overrides = f"device={arguments.device}", *arguments.overrides
        experiment = prepare(config_of(workload), overrides)
        alone = TrainingStep(experiment)
        alone.loader.start()
        alone.load()
        say(f"{workload} on {experiment.device.description}, {experiment.precision_name}")
        for ranks, link, bandwidth in CLUSTERS:
            found = estimate_scaling(
                experiment,
                alone,
                ranks,
                bandwidth,
                arguments.multiprocessors,
                arguments.rounds,
            )
            say(
                f"  Estimate for {ranks:3} GPUs, {link + ':':31}{found.efficiency:.1%}; "
                f"step {found.step_ms:.3f} ms, all-reduce {found.all_reduce_ms:.3f}, "
                f"exposed {found.exposed_ms:.3f}, lost to its kernels {found.contention_ms:.3f}"
            )
        experiment.readers.close()


if __name__ == "__main__":
    main()
