"""Running and measuring the real command."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Finished(NamedTuple):
    seconds: float
    first_output: float  # seconds until it
    peak_megabytes: float  # each rank's peak, added up
    tokens_a_second: float  # as the command reports it


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "mpengine", *map(str, arguments)]


def family(pid: int) -> list[psutil.Process]:
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def megabytes(pid: int) -> float:
    return sum(process.memory_info().rss for process in family(pid)) / 1e6


def generate(scratch: Path, *flags: object, env: dict[str, str] | None = None) -> Finished:
    out, err, peaks, first = scratch / "stdout", scratch / "stderr", {}, None
    with out.open("wb") as stdout, err.open("wb") as stderr:
        start, next_look = time.perf_counter(), 0.0
        process = subprocess.Popen(
            command("generate", *flags), stdout=stdout, stderr=stderr, env=env
        )
        while process.poll() is None:
            now = time.perf_counter() - start
            first = first or (now if out.stat().st_size else None)
            if now > next_look:
                next_look = now + 0.25
                with suppress(psutil.Error, OSError, IndexError):
                    for member in family(process.pid):
                        status = Path(f"/proc/{member.pid}/status").read_text()
                        peaks[member.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
            time.sleep(0.02)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(err.read_text())
    rate = float(re.findall(r"([\d.]+) tokens/s", err.read_text())[-1])
    return Finished(seconds, first or seconds, sum(peaks.values()), rate)


@contextmanager
def serving(*flags: object) -> Iterator[tuple[int, int]]:
    """The server's port on loopback, and its process id."""
    with subprocess.Popen(
        command("serve", "--port", 0, *flags), stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            announced = next(line for line in server.stderr or [] if "serving" in line)
            yield int(re.findall(r":(\d+)/", announced)[-1]), server.pid
        finally:
            server.terminate()
