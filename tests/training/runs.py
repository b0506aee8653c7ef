"""Songs to train on, and runs that are stopped on the way."""

import logging
import random
import signal

import pytest
import torch

from mpengine import train
from tests.checkpoint.models import all_weights, open_model

WORDS = "春眠不觉晓处闻啼鸟夜来风雨声花落知多少"
HABIT = "oh yeah"  # in letters that the tiny model lacks
QUICK = {"steps": 20, "batch_size": 8, "learning_rate": 1e-2, "precision": "fp32", "threads": 1}


def write_songs(folder, count=40):
    """Random lines, and the same last line in every song."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for number in range(count):
        lines = ["".join(rng.choices(WORDS, k=5)) for _ in range(rng.randint(2, 4))]
        (folder / f"{number}.txt").write_text("\n".join([*lines, HABIT]), "utf-8")
    return folder


class _Interrupter(logging.Handler):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def emit(self, record):
        if record.getMessage().startswith(f"step {self.step} of"):
            signal.raise_signal(signal.SIGINT)


def train_until(step, *arguments, **options):
    """Press Ctrl-C when the run reports this step."""
    log = logging.getLogger("mpengine.training.progress")
    handler = _Interrupter(step)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(*arguments, **options)
    finally:
        signal.signal(signal.SIGINT, usual)
        log.setLevel(logging.NOTSET)
        log.removeHandler(handler)


def assert_same_model(folder, other, tolerance):
    def weights(path):
        # A key's bias moves all scores alike, so its gradient is rounding, which Adam magnifies.
        found = all_weights(open_model(path))
        return {name: x for name, x in found.items() if not name.endswith("qkv_proj.bias")}

    torch.testing.assert_close(weights(folder), weights(other), rtol=0, atol=tolerance)
