import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from mpengine import SamplingParams
from tests.runtime.jobs import LAUNCHERS, job, launcher
from tests.support import SCRIPT, command, run

PARAMS = SamplingParams(seed=4, max_new_tokens=130, ignore_eos=True)
FLAGS = ["--precision", "fp32", "--seed", 4, "--max-new-tokens", 130, "--ignore-eos"]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_each_launcher_runs_the_script_unchanged(tiny, exact, name):
    done = run(
        [*launcher(name), SCRIPT, "--model-parallel", 2, "--model", tiny.folder, *FLAGS],
        input="春风\n",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(exact.generate(["春风"], PARAMS)[0].text + "\n") == 1


@pytest.mark.parametrize("name", ["none", "torchrun", "mpiexec"])
def test_a_users_script_needs_no_guard_and_runs_on_rank_0_only(tiny, exact, tmp_path, name):
    (tmp_path / "mine.py").write_text(f"""
from mpengine import Engine, InputError, SamplingParams
try:
    Engine("./nowhere", model_parallel=2)
except InputError:
    print("refused")
with Engine({str(tiny.folder)!r}, model_parallel=2):
    pass
engine = Engine({str(tiny.folder)!r}, model_parallel=2, precision="fp32")  # never closed
print(engine.generate(["春风"], SamplingParams(**{PARAMS.given()}))[0].token_ids)
""")
    done = run([*launcher(name), tmp_path / "mine.py"])
    assert (done.returncode, done.stdout) == (
        0,
        f"refused\n{exact.generate(['春风'], PARAMS)[0].token_ids}\n",
    ), done.stderr


@pytest.fixture
def batch(tiny, tmp_path):
    """Flags for a batch, and what one group of two ranks writes for it."""
    (tmp_path / "in.txt").write_text("".join(f"{'春风花月'[: i % 4 + 1]}\n" for i in range(40)))
    flags = [
        "--model",
        tiny.folder,
        "--model-parallel",
        2,
        "--input-file",
        tmp_path / "in.txt",
        "--seed",
        1,
        "--max-new-tokens",
        30,
        "--top-p",
        0.9,
        "--logprobs",
    ]
    expected = run(command("generate", *flags)).stdout
    assert len([json.loads(line) for line in expected.splitlines()]) == 40
    return flags, expected


def test_replicas_write_what_one_group_would(batch):
    flags, expected = batch
    assert run([*launcher("torchrun", 4), SCRIPT, *flags]).stdout == expected


def test_a_process_count_that_does_not_divide_is_refused_once(tiny):
    done = run([*launcher("torchrun", 3), SCRIPT, "--model", tiny.folder, "--model-parallel", 2])
    assert done.returncode
    assert done.stderr.count("3 processes cannot form groups of model_parallel 2") == 1


def test_two_jobs_share_a_machine(tiny, tmp_path):
    words = [
        *launcher("torchrun alone"),
        SCRIPT,
        "--model-parallel",
        2,
        "--model",
        tiny.folder,
        *FLAGS,
    ]
    with job(words, tmp_path, "a") as a, job(words, tmp_path, "b") as b:
        for each in (a, b):
            each.type("春风")
        for each in (a, b):
            each.wait_until(lambda each=each: "tokens/s" in each.stderr)
        assert a.stdout == b.stdout
        assert not [c for rank in a.ranks() for c in rank.net_connections() if c.status == "LISTEN"]


@pytest.fixture
def hosts():
    """Two network namespaces joined by a cable. Gives each host's launcher, and a way to cut it."""
    names = [f"mpe{os.getpid()}{side}" for side in "ab"]
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode
    ):
        pytest.skip("network namespaces need root and iproute2")

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    def on(host, processes):
        # Its own /proc and /dev/shm as well, so that no memory can be shared.
        isolate = [
            "unshare",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            'mount -t tmpfs none /dev/shm && "$@"',
            "sh",
        ]
        meet = [
            "--nnodes",
            2,
            "--node-rank",
            host,
            "--master-addr",
            "10.77.0.1",
            "--master-port",
            29500,
        ]
        return [
            "ip",
            "netns",
            "exec",
            names[host],
            *isolate,
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            processes,
            *meet,
            SCRIPT,
        ]

    with ExitStack() as stack:
        stack.callback(ip, f"netns del {names[0]}")
        ip(f"netns add {names[1]}")
        stack.callback(ip, f"netns del {names[1]}")
        ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        for index, name in enumerate(names, 1):
            ip(f"-n {name} addr add 10.77.0.{index}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield on, lambda: ip(f"-n {names[1]} link set cable down")


@pytest.mark.parametrize("processes", [1, 2], ids=["a group spans them", "a replica on each"])
def test_two_hosts_write_what_one_would(hosts, batch, tmp_path, processes):
    (on, _), (flags, expected) = hosts, batch
    with (
        job([*on(0, processes), *flags], tmp_path, "a") as a,
        job([*on(1, processes), *flags], tmp_path, "b") as b,
    ):
        assert (a.process.wait(150), b.process.wait(60)) == (0, 0), a.stderr + b.stderr
        assert (a.stdout, b.stdout) == (expected, "")


def test_a_cut_cable_ends_in_a_timeout_on_both_hosts(hosts, tiny, tmp_path):
    on, cut = hosts
    flags = [
        "--model",
        tiny.folder,
        "--prompt",
        "春",
        "--max-new-tokens",
        -1,
        "--ignore-eos",
        "--timeout",
        3,
    ]
    with job([*on(0, 1), *flags], tmp_path, "a") as a, job([*on(1, 1), *flags], tmp_path, "b") as b:
        a.wait_until(lambda: a.stdout)
        cut()
        assert 0 not in (a.process.wait(60), b.process.wait(60))
        assert "rank 1 timed out" in a.stderr
        assert "rank 0 timed out" in b.stderr
