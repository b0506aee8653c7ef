"""scripts/train.py under real launchers, and the ways in which such a job ends."""

import json
import os
import signal

import pytest

from mpengine import train
from tests.runtime.jobs import job, launcher
from tests.support import ROOT, eventually, is_gone, run
from tests.training.runs import QUICK, assert_same_model, train_until

SCRIPT = ROOT / "scripts" / "train.py"


def flags(**options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def saved_step(output):
    record = output / "training.json"
    return json.loads(record.read_text())["step"] if record.exists() else 0


def test_two_replicas_under_deepspeed_finish_what_one_rank_began(
    tiny, song_folder, unbroken, tmp_path
):
    train_until(8, song_folder, tmp_path, model=tiny.folder, **QUICK)
    options = flags(output=tmp_path, model_parallel=1, precision="fp32", micro_batch_tokens=60)
    ended = run([*launcher("deepspeed"), SCRIPT, *options, "--resume", "--zero"])
    assert ended.returncode == 0, ended.stderr
    assert "2 replica(s) of 1 rank(s)" in ended.stderr
    assert_same_model(tmp_path, unbroken.output, tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "ending"), [("torchrun", signal.SIGINT), ("mpiexec", signal.SIGKILL)]
)
def test_a_run_on_two_ranks_is_stopped_and_resumed_on_one(
    name, ending, tiny, song_folder, tmp_path
):
    options = QUICK | {"model": tiny.folder, "steps": 150, "learning_rate": 1e-3}
    output = tmp_path / "broken"
    words = [*launcher(name), SCRIPT, "--data", *sorted(song_folder.iterdir())]
    with job([*words, *flags(output=output, **options)], tmp_path) as running:
        running.wait_until(lambda: saved_step(output))
        for process in running.family if ending == signal.SIGKILL else [running.process]:
            os.kill(process.pid, ending)
        eventually(lambda: all(map(is_gone, running.family)))
    assert 0 < saved_step(output) < 150
    if ending == signal.SIGINT:
        assert f"stopped at step {saved_step(output)}; --resume goes on" in running.stderr

    train(output=output, resume=True, precision="fp32", threads=1)
    train(sorted(song_folder.iterdir()), tmp_path / "whole", **options)
    assert_same_model(output, tmp_path / "whole", tolerance=1e-4)


def test_a_killed_rank_ends_the_run_with_its_name(tiny, song_folder, tmp_path):
    options = QUICK | {"model": tiny.folder, "steps": 100_000, "model_parallel": 2}
    output = tmp_path / "out"
    words = [*launcher("none"), SCRIPT, *flags(data=song_folder, output=output, **options)]
    with job(words, tmp_path) as running:
        running.wait_until((output / "training.json").exists)
        running.family[1].kill()
        assert running.process.wait(60) == 1
    assert running.stderr.splitlines()[-1] == "mpengine: error: rank 1 died"
