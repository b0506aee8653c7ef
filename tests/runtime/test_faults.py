import json
import os
import signal
import time

import psutil
import pytest

from mpengine import Engine, EngineError, SamplingParams
from mpengine.runtime import link
from tests.runtime.jobs import LAUNCHERS, job, launcher
from tests.support import SCRIPT, eventually, is_gone

ENDLESS = ["--prompt", "春", "--max-new-tokens", -1, "--ignore-eos"]
PROMISED_SECONDS = 10


def script(tiny, name="none", ranks=2):
    return [*launcher(name, ranks), SCRIPT, "--model", tiny.folder, "--model-parallel", ranks]


def shared_memory_files():
    """Not multiprocessing's locks: tqdm keeps one for as long as the suite's other worker runs."""
    return {name for name in os.listdir("/dev/shm") if not name.startswith("sem.mp-")}


def assert_all_end(started, shared_files):
    eventually(lambda: all(map(is_gone, started.family)), PROMISED_SECONDS)
    assert started.process.wait() != 0
    # Another test may be running beside this one, with files of its own for a while.
    eventually(lambda: shared_memory_files() <= shared_files)


@pytest.mark.parametrize(
    ("name", "victim", "flags"),
    [
        ("none", 0, ENDLESS),
        ("none", 0, []),
        ("none", 2, ENDLESS),
        ("none", 1, []),
        ("none", 1, [*ENDLESS, "--no-shared-memory"]),
        ("torchrun", 0, []),
        ("torchrun", 1, ENDLESS),
    ],
    ids=lambda value: (
        " ".join(map(str, value[-1:])) or "idle" if isinstance(value, list) else value
    ),
)
def test_when_a_rank_is_killed_the_others_name_it_and_leave(tiny, tmp_path, name, victim, flags):
    shared_files = shared_memory_files()
    with job([*script(tiny, name, max(2, victim + 1)), *flags], tmp_path) as started:
        started.type("春")
        started.wait_until(lambda: started.stdout if flags else "tokens/s" in started.stderr)
        started.ranks()[victim].kill()
        assert_all_end(started, shared_files)
        assert f"rank {victim} died" in started.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_signal_ends_every_rank_and_keeps_the_finished_rows(tiny, tmp_path, name, number):
    (tmp_path / "in.txt").write_text("春风\n" * 50_000)
    output, shared_files = tmp_path / "out.jsonl", shared_memory_files()
    with job(
        [*script(tiny, name), "--input-file", tmp_path / "in.txt", "--output", output], tmp_path
    ) as started:
        started.wait_until(lambda: output.exists() and output.stat().st_size)
        # A terminal signals the whole foreground group, and a supervisor only its child.
        (os.killpg if number == signal.SIGINT else os.kill)(started.process.pid, number)
        assert_all_end(started, shared_files)
    ids = [json.loads(line)["id"] for line in output.read_text().splitlines()]
    assert ids == list(range(1, len(ids) + 1))


@pytest.mark.parametrize("transport", ["--shared-memory", "--no-shared-memory"])
def test_a_stopped_rank_ends_in_a_timeout(tiny, tmp_path, transport):
    with job([*script(tiny), *ENDLESS, "--timeout", 2, transport], tmp_path) as started:
        started.wait_until(lambda: started.stdout)
        started.ranks()[1].suspend()
        assert_all_end(started, shared_memory_files())
        assert "rank 1 timed out" in started.stderr


