"""Running and measuring the real command, on Linux."""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.machine import peak_bytes

THIS_CHECKOUT = Path(__file__).resolve().parent.parent
_OUTPUT_POLL_SECONDS = 0.02
_MEMORY_POLL_SECONDS = 0.25  # less often, since listing processes takes time from those measured
_HTTP_TIMEOUT_SECONDS = 300
_BYTES_BEFORE_LEAVING = 100


class Finished(NamedTuple):
    seconds: float
    first_output_seconds: float
    peak_megabytes: float  # each rank's peak, added up
    tokens_per_second: float  # as the command reports it


class Server(NamedTuple):
    port: int  # on loopback
    pid: int
    log: Path


def command(*arguments: object, python: str = sys.executable) -> list[str]:
    return [python, "-m", "mpengine", *map(str, arguments)]


def _with_descendants(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def resident_megabytes(pid: int) -> float:
    """What a process and the ranks that it started hold now."""
    return sum(process.memory_info().rss for process in _with_descendants(pid)) / 1e6


def generate(
    scratch: Path,
    *flags: object,
    env: dict[str, str] | None = None,
    checkout: Path = THIS_CHECKOUT,
) -> Finished:
    """Run a checkout's `mpengine generate` to its end, with `env` added to the environment."""
    output = scratch / "stdout"
    log = scratch / "stderr"
    peaks: dict[int, int] = {}
    first_output_seconds = None
    next_memory_poll = 0.0
    with output.open("wb") as stdout, log.open("wb") as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(
            command("generate", *flags),
            stdout=stdout,
            stderr=stderr,
            env=os.environ | (env or {}),
            cwd=checkout,  # which `python -m` searches first
        )
        while process.poll() is None:
            elapsed = time.perf_counter() - start
            if first_output_seconds is None and output.stat().st_size:
                first_output_seconds = elapsed
            if elapsed > next_memory_poll:
                next_memory_poll = elapsed + _MEMORY_POLL_SECONDS
                _update_peaks(peaks, process.pid)
            time.sleep(_OUTPUT_POLL_SECONDS)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(log.read_text())
    rate = float(re.findall(r"([\d.]+) tokens/s", log.read_text())[-1])
    return Finished(seconds, first_output_seconds or seconds, sum(peaks.values()) / 1e6, rate)


def _update_peaks(peaks: dict[int, int], pid: int) -> None:
    with suppress(psutil.Error, OSError):  # a process may end while it is being read
        for process in _with_descendants(pid):
            peaks[process.pid] = max(peaks.get(process.pid, 0), peak_bytes(process.pid))


@contextmanager
def serving(*flags: object, python: str = sys.executable) -> Iterator[Server]:
    """The log goes to a file, since a pipe that nobody reads would fill and stop the server."""
    serve = command("serve", "--port", 0, *flags, python=python)
    with tempfile.NamedTemporaryFile() as stderr, subprocess.Popen(serve, stderr=stderr) as server:
        log = Path(stderr.name)
        try:
            while not (announcement := re.search(r"serving .*:(\d+)/\n", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(_OUTPUT_POLL_SECONDS)
            yield Server(int(announcement[1]), server.pid, log)
        finally:
            server.terminate()


@contextmanager
def _response(
    server: Server, method: str, path: str, body: str | None = None
) -> Iterator[http.client.HTTPResponse]:
    connection = http.client.HTTPConnection("127.0.0.1", server.port, _HTTP_TIMEOUT_SECONDS)
    with closing(connection):
        connection.request(method, path, body, {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            if response.status != http.HTTPStatus.OK:
                raise RuntimeError(response.read())
            yield response


def complete(server: Server, body: dict[str, Any], abandon: bool = False) -> None:
    """Ask for a completion, and read it all or, with `abandon`, hang up after its start."""
    with _response(server, "POST", "/v1/completions", json.dumps(body)) as response:
        response.read(_BYTES_BEFORE_LEAVING if abandon else None)


def health(server: Server) -> str:
    with _response(server, "GET", "/health") as response:
        return response.read().decode()
