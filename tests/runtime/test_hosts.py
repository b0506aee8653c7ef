"""Jobs across network namespaces, each of which is a host of its own."""

import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from safetensors.torch import load_file, save_file

from benchmarks import namespaces
from mpengine import SamplingParams
from tests.runtime.jobs import job
from tests.support import ROOT, SCRIPT, command, eventually, is_gone, run

pytestmark = pytest.mark.skipif(not namespaces.can_build_hosts(), reason="needs root and iproute2")
TRANSPORTS = ["tcp", "mpi", "gloo"]
ENDLESS = ["--prompt", "春", "--max-new-tokens", -1, "--ignore-eos", "--timeout", 3]


def place_of(rank, count):
    """The variables that a cluster's scheduler gives a rank. torchrun would take seconds more."""
    first_host = {"MASTER_ADDR": namespaces.address(0), "MASTER_PORT": "29500"}
    return first_host | {"RANK": str(rank), "WORLD_SIZE": str(count)}


@pytest.fixture
def start(tmp_path):
    """Builds some hosts and starts a job on them. Gives the hosts, and the launchers' jobs.

    `replacing` and `env` are for all hosts but the first.
    """

    def begin(words, name, **options):
        return stack.enter_context(job(words, tmp_path, name, **options))

    def boot(hosts, host, replacing):
        """A process that does nothing but hold the host's namespaces."""
        idle = ["sh", "-c", "echo up; exec sleep infinity"]
        holder = begin([*hosts.on(host, replacing if host else None), *idle], f"host{host}")
        holder.wait_until(lambda: holder.stdout)
        return holder.family[-1].pid

    def start(count, flags, processes=1, launcher=None, replacing=None, env=()):
        hosts = stack.enter_context(namespaces.hosts(count))
        script = [SCRIPT, *flags]
        if launcher == "mpiexec":
            return hosts, [begin([*hosts.on(0), *hosts.mpiexec(processes), *script], "mpiexec")]
        holders = [boot(hosts, host, replacing) for host in range(count)]
        if launcher == "torchrun":
            return hosts, [
                begin([*torchrun, *script], f"torchrun{host}", beside=holders[host])
                for host, torchrun in enumerate(hosts.torchrun(processes))
            ]
        jobs = []
        for rank in range(count * processes):
            host = rank // processes
            words = [sys.executable, *script]
            if host and env:  # which a new interpreter must read
                words = ["nsenter", "--all", "--target", holders[host], "env", *env, *words]
            variables = place_of(rank, count * processes)
            jobs.append(begin(words, f"rank{rank}", variables=variables, beside=holders[host]))
        return hosts, jobs

    with ExitStack() as stack:
        yield start


def over(transport):
    return "mpiexec" if transport == "mpi" else None, ["--distributed-backend", transport]


def output_of(jobs):
    assert [each.process.wait(150) for each in jobs] == [0] * len(jobs), jobs[0].stderr
    return "".join(each.stdout for each in jobs)


@pytest.fixture(scope="module")
def batch(tiny, tmp_path_factory):
    """For a count of ranks: the flags of a batch, and what they write for it on one host."""
    prompts = tmp_path_factory.mktemp("batch") / "in.txt"
    prompts.write_text("".join(f"{'春风花月夜'[i % 5 :] * (i % 9 + 1)}\n" for i in range(24)))
    flags = ["--model", tiny.folder, "--input-file", prompts, "--seed", 1, "--logprobs"]
    flags += ["--max-new-tokens", 20, "--top-k", 9, "--top-p", 0.9]
    written = {}

    def batch(ranks):
        if ranks not in written:
            written[ranks] = run(command("generate", *flags, "--model-parallel", ranks)).stdout
            assert len(written[ranks].splitlines()) == 24
        return [*flags, "--model-parallel", ranks], written[ranks]

    return batch


@pytest.mark.parametrize(
    ("count", "processes", "transport"),
    [(4, 1, "tcp"), (4, 1, "mpi"), (2, 2, "tcp"), (2, 2, "mpi"), (2, 2, "gloo")],
)
def test_four_ranks_write_the_same_wherever_they_are(start, batch, count, processes, transport):
    flags, expected = batch(4)
    launcher, more_flags = over(transport)
    if (processes, transport) == (2, "tcp"):  # the usual job, so it has the usual launcher
        launcher = "torchrun"
    hosts, jobs = start(count, flags + more_flags, processes, launcher)
    assert output_of(jobs) == expected
    assert hosts.bytes_sent(1) > 500_000  # so the sums did not find a way around the cable
    assert f"a sum across {count} hosts takes" in jobs[0].stderr


def test_a_replica_on_each_host_writes_what_one_would(start, batch):
    flags, expected = batch(2)
    _, jobs = start(2, flags, processes=2)
    assert output_of(jobs) == expected
    assert "a sum across" not in jobs[0].stderr


def test_a_host_without_the_model_gets_its_slices_from_rank_0(start, batch, tiny, tmp_path):
    flags, expected = batch(4)
    (tmp_path / "empty").mkdir()
    _, jobs = start(2, flags, 2, replacing={tiny.folder: tmp_path / "empty"})
    assert output_of(jobs) == expected
    assert "rank 2's host gets the model from rank 0" in jobs[0].stderr


