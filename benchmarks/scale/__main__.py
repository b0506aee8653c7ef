"""Size, length and load, on Linux: python -m benchmarks.scale [NAME ...]"""

import argparse
import inspect
import tempfile
from pathlib import Path

from benchmarks.machine import processor
from benchmarks.scale import memory, server, soak, speed

CHECKS = {
    check.__name__: check
    for check in (
        speed.start,
        speed.reopening,
        speed.crowded,
        speed.busy_neighbour,
        speed.past_the_window,
        speed.shared_prefix,
        server.server_throughput,
        server.server_churn,
        soak.server_soak,
        memory.many_rows,
        memory.endless,
        memory.long_window,
        memory.full_size,
        memory.seven_billion,
    )
}


def main() -> None:
    summaries = [f"  {name:19}{inspect.getdoc(CHECKS[name]).splitlines()[0]}" for name in CHECKS]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale",
        description=__doc__,
        epilog="\n".join(["checks:", *summaries]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="(default: all)")
    names = parser.parse_args().names or list(CHECKS)
    for name in names:
        if name not in CHECKS:
            parser.error(f"there is no check {name}: choose among {', '.join(CHECKS)}")
    print(processor())
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            CHECKS[name](Path(scratch))


if __name__ == "__main__":
    main()
