"""What a run shows while it goes on: a bar at a terminal, and lines in the log anywhere."""

import logging
import math
import sys
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from mpengine.training.folder import Measurement
from mpengine.training.parallel_model import StepSummary

_LOG_SECONDS = 60  # between two lines, where there is no bar
_MOST_LOSS = 700  # its exponential still fits in a float

_log = logging.getLogger(__name__)


def perplexity(loss: float) -> float:
    return math.exp(min(loss, _MOST_LOSS))


class TrainingProgress:
    def __init__(self, first_step: int, steps: int) -> None:
        self._first_step = first_step
        self._steps = steps
        self._tokens = 0
        self._started_at = self._logged_at = time.monotonic()
        console = Console(file=sys.stderr)
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("", total=steps, completed=first_step)

    def __enter__(self) -> Self:
        self._show_bar(True)
        return self

    def __exit__(self, *_: object) -> None:
        self._show_bar(False)

    def _show_bar(self, is_shown: bool) -> None:
        if is_shown:
            self._bar.start()
        elif not self._bar.disable:
            self._bar.stop()

    def advance(self, step: int, result: StepSummary) -> None:
        self._tokens += result.tokens
        elapsed = time.monotonic() - self._started_at
        seconds_left = elapsed * (self._steps - step) / (step - self._first_step)
        status = (
            f"loss {result.loss:.3f}, {self._tokens / elapsed:,.0f} tokens/s, "
            f"{timedelta(seconds=round(seconds_left))} left"
        )
        self._bar.update(self._task, completed=step, description=status)
        if self._bar.disable and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self.say(f"step {step} of {self._steps}: {status}")

    def show(self, measured: Measurement) -> None:
        parts = []
        if measured.training_loss is not None:
            parts.append(f"loss {measured.training_loss:.3f}")
        if measured.held_out_loss is not None:
            parts.append(f"held-out perplexity {perplexity(measured.held_out_loss):.2f}")
        if parts:
            self.say(f"step {measured.step} of {self._steps}: {', '.join(parts)}")

    def say(self, line: str) -> None:
        self._logged_at = time.monotonic()
        self._show_bar(False)
        _log.info("%s", line)
        self._show_bar(True)