def test_other_weights_under_the_same_name_are_not_used(start, batch, tiny, tmp_path):
    flags, expected = batch(2)
    other = shutil.copytree(tiny.folder, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights["transformer.h.1.mlp.c_proj.weight"][-1, -1] += 1
    save_file(weights, other / "model.safetensors")
    _, jobs = start(2, flags, replacing={tiny.folder: other})
    assert output_of(jobs) == expected
    assert "it holds other weights" in jobs[0].stderr


def test_another_version_stops_every_host_at_the_start(start, tiny, tmp_path):
    edited = tmp_path / "errors.py"
    edited.write_text((ROOT / "mpengine/errors.py").read_text() + "# another commit\n")
    flags = ["--model", tiny.folder, "--prompt", "春"]
    _, jobs = start(2, flags, replacing={ROOT / "mpengine/errors.py": edited})
    for each in jobs:
        assert each.process.wait(150)
        assert "but rank 1 runs 0." in each.stderr
        assert not each.stdout


def test_a_host_with_an_older_processor_gives_right_results(start, tiny, exact):
    """Without AVX2 it has no Numba kernels, so no host uses them."""
    flags = ["--model", tiny.folder, "--precision", "fp32", "--prompt", "春风", "--seed", 4]
    _, jobs = start(2, flags, env=["NUMBA_CPU_NAME=generic", "NUMBA_CPU_FEATURES="])
    assert output_of(jobs) == exact.generate(["春风"], SamplingParams(seed=4))[0].text + "\n"


def running_ranks(jobs):
    jobs[0].wait_until(lambda: jobs[0].stdout or "tokens/s" in jobs[0].stderr)
    for each in jobs:
        each.wait_until(lambda: True)
    return [rank for each in jobs for rank in each.ranks()]


@pytest.mark.parametrize("fault", ["cut", "killed", "stopped"])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_fault_ends_the_other_host_with_a_message_that_names_it(start, tiny, transport, fault):
    launcher, flags = over(transport)
    if transport == "tcp":  # which is the default, so it also shows that torchrun ends
        launcher = "torchrun"
    hosts, jobs = start(2, ["--model", tiny.folder, *ENDLESS, *flags], launcher=launcher)
    first, second = running_ranks(jobs)
    {"cut": lambda: hosts.cut(1), "killed": second.kill, "stopped": second.suspend}[fault]()
    eventually(lambda: is_gone(first), 30)
    cause = "rank 1 died" if fault == "killed" else "rank 1 timed out"
    if (transport, fault) == ("mpi", "killed"):
        # mpiexec then kills rank 0, perhaps before that can speak, and reports the death itself.
        eventually(lambda: cause in jobs[0].stderr or "BAD TERMINATION" in jobs[0].stdout, 10)
    else:
        eventually(lambda: cause in jobs[0].stderr, 10)
    if fault == "stopped" and not is_gone(second):
        second.resume()
    eventually(lambda: is_gone(second), 30)
    if launcher != "mpiexec":
        assert jobs[0].process.wait(60)
    if launcher != "mpiexec" and fault == "cut":
        assert "rank 0 timed out" in jobs[1].stderr


def test_a_link_cut_between_two_later_ranks_is_named_too(start, tiny):
    hosts, jobs = start(3, ["--model", tiny.folder, *ENDLESS])
    running_ranks(jobs)
    hosts.cut_between(1, 2)
    for each in jobs:
        assert each.process.wait(60)
        causes = ("rank 1 lost its link to rank 2", "rank 2 lost its link to rank 1")
        assert any(cause in each.stderr for cause in causes), each.stderr


STRANGER = """
import socket, sys
for host, port in zip(sys.argv[1::2], sys.argv[2::2]):
    for said in (b"", b"GET / HTTP/1.1\\r\\n\\r\\n", bytes(range(256)) * 16):
        with socket.create_connection((host, int(port)), 10) as stream:
            stream.sendall(said)
"""


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_strangers_connection_changes_nothing(start, tiny, transport):
    launcher, flags = over(transport)
    _, jobs = start(2, ["--model", tiny.folder, "--seed", 1, *flags], launcher=launcher)
    jobs[0].type("春风")
    jobs[0].wait_until(lambda: "tokens/s" in jobs[0].stderr)
    first_text = jobs[0].stdout
    for host, rank in enumerate(running_ranks(jobs)):
        inside = ["nsenter", "--net", "--target", str(rank.pid)]
        table = subprocess.check_output([*inside, "ss", "-Hltnp"], text=True)
        ends = [line.split()[3] for line in table.splitlines() if f"pid={rank.pid}," in line]
        assert bool(ends) == (transport != "tcp")
        ports = [end.rpartition(":")[2] for end in ends if not end.startswith("127.")]
        doors = [word for port in ports for word in (namespaces.address(host), port)]
        subprocess.run([*inside, sys.executable, "-c", STRANGER, *doors], check=True)
    jobs[0].type("春风")
    jobs[0].wait_until(lambda: jobs[0].stderr.count("tokens/s") == 2)
    eventually(lambda: jobs[0].stdout == 2 * first_text, 10)
