"""The launches that take the most time in a config's training step, each timed alone.

python -m benchmarks.slowest benchmarks/resnet50.yaml --count 20
"""

import sys
from collections import defaultdict
from dataclasses import replace

from benchmarks.harness import parser_for, say
from distnet import comm
from distnet.backends.device import Program
from distnet.text import table
from distnet.tools.timeline import typical_timeline
from distnet.training.experiment import prepare
from distnet.training.step import TrainingStep

WARM_UP_STEPS = 3


def say_slowest(program: Program, count: int) -> None:
    """Print the slowest launches. Those of one name and size count together."""
    alike = defaultdict(list)
    for launch, span in zip(program.plan.launches, typical_timeline(program, True), strict=True):
        kind = launch.name, launch.scope.backward, launch.moved_bytes, launch.flops
        alike[kind].append((span.end - span.start, launch.scope.layer))
    totals = {kind: sum(ms for ms, _ in launches) for kind, launches in alike.items()}
    rows = [("ms", "Times", "GB/s", "TFLOP/s", "Pass", "Launch", "First in")]
    for kind in sorted(totals, key=lambda kind: -totals[kind])[:count]:
        (name, backward, moved_bytes, flops), times = kind, len(alike[kind])
        each_ms = max(totals[kind] / times, 1e-6)
        rates = f"{moved_bytes / each_ms / 1e6:,.0f}", f"{flops / each_ms / 1e9:,.0f}"
        place = "backward" if backward else "forward", name, alike[kind][0][1]
        rows.append((f"{totals[kind]:.3f}", str(times), *rates, *place))
    say(table(rows, ">>>><<<"))
    by_name: dict[str, float] = defaultdict(float)
    for (name, *_), ms in totals.items():
        by_name[name] += ms
    largest = sorted(by_name, key=lambda name: -by_name[name])[:count]
    say("  By name, in ms: " + "; ".join(f"{name} {by_name[name]:.2f}" for name in largest))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_intermixed_args()
    with comm.job():
        experiment = replace(
            prepare(arguments.config, arguments.overrides), total_steps=sys.maxsize
        )
        step = TrainingStep(experiment)
        step.loader.start()
        step.load()
        for _ in range(WARM_UP_STEPS):
            step.run()
        experiment.device.synchronize()
        for program in step.replays:
            say_slowest(program, arguments.count)
    step.loader.close()
    experiment.readers.close()


if __name__ == "__main__":
    main()
