"""Timing the network between a group's hosts, at the start, and acting on what is found."""

import logging
import timeit

from mpengine.model.config import ModelConfig
from mpengine.model.plan import Plan
from mpengine.runtime.replica import Replica

_STEP_TIMINGS = 3
_SMALL_SUMS = 8  # timed in a row
_LARGE_ROWS = 128
# Past this many bytes a second, a sum's time is the cores' own copying, which nothing can hide.
_FAST_LINK = 2e9

_log = logging.getLogger(__name__)


def adapt_to_link(replica: Replica, hosts: int, config: ModelConfig, one_token: Plan) -> None:
    workers = replica.workers
    large_seconds = max(workers.call("time_sum", _LARGE_ROWS, 1))
    bandwidth = 4 * _LARGE_ROWS * config.hidden_size / large_seconds
    if bandwidth < _FAST_LINK:
        workers.call("overlap_sums")

    sum_seconds = max(workers.call("time_sum", 1, _SMALL_SUMS))
    timings = timeit.repeat(lambda: replica.execute(one_token), number=1, repeat=_STEP_TIMINGS)
    sums = 2 * config.num_layers + 1  # the last is the embedding's
    share = min(sums * sum_seconds / min(timings), 1)
    found = (
        f"a sum across {hosts} hosts takes {sum_seconds * 1e6:,.0f} µs, or {share:.0%} of a "
        f"token's time, and large ones move {bandwidth / 1e6:,.0f} MB/s"
    )
    # One host would have no such sums, but all the hosts' arithmetic.
    if (1 - share) * hosts >= 1:
        _log.info("%s", found)
        return
    _log.warning(
        "%s: one host alone would be faster. If the model fits on one, "
        "--model-parallel %d runs a replica on each",
        found, max(1, len(workers.ranks) // hosts),
    )  # fmt: skip
