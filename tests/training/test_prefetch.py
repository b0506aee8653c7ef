import os
import signal
import sys

import psutil
import pytest

from mpengine import EngineError
from mpengine.training.batches import Example
from mpengine.training.prefetch import prefetching
from tests.runtime.jobs import job
from tests.support import eventually, is_gone

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def examples_of(step):
    return [Example([step] * 50_000, [os.getpid()])]  # more than a pipe holds


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_steps_come_in_order_and_leaving_early_ends_the_workers(workers):
    with prefetching(examples_of, range(5, 100), workers) as batches:
        taken = [next(batches)[0] for _ in range(7)]
    assert [example.tokens[0] for example in taken] == list(range(5, 12))
    makers = {example.targets[0] for example in taken} - {os.getpid()}
    assert len(makers) == workers
    assert not any(map(psutil.pid_exists, makers))


def test_a_worker_that_dies_is_an_error():
    with prefetching(examples_of, range(100), 1) as batches:
        os.kill(next(batches)[0].targets[0], signal.SIGKILL)
        with pytest.raises(EngineError, match="prepares the examples died"):
            list(batches)


def test_the_workers_end_when_rank_0_is_killed(tmp_path):
    program = """
from mpengine.training.prefetch import prefetching
with prefetching(lambda step: [step] * 50_000, range(100), 2) as batches:
    print(len(next(batches)), flush=True)
    input()
"""
    with job([sys.executable, "-c", program], tmp_path) as started:
        started.wait_until(lambda: started.stdout)
        assert len(started.family) == 3
        started.process.kill()
        eventually(lambda: all(map(is_gone, started.family)))
