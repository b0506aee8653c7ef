import os
import queue
import socket
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from mpengine import Engine, EngineError, SamplingParams
from mpengine.kernels.interface import LIST_ENTRY, LIST_HEADER
from mpengine.model import decoder
from mpengine.mpu.distributed import GlooCommunicator, Membership, NcclCommunicator
from mpengine.mpu.group import partition
from mpengine.mpu.hosts import HostsCommunicator
from mpengine.mpu.shared_memory import Segment, SharedMemoryCommunicator
from mpengine.runtime.link import Link
from tests.model.test_families import save_llama
from tests.support import save_model

PARAMS = SamplingParams(max_new_tokens=50, top_k=5, seed=1, ignore_eos=True, no_repeat_ngram_size=3)
OVER = {
    "shared memory": {},
    "tcp": {"shared_memory": False},
    "gloo": {"shared_memory": False, "distributed_backend": "gloo"},
}
SUMS_A_STEP = 2 * 2 + 1  # two for each layer, and one for the embedding


def record(monkeypatch, owner, method):
    results, original = [], getattr(owner, method)

    def recording(*arguments):
        results.append(original(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, method, recording)
    return results


def test_a_token_costs_two_sums_a_layer_and_one_message_each_way(tiny, monkeypatch):
    sums = record(monkeypatch, GlooCommunicator, "_sum")
    with Engine(tiny.folder, model_parallel=2, speculate=False, **OVER["gloo"]) as engine:
        sums.clear()
        sent, replies = record(monkeypatch, Link, "send"), record(monkeypatch, Link, "receive")
        engine.generate([[4, 5]], PARAMS)
        assert (len(sums), len(sent), len(replies)) == (50 * SUMS_A_STEP, 50, 50)
        assert {reply.shortlists.lists.shape for reply in replies} == {
            (1, LIST_HEADER + 5 * LIST_ENTRY)
        }


@pytest.mark.parametrize(
    ("transport", "kind"), [("shared memory", SharedMemoryCommunicator), ("tcp", HostsCommunicator)]
)
def test_sums_are_part_of_the_recorded_step(tiny, monkeypatch, transport, kind):
    recorded = record(monkeypatch, kind, "all_reduce")
    with Engine(tiny.folder, model_parallel=2, **OVER[transport]) as engine:
        assert len(engine.generate([[4, 5]], PARAMS)[0].token_ids) == 50
    assert 0 < len(recorded) < 25 * SUMS_A_STEP  # Python sees only those of each new shape


def test_a_segment_is_made_by_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with closing(Segment(ranks=2)) as segment:
        assert segment.name.label in os.readlink(segment.name.path)


@pytest.mark.parametrize("ranks", [3, 5])
def test_every_transport_gives_the_same_bits_for_large_sums(tmp_path, ranks):
    """They are larger than a slot of shared memory, and than a socket's first buffers."""
    save_model(tmp_path, n_embd=320, n_head=5, n_positions=300)
    scores = []
    for options in OVER.values():
        with Engine(tmp_path, model_parallel=ranks, **options) as engine:
            scores.append(engine.score([4, 5, 6] * 100))
    assert scores == [scores[0]] * len(OVER)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_overlapping_the_sums_changes_no_bit(tmp_path, monkeypatch, family):
    if family == "gpt2":
        save_model(tmp_path, n_layer=3, n_positions=600)
    else:
        save_llama(tmp_path, family, num_hidden_layers=3, max_position_embeddings=600)
    prompts = [[4, 5, 6, 7, 8] * 103, [5, 6] * 40, [7] * 33]  # the halves cut through them
    results = []
    for overlaps in (False, True):
        halved = record(monkeypatch, decoder, "run_in_halves")
        with Engine(tmp_path, model_parallel=2, **OVER["tcp"]) as engine:
            if overlaps:
                engine._cluster.replicas[0].workers.call("overlap_sums")
            written = engine.generate(prompts, PARAMS.replace(max_new_tokens=5, logprobs=True))
            results.append((written, engine.score(prompts[0][::-1])))
        assert bool(halved) == overlaps
    assert results[0] == results[1]


def test_a_wire_that_breaks_gives_an_error_and_no_text(tiny):
    with Engine(tiny.folder, model_parallel=2, **OVER["tcp"]) as engine:
        for stream in engine._cluster.local_rank._communicator._wire._streams:
            stream.shutdown(socket.SHUT_RDWR)
        with pytest.raises(EngineError, match=r"rank \d lost its link to rank \d"):
            engine.generate([[4, 5]], PARAMS)


def test_nccl_is_aborted_on_a_thread_of_its_own_and_otherwise_shut_down(monkeypatch):
    """Its abort returns only once the graphs are freed, which the caller has yet to do."""
    calls, graphs_are_freed = queue.Queue(), threading.Event()

    class Group:
        Options = SimpleNamespace

        def __init__(self, *_):
            self.abort = lambda: calls.put(("abort", graphs_are_freed.wait(60)))
            self.shutdown = lambda: calls.put(("shutdown", True))

    monkeypatch.setattr(torch.distributed, "ProcessGroupNCCL", Group, raising=False)
    lost, whole = (NcclCommunicator(Group(), Membership(None, 0, 2, "", None)) for _ in range(2))
    lost.abort()
    lost.close()
    graphs_are_freed.set()
    assert calls.get(timeout=60) == ("abort", True)
    whole.close()
    assert calls.get(timeout=60) == ("shutdown", True)


@pytest.mark.parametrize(("count", "size"), [(25, 2), (25, 4), (50257, 3), (3, 3)])
def test_shares_are_even_and_cover_everything(count, size):
    shares = [range(count)[partition(count, rank, size)] for rank in range(size)]
    assert [i for share in shares for i in share] == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
