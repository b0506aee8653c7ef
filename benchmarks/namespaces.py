"""Several hosts on one Linux machine, for tests and benchmarks. It needs root and iproute2.

Each host has its own network, name, processes and shared memory, so ranks on two share nothing.
A bridge joins them, and nothing joins them to the world outside.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from signal import SIGKILL
from tempfile import TemporaryDirectory

BIN = Path(sys.executable).parent
_MASTER_PORT = 29500
_NOBODY = "02:00:00:00:00:00"  # a hardware address that no host has


def can_build_hosts() -> bool:
    probe = ["unshare", "--net", "--mount", "--pid", "--fork", "true"]
    return bool(shutil.which("ip")) and not subprocess.run(probe, capture_output=True).returncode


def address(host: int) -> str:
    return f"10.77.0.{host + 1}"


def _run(words: str) -> None:
    subprocess.run(words.split(), check=True)


class Hosts:
    def __init__(self, count: int, folder: Path, cores: Sequence[int] | None) -> None:
        self.count = count
        self._folder = folder
        self._cores = cores
        self._prefix = f"mpengine-{uuid.uuid4().hex[:8]}"
        self._switch = f"{self._prefix}-switch"
        self._next_port = _MASTER_PORT
        names = (f"{address(host)} host{host}\n" for host in range(count))
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(names))

    def _namespace(self, host: int) -> str:
        return f"{self._prefix}-{host}"

    def build(self, cleanup: ExitStack) -> None:
        for namespace in [self._switch, *map(self._namespace, range(self.count))]:
            _run(f"ip netns add {namespace}")
            cleanup.callback(_delete_namespace, namespace)
            _run(f"ip -n {namespace} link set lo up")
        switch = f"ip -n {self._switch} link"
        _run(f"{switch} add name hub up type bridge")
        for host in range(self.count):
            namespace = self._namespace(host)
            _run(f"{switch} add name port{host} type veth peer name cable netns {namespace}")
            _run(f"{switch} set port{host} master hub up")
            _run(f"ip -n {namespace} addr add {address(host)}/24 dev cable")
            _run(f"ip -n {namespace} link set cable up")

    def on(self, host: int, replacing: dict[Path, Path] | None = None) -> list[str]:
        """What goes before a command to run it there. `replacing` shows it other folders."""
        steps = [f"hostname host{host}", "mount -t tmpfs none /dev/shm"]
        for seen, real in (
            {Path("/etc/hosts"): self._folder / "hosts"} | (replacing or {})
        ).items():
            steps.append(shlex.join(["mount", "--bind", str(real), str(seen)]))
        words = ["ip", "netns", "exec", self._namespace(host)]
        words += ["unshare", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        # The shell stays, as the first process of a namespace ignores signals.
        words += ["sh", "-c", " && ".join([*steps, '"$@"; exit']), "sh"]
        return words + (["taskset", "-c", str(self._cores[host])] if self._cores else [])

    def torchrun(self, processes: int = 1) -> list[list[str]]:
        """For each host, what follows `on` to start its part of a job."""
        self._next_port += 1
        flags = ["--nnodes", self.count, "--nproc-per-node", processes]
        flags += ["--master-addr", address(0), "--master-port", self._next_port]
        return [
            list(map(str, [BIN / "torchrun", *flags, "--node-rank", host]))
            for host in range(self.count)
        ]

    def mpiexec(self, processes: int = 1) -> list[str]:
        """MPICH's, which follows `on(0)` and starts the whole job."""
        names = ",".join(f"host{host}:{processes}" for host in range(self.count))
        launcher = ["-launcher", "rsh", "-launcher-exec", str(self.remote_shell())]
        ranks = str(self.count * processes)
        return [str(BIN / "mpiexec"), *launcher, "-hosts", names, "-n", ranks, sys.executable]

    def remote_shell(self) -> Path:
        """A program that runs a command on a named host, as rsh does."""
        cases = [
            f'host{host}) exec {shlex.join(self.on(host))} sh -c "$*";;'
            for host in range(self.count)
        ]
        script = self._folder / "rsh"
        script.write_text(
            "\n".join(["#!/bin/sh", "name=$1; shift", "case $name in", *cases, "esac"])
        )
        script.chmod(0o700)
        return script

    def bytes_sent(self, host: int) -> int:
        words = ["ip", "-n", self._namespace(host), "-json", "-stats", "link", "show", "cable"]
        [cable] = json.loads(subprocess.check_output(words))
        return cable["stats64"]["tx"]["bytes"]

    def cut(self, host: int) -> None:
        """Pull its cable at the bridge."""
        _run(f"ip -n {self._switch} link set port{host} nomaster")

    def cut_between(self, one: int, other: int) -> None:
        """Each still reaches all the rest."""
        for here, there in [(one, other), (other, one)]:
            neighbour = f"{address(there)} lladdr {_NOBODY} dev cable"
            _run(f"ip -n {self._namespace(here)} neigh replace {neighbour}")

    def limit_rate(self, rate: str) -> None:
        """Of what each host sends, in tc's words, such as 1gbit."""
        for host in range(self.count):
            bucket = f"tbf rate {rate} burst 128kb latency 100ms"
            _run(f"tc -n {self._namespace(host)} qdisc replace dev cable root {bucket}")

    def delay(self, host: int, milliseconds: float) -> None:
        """Each way, on its cable. This needs VDE's switch and wirefilter, but not netem."""
        switch = f"ip -n {self._switch}"
        _run(f"{switch} link add name detour up type bridge")
        _run(f"{switch} link set port{host} master detour")
        for tap, bridge in [("near", "detour"), ("far", "hub")]:
            _run(f"{switch} tuntap add dev {tap} mode tap")
            _run(f"{switch} link set {tap} master {bridge} up")
        inside = ["ip", "netns", "exec", self._switch]
        socket = self._folder / "vde"
        subprocess.run(
            [*inside, "vde_switch", "--daemon", "--hub", "--tap", "near", "--sock", socket]
        )
        while not (socket / "ctl").exists():
            time.sleep(0.01)
        # wirefilter ends when its input does.
        line = f"sleep infinity | wirefilter -v {socket}:tap://far -d {milliseconds}"
        subprocess.run([*inside, "setsid", "-f", "sh", "-c", line], stdout=subprocess.DEVNULL)


def _delete_namespace(namespace: str) -> None:
    """With whatever still runs in it, all of which we started."""
    for pid in subprocess.check_output(["ip", "netns", "pids", namespace]).split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), SIGKILL)
    _run(f"ip netns del {namespace}")


@contextmanager
def hosts(count: int, cores: Sequence[int] | None = None) -> Iterator[Hosts]:
    """With `cores`, each host has only its own one of them."""
    with ExitStack() as cleanup:
        built = Hosts(count, Path(cleanup.enter_context(TemporaryDirectory())), cores)
        built.build(cleanup)
        yield built
