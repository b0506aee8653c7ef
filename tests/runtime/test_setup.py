import dataclasses
import math

import pytest
import torch

from mpengine import InputError
from mpengine.model.config import ModelConfig
from mpengine.options import EngineOptions
from mpengine.runtime import cgroup
from mpengine.runtime.gpus import Gpu, VisibleGpus, assign_gpus
from mpengine.runtime.limits import choose_limits
from mpengine.runtime.setup import Host, choose_back_end, choose_transport, describe_host

GIB = 2**30
QWEN3 = ModelConfig(
    num_layers=28, hidden_size=1024, num_heads=16, num_kv_heads=8, head_size=128,
    intermediate_size=3072, vocab_size=151_936, max_positions=131_072,
)  # fmt: skip
TOKEN_BYTES = 28 * 2 * 8 * 128 * 2


def hosts(ranks, gpus=0, runs_triton=True, memory=16 * GIB):
    devices = {"numba": {"cpu"}, "triton": {"cuda"} if runs_triton else set()}
    devices["torch"] = {"cpu", "cuda"}
    cards = VisibleGpus([Gpu(f"card {number}", 80 * GIB) for number in range(gpus)])
    return [Host("host", frozenset([0]), memory, cards, devices)] * ranks


def back_end(hosts, **options):
    chosen = choose_back_end(EngineOptions(**options), hosts)
    return chosen.device, chosen.kernels


def test_a_gpu_is_the_default_when_each_rank_has_one():
    assert back_end(hosts(2, gpus=2)) == ("cuda", "triton")
    assert back_end(hosts(2, gpus=1), device="cuda", distributed_backend="gloo")[1] == "triton"
    assert back_end(hosts(1, gpus=1, runs_triton=False)) == ("cuda", "torch")
    assert back_end(hosts(2, gpus=1)) == back_end(hosts(1)) == ("cpu", "numba")
    assert back_end(hosts(1, gpus=1), precision="int4") == ("cpu", "numba")
    assert back_end(hosts(1, gpus=1), kernels="numba") == ("cpu", "numba")
    assert back_end(hosts(1, gpus=1), precision="int4", device="cuda") == ("cuda", "torch")


@pytest.mark.parametrize(
    ("hosts", "options", "cause"),
    [
        (hosts(2, gpus=1), {"device": "cuda"}, "2 ranks have 1 GPU"),
        (hosts(1), {"device": "cuda"}, "no GPU"),
        (hosts(1), {"kernels": "triton"}, "need device cuda"),
        (hosts(1, gpus=1), {"device": "cuda", "kernels": "numba"}, "need device cpu"),
        (hosts(1, gpus=1), {"device": "cuda", "kernels": "triton", "precision": "int4"}, "no int4"),
    ],
)
def test_a_back_end_that_cannot_run_is_refused(hosts, options, cause):
    with pytest.raises(InputError, match=cause):
        back_end(hosts, **options)


def test_ranks_that_each_see_only_their_own_gpu_use_it():
    [host] = hosts(1, gpus=2)
    first, second = host.gpus.usable
    one_each = [host._replace(gpus=VisibleGpus([gpu])) for gpu in (second, first)]
    assert back_end(one_each) == ("cuda", "triton")
    assert assign_gpus([[second], [first]]) == [second, first]
    assert assign_gpus([[first, second]] * 3) == [first, second, first]


def test_a_driver_that_is_too_old_leaves_the_cpu_and_says_why(monkeypatch, caplog):
    def start_cuda(*_):
        raise RuntimeError(
            "The NVIDIA driver on your system is too old (found 11040). Please update"
        )

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", start_cuda)
    monkeypatch.setattr(torch.cuda, "get_device_capability", start_cuda)
    found = [describe_host()]
    assert back_end(found)[0] == "cpu"
    assert "using the CPU, since torch finds no GPU that it can use (The NVIDIA" in caplog.text
    with pytest.raises(InputError, match="driver on your system is too old"):
        back_end(found, device="cuda")


def test_a_cpu_build_of_torch_is_named_only_beside_a_driver(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    back_end([describe_host()])
    assert not caplog.text
    (tmp_path / "nvidia-smi").touch(mode=0o700)
    assert back_end([describe_host()])[0] == "cpu"
    assert "this build of torch has no CUDA" in caplog.text


@pytest.mark.parametrize(
    ("options", "has_rdma", "calls_kernels", "is_mpi", "expected"),
    [
        ({}, True, True, False, "tcp"),
        ({}, False, True, True, "tcp"),
        ({}, True, True, True, "mpi"),
        ({}, True, False, True, "gloo"),
        ({"distributed_backend": "nccl"}, False, True, False, "tcp"),
        ({"device": "cuda"}, True, False, True, "nccl"),
        ({"device": "cuda", "distributed_backend": "gloo"}, True, False, True, "gloo"),
    ],
)
def test_the_transport_suits_the_hosts(options, has_rdma, calls_kernels, is_mpi, expected):
    found = [host._replace(has_rdma=has_rdma) for host in hosts(2)]
    assert choose_transport(EngineOptions(**options), found, calls_kernels, is_mpi) == expected


V1 = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n"


@pytest.mark.parametrize(
    ("memberships", "files", "cores", "memory"),
    [
        ("0::/\n", {"cpu.max": "150000 100000", "memory.max": "4096"}, 2, 4096),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, math.inf, math.inf),
        (
            "0::/job/step\n",
            {"job/cpu.max": "3 1", "job/step/cpu.max": "max 1", "job/step/memory.max": "9"},
            3,
            9,
        ),
        (
            V1,
            {
                "cpu/cpu.cfs_quota_us": "400000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/docker/a/memory.limit_in_bytes": "8192",
            },
            4,
            8192,
        ),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1"}, math.inf, math.inf),
    ],
)
def test_limits_are_found_in_either_version_of_cgroup(
    monkeypatch, tmp_path, memberships, files, cores, memory
):
    for name, content in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cgroup, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroup, "_MEMBERSHIPS", tmp_path / "memberships")
    assert (cgroup.core_quota(), cgroup.memory_limit()) == (cores, memory)


def limits(memory, ranks=1, config=QWEN3, **options):
    return choose_limits(EngineOptions(**options), config, hosts(ranks, memory=memory), ranks)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_default_cache_leaves_half_the_memory_and_holds_the_window(ranks):
    large, small = limits(64 * GIB, ranks), limits(8 * GIB, ranks)
    assert 30 * GIB < large.cache_blocks * 32 * TOKEN_BYTES < 32 * GIB
    assert large.window == 131_072
    assert 3 * GIB < small.cache_blocks * 32 * TOKEN_BYTES < 4 * GIB
    assert small.window == small.cache_blocks * 32
    assert limits(8 * GIB, ranks, window=100_000).cache_blocks * 32 == 100_000
    assert limits(8 * GIB, ranks, window=1024).cache_blocks * 32 == 17 * 1024


def test_the_window_stays_within_a_sliding_window():
    mistral = dataclasses.replace(QWEN3, sliding_window=4096)
    assert limits(64 * GIB, config=mistral).window == 4096
    with pytest.raises(InputError, match="sliding window of 4096"):
        limits(64 * GIB, config=mistral, window=4097)
