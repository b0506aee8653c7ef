"""mpengine beside its peers, taking turns in one run: python -m benchmarks.peers --help

It exits with 1 if our fidelity is out of bounds, or if --compare finds a slow-down.
"""

import argparse
import json
import platform
import sys
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.arguments import add_work_arguments, chosen_workloads
from benchmarks.contender import Contender, in_a_process, peak_megabytes, prepare, take_turns
from benchmarks.fidelity import Reference
from benchmarks.machine import CACHE, memory_bandwidth, processor
from benchmarks.workloads import WORKLOADS, FreshSeeds, Workload, read_folded

# By weight width. transformers runs in fp32, the fastest that it has on most CPUs.
CONTENDERS = {
    "fp16": [
        "mpengine:fp16",
        "mpengine:fp16+plain",
        "mpengine:fp16+2ranks",
        "transformers:fp32",
        "llamacpp:F16",
        "openvino:fp16",
    ],
    "int8": [
        "mpengine:int8",
        "mpengine:int8+plain",
        "llamacpp:Q8_0",
        "openvino:int8",
        "ctranslate2:int8",
    ],
    "int4": [
        "mpengine:int4",
        "mpengine:int4+plain",
        "llamacpp:Q4_0",
        "llamacpp:Q4_K_M",
        "openvino:int4",
    ],
}


class Work(NamedTuple):
    """What the contenders of every precision are given."""

    folder: Path
    ids: list[int]  # of the whole text
    workloads: dict[str, Workload]  # by label
    seeds: dict[str, list[int]]  # by label; the first of each warm up


def measure(
    names: list[str], work: Work, reference: Reference | None, with_our_fidelity: bool
) -> dict[str, Any]:
    """The figures of each contender of one precision."""
    results: dict[str, Any] = {}
    contenders = {}
    with ExitStack() as processes:
        for name in names:
            contenders[name] = processes.enter_context(closing(Contender(name, work.folder)))
            results[name] = {"version": contenders[name].version.result(), "rates": {}}

        for label, workload in work.workloads.items():
            rates = take_turns(contenders, work.ids, workload, work.seeds[label])
            for name, rate in rates.items():
                labels = [f"{label} prompt", f"{label} new"] if workload.in_two_parts else [label]
                results[name]["rates"].update(zip(labels, np.ravel(rate).tolist(), strict=True))
            summary = ", ".join(f"{name} {np.round(rate, 1)}" for name, rate in rates.items())
            print(f"{label}: {summary}", file=sys.stderr)

        for name, contender in contenders.items():
            if work.workloads:
                results[name]["peak_megabytes"] = contender.call(peak_megabytes).result()
            if reference and not report.is_ours(name):
                results[name] |= reference.measure_peer(name, contender)
            elif reference and with_our_fidelity and "+plain" not in name:  # the same logits
                results[name] |= reference.measure(contender)
            contender.close()
    return results


def _chosen_contenders(args: argparse.Namespace) -> dict[str, list[str]]:
    def is_chosen(name: str) -> bool:
        is_wanted = not args.only or any(part in name for part in args.only)
        return is_wanted and not any(part in name for part in args.without)

    chosen = {width: list(filter(is_chosen, CONTENDERS[width])) for width in args.precisions}
    return {width: names for width, names in chosen.items() if names}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add_work_arguments(parser, list(WORKLOADS))
    parser.add_argument("--precisions", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="PART",
        help="run only contenders with one of these in their name, as in llamacpp:Q4_0",
    )
    parser.add_argument(
        "--without",
        nargs="+",
        default=[],
        metavar="PART",
        help="leave these out; + is in each of our extra variants, as in mpengine:fp16+2ranks",
    )
    parser.add_argument(
        "--fidelity",
        default="all",
        choices=["all", "peers", "none"],
        help="whose to report; the peers' is measured once, and kept",
    )
    parser.add_argument(
        "--prepare-only", action="store_true", help="convert the peers' models and stop"
    )
    parser.add_argument("--save", type=Path, help="as JSON")
    parser.add_argument("--compare", type=Path, help="a saved run, to find ratios that fell")
    return parser


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    workloads = chosen_workloads(parser, args)
    groups = _chosen_contenders(args)
    if not groups:
        parser.error("--only and --without leave no contender")
    earlier_run = json.loads(args.compare.read_text()) if args.compare else None

    # Not at the top: each contender's process imports this module, and a peer's needs no torch.
    from mpengine.checkpoint import open_checkpoint
    from mpengine.options import EngineOptions
    from mpengine.text.families import load_tokenizer

    checkpoint = open_checkpoint(EngineOptions(model=args.model))
    folder = checkpoint.folder
    ids = load_tokenizer(folder).encode(read_folded(args.text))
    fresh = FreshSeeds(ids, args.first_seed)
    seeds = {
        label: fresh.take(each, each.warm_ups + args.repeats) for label, each in workloads.items()
    }
    work = Work(folder, ids, workloads, seeds)

    CACHE.mkdir(parents=True, exist_ok=True)
    for names in groups.values():
        for name in names:
            if not report.is_ours(name):
                in_a_process(prepare, name, folder)
    if args.prepare_only:
        return 0
    reference = None if args.fidelity == "none" else Reference(folder, ids)

    results = {}
    bandwidths = []
    for width, names in groups.items():
        if "single" in workloads:  # for each group, since a shared host's comes and goes
            bandwidths.append(in_a_process(memory_bandwidth))
        results[width] = measure(names, work, reference, with_our_fidelity=args.fidelity == "all")
    run = {
        "model": args.model,
        "model_type": json.loads((folder / "config.json").read_text())["model_type"],
        "weights": checkpoint.config.weight_count,
        "text": args.text.name,
        "environment": f"{processor()}, Python {platform.python_version()}, "
        f"torch {version('torch')}, numba {version('numba')}",
        "bandwidth": max(bandwidths, default=None),
        "results": results,
    }
    print(report.table(run))
    if args.save:
        args.save.write_text(json.dumps(run, indent=1) + "\n")
    faults = report.fidelity_faults(run)
    if earlier_run:
        faults += report.slow_downs(earlier_run, run)
    print(*faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