def test_a_stopped_rank_is_noticed_after_as_many_beats_as_the_default_timeout(tiny, monkeypatch):
    """Several hundred unread beats fill a socket, which a short timeout's few never do."""
    with Engine(tiny.folder, model_parallel=2) as engine:
        rank = psutil.Process(engine.world._peers[1].process.pid)
        rank.suspend()
        try:
            request = engine.submit("春")
            monkeypatch.setattr(link, "_BEAT_SECONDS", link._BEAT_SECONDS / 200)
            engine.world.watchdog.timeout /= 200
            assert request.wait(60)
            with pytest.raises(EngineError, match="rank 1 timed out"):
                request.results()
            eventually(lambda: is_gone(rank))
        finally:
            engine.world._peers[1].process.kill()
            engine._cluster._abort()


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGINT, ENDLESS), (signal.SIGTERM, [])],
    ids=["Ctrl-C while generating", "SIGTERM while idle"],
)
def test_a_signal_does_not_wait_for_a_stopped_rank_or_leave_it(tiny, tmp_path, number, flags):
    with job([*script(tiny), *flags], tmp_path) as started:
        started.type("春")
        started.wait_until(lambda: started.stdout if flags else "tokens/s" in started.stderr)
        started.ranks()[1].suspend()
        started.process.send_signal(number)
        assert_all_end(started, shared_memory_files())
        assert "Traceback" not in started.stderr


def test_ctrl_c_while_an_engine_closes_ends_its_stopped_rank(tiny):
    engine = Engine(tiny.folder, model_parallel=2)
    rank = psutil.Process(engine.world._peers[1].process.pid)
    request = engine.submit("春", SamplingParams(max_new_tokens=-1, ignore_eos=True))
    rank.suspend()
    usual_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.alarm(1)
        with pytest.raises(KeyboardInterrupt):
            engine.close()
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, usual_handler)
    assert is_gone(rank)
    assert request.wait(60)  # so the step no longer spins in a sum


@pytest.mark.parametrize("name", ["none", "torchrun"])
def test_a_forked_child_neither_ends_the_ranks_nor_keeps_them_alive(tiny, tmp_path, name):
    (tmp_path / "forks.py").write_text(f"""
import os, sys, time
from mpengine import Engine, SamplingParams
engine = Engine({str(tiny.folder)!r}, model_parallel=2)
before = engine.generate(["春"], SamplingParams(seed=1))
if os.fork() == 0:
    sys.exit()  # runs all that is registered with atexit
assert os.wait()[1] == 0
assert engine.generate(["春"], SamplingParams(seed=1)) == before
if (child := os.fork()) == 0:
    os.setsid()
    time.sleep(600)
print("forked", child, os.getpid(), flush=True)
time.sleep(600)
""")
    with job([*launcher(name), tmp_path / "forks.py"], tmp_path, may_fork=False) as started:
        started.wait_until(lambda: started.stdout.endswith("\n"))
        child, parent = (psutil.Process(int(pid)) for pid in started.stdout.split()[1:])
        [other] = set(started.ranks()) - {child, parent}
        parent.kill()
        eventually(lambda: is_gone(other), PROMISED_SECONDS)
        assert "rank 0 died" in started.stderr
        assert not is_gone(child)


@pytest.mark.parametrize("transport", ["--shared-memory", "--no-shared-memory"])
def test_an_idle_prompt_outlasts_the_timeout_without_spinning(tiny, tmp_path, transport):
    with job([*script(tiny, "torchrun"), "--timeout", 2, transport], tmp_path) as started:
        started.type("春")
        started.wait_until(lambda: "tokens/s" in started.stderr)
        ranks = started.ranks()
        before = [sum(rank.cpu_times()[:2]) for rank in ranks]
        time.sleep(5)
        assert all(
            sum(r.cpu_times()[:2]) - used < 0.02 * 5 for r, used in zip(ranks, before, strict=True)
        )
        started.type("风")
        started.wait_until(lambda: started.stderr.count("tokens/s") == 2)


def test_a_lost_rank_fails_open_and_later_requests(tiny):
    with Engine(tiny.folder, model_parallel=2) as engine:
        request = engine.submit("春", SamplingParams(max_new_tokens=-1, ignore_eos=True))
        engine.world._peers[1].process.kill()
        for attempt in (request.results, lambda: engine.generate(["春"])):
            with pytest.raises(EngineError, match="rank 1 died"):
                attempt()
