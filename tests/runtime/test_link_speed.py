from types import SimpleNamespace

import pytest

from mpengine.runtime import link_speed

CONFIG = SimpleNamespace(num_layers=24, hidden_size=1024)
ARITHMETIC_SECONDS = 0.005


@pytest.mark.parametrize(
    ("hosts", "latency", "bandwidth", "is_slower", "overlaps"),
    [
        (2, 20e-6, 4e9, False, False),
        (2, 90e-6, 1e9, False, True),
        (2, 120e-6, 1e8, True, True),
        (4, 120e-6, 1e8, False, True),  # one host would have four times the arithmetic
    ],
)
def test_a_slow_link_is_reported_and_overlapped(
    monkeypatch, caplog, hosts, latency, bandwidth, is_slower, overlaps
):
    called = []

    def call(method, rows=0, _count=0):
        called.append(method)
        return [latency if rows == 1 else rows * 4096 / bandwidth]

    replica = SimpleNamespace(workers=SimpleNamespace(call=call, ranks=range(2 * hosts)))
    monkeypatch.setattr("timeit.repeat", lambda *_, **__: [ARITHMETIC_SECONDS + 49 * latency])
    link_speed.adapt_to_link(replica, hosts, CONFIG, one_token=None)
    assert ("--model-parallel 2 runs a replica on each" in caplog.text) == is_slower
    assert ("overlap_sums" in called) == overlaps
