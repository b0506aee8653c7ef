"""Two hosts of one core against one, and two ranks against two threads: python -m benchmarks.hosts

It builds the hosts as network namespaces, so it needs root, iproute2 and two cores. It exits with
an error if a ratio falls short, or if the transports do not all give the same tokens.
"""

import argparse
import os
import re
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks import namespaces
from benchmarks.arguments import add_work_arguments, chosen_workloads
from benchmarks.contender import rate, take_turns
from benchmarks.launched import LaunchedContender, generated_tokens
from benchmarks.machine import processor
from benchmarks.tables import markdown_table
from benchmarks.workloads import FreshSeeds, Workload, read_folded

ONE_CORE = "one host"
THREADS = "one rank of two threads"
SHARED = "two ranks in shared memory"
TORCHRUN = "two hosts, torchrun"
MPIEXEC = "two hosts, mpiexec"
PLAIN = "two hosts, no speculation"
MPI = "two hosts, mpiexec, MPI's sums"
REPLICAS = "a replica on each of two hosts"
GLOO = "two hosts, gloo"

_LEAST_GAIN = 1.6  # from a second host,
_LEAST_OF_SHARED = 0.9  # unless this share of shared memory's speed is less
_LEAST_OF_THREADS = 0.97
_PROBE_TOKENS = 64
_LEAST_PROBE_BYTES = 100_000  # which the plan and the reply do not come near

Rates = dict[str, dict[str, float]]  # by workload, then by contender


class Layout(NamedTuple):
    launchers: list[list[str]]  # for each command that must be run: what comes before the script
    options: dict[str, Any]


def layouts(hosts: namespaces.Hosts, cores: list[int]) -> dict[str, Layout]:
    def torchrun() -> list[list[str]]:
        return [[*hosts.on(host), *words] for host, words in enumerate(hosts.torchrun())]

    on_both_cores = [["taskset", "-c", ",".join(map(str, cores)), sys.executable]]
    return {
        ONE_CORE: Layout([[*hosts.on(0), sys.executable]], {}),
        THREADS: Layout(on_both_cores, {}),
        SHARED: Layout(on_both_cores, {"model_parallel": 2}),
        TORCHRUN: Layout(torchrun(), {}),
        MPIEXEC: Layout([[*hosts.on(0), *hosts.mpiexec()]], {}),
        MPI: Layout([[*hosts.on(0), *hosts.mpiexec()]], {"distributed_backend": "mpi"}),
        REPLICAS: Layout(torchrun(), {"model_parallel": 1}),
        PLAIN: Layout(torchrun(), {"speculate": False}),
        GLOO: Layout(torchrun(), {"distributed_backend": "gloo"}),
    }


def require_traffic(hosts: namespaces.Hosts, contenders: dict[str, Any], ids: list[int]) -> None:
    """An MPI library will sum through memory if it finds any that the hosts share."""
    for name, contender in contenders.items():
        contender.call(rate, ids[::-1], Workload(1, 2, 2), 0).result()  # loads the engine
        before = hosts.bytes_sent(1)
        contender.call(rate, ids[::-1], Workload(1, _PROBE_TOKENS, 1), 1).result()
        if name.startswith("two hosts") and hosts.bytes_sent(1) - before < _LEAST_PROBE_BYTES:
            sys.exit(f"{name}: the sums do not cross the cable")


def shortfalls(rates: Rates) -> list[str]:
    found = []
    for workload, speed in rates.items():
        least = {}
        if workload in ("single", "batch", "prefill") and {ONE_CORE, SHARED} <= speed.keys():
            bound = min(_LEAST_GAIN * speed[ONE_CORE], _LEAST_OF_SHARED * speed[SHARED])
            least = {TORCHRUN: bound, MPIEXEC: bound}
        if workload in ("single", "batch", "beam") and THREADS in speed:
            least[SHARED] = _LEAST_OF_THREADS * speed[THREADS]
        found += [
            f"{name}, {workload}: {speed[name]:.1f} is less than {bound:.1f}"
            for name, bound in least.items()
            if speed.get(name, bound) < bound
        ]
    return found


def table(rates: Rates, names: list[str]) -> str:
    def cell(speed: dict[str, float], name: str) -> str:
        return f"{speed[name]:.0f} ({speed[name] / speed[names[0]]:.2f}×)"

    rows = [[name, *(cell(speed, name) for speed in rates.values())] for name in names]
    return markdown_table(["", *rates], rows)


def parse_arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    usual = [ONE_CORE, THREADS, SHARED, TORCHRUN, MPIEXEC]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosts", description=__doc__)
    add_work_arguments(parser, ["single", "prefill", "batch", "beam"])
    parser.add_argument("--precision", default="int8")
    parser.add_argument(
        "--only", nargs="+", default=usual, choices=[*usual, MPI, REPLICAS, PLAIN, GLOO]
    )
    parser.add_argument("--delay", type=float, help="milliseconds each way; needs VDE's wirefilter")
    parser.add_argument("--rate", help="of each host's cable, such as 1gbit")
    return parser, parser.parse_args()


def main() -> None:
    from mpengine.checkpoint import open_checkpoint
    from mpengine.options import EngineOptions
    from mpengine.text.families import open_tokenizer

    parser, args = parse_arguments()
    workloads = chosen_workloads(parser, args)
    options = EngineOptions(model=args.model)
    checkpoint = open_checkpoint(options)
    ids = open_tokenizer(checkpoint, options).encode(read_folded(args.text))
    common = {"model": str(checkpoint.folder), "precision": args.precision}
    cores = sorted(os.sched_getaffinity(0))[:2]

    with namespaces.hosts(2, cores) as hosts, ExitStack() as stack:
        if args.rate:
            hosts.limit_rate(args.rate)
        if args.delay is not None:
            hosts.delay(1, args.delay)
        contenders: dict[str, Any] = {}
        for name, layout in layouts(hosts, cores).items():
            if name in args.only:
                folder = Path(stack.enter_context(TemporaryDirectory()))
                contender = LaunchedContender(layout.launchers, common | layout.options, folder)
                contenders[name] = stack.enter_context(closing(contender))

        require_traffic(hosts, contenders, ids)
        seeds = FreshSeeds(ids, args.first_seed)
        rates = {
            label: take_turns(contenders, ids, work, seeds.take(work, work.warm_ups + args.repeats))
            for label, work in workloads.items()
        }
        in_two = [each for name, each in contenders.items() if name.startswith("two ")]
        texts = [contender.call(generated_tokens).result() for contender in in_two]
        for name, contender in contenders.items():
            for link in re.findall("a sum across .*", contender.log()):
                print(f"{name}: {link}")

    print(f"{args.model} at {args.precision}, on {processor()}")
    print(table(rates, list(contenders)))
    faults = [] if args.delay is not None or args.rate else shortfalls(rates)
    if any(text != texts[0] for text in texts):
        faults.append("the tokens differ between transports")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
