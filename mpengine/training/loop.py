"""The training loop: steps, measurements and checkpoints, until the end or a reason to stop."""

import math
import signal
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from torch import Tensor

from mpengine.errors import EngineError
from mpengine.runtime.launch import STOP_SIGNALS
from mpengine.runtime.world import World
from mpengine.text.tokenizer import Tokenizer
from mpengine.training.batches import Example
from mpengine.training.curve import write_curve
from mpengine.training.dataset import Dataset
from mpengine.training.folder import Measurement, Record, RunFolder
from mpengine.training.parallel_model import ParallelModel
from mpengine.training.prefetch import prefetching, workers_for
from mpengine.training.progress import TrainingProgress
from mpengine.training.sample import write_sample

_CHECKPOINT_SECONDS = 600  # the most work that a crash can lose, beside one step
_SAMPLE_SECONDS = 30


class DivergedError(EngineError):
    """The loss or the gradient is no longer a number."""


class Loop:
    """Keeps `record` as it is on disk: only a checkpoint changes it."""

    def __init__(
        self,
        model: ParallelModel,
        dataset: Dataset,
        tokenizer: Tokenizer,
        folder: RunFolder,
        record: Record,
    ) -> None:
        self.record = record
        self._model = model
        self._dataset = dataset
        self._tokenizer = tokenizer
        self._folder = folder
        self._step = record.step
        self._tokens = record.tokens
        self._losses: list[float] = []  # since the last measurement
        self._saved_at = self._sampled_at = time.monotonic()
        self._progress = TrainingProgress(record.step, record.plan.steps)

    def run(self, stop_signals: list[int]) -> None:
        """Returns at the plan's end, or after a checkpoint once `stop_signals` is not empty."""
        plan = self.record.plan
        steps = range(self._step, plan.steps)
        workers = workers_for(self._model.setup.options.device)
        with prefetching(self._examples_of, steps, workers) as batches, self._progress:
            if not self.record.history:
                self.record.history.append(self._measure())
                self._folder.commit(self.record)
            while self._step < plan.steps and not stop_signals:
                self._take_step(next(batches))
                if plan.evaluates_at(self._step):
                    self._save(self._measure())
                    self._show_sample()
                elif time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS:
                    self._save(None)
            if self._step > self.record.step:
                self._progress.say(f"saving step {self._step}; interrupt again to leave without")
                self._save(None)

    def _examples_of(self, step: int) -> list[Example]:
        batch_size = self.record.plan.batch_size
        return self._dataset.stream.take(step * batch_size, batch_size)

    def _take_step(self, examples: list[Example]) -> None:
        plan = self.record.plan
        self._step += 1
        seed = f"{self._dataset.seed} {self._step}"
        result = self._model.step(examples, plan.rate_at(self._step), seed)
        if not result.is_finite:
            raise self._diverged()
        self._losses.append(result.loss)
        self._tokens += result.tokens
        self._progress.advance(self._step, result)

    def _diverged(self) -> DivergedError:
        rate = self.record.plan.learning_rate
        return DivergedError(
            f"the loss became NaN or infinite at step {self._step}: "
            f"try a learning rate lower than {rate:g}"
        )

    def _measure(self) -> Measurement:
        held_out = self._dataset.held_out
        measured = Measurement(
            step=self._step,
            training_loss=statistics.fmean(self._losses) if self._losses else None,
            held_out_loss=self._model.mean_loss(held_out) if held_out else None,
        )
        if not math.isfinite(measured.held_out_loss or 0.0):
            raise self._diverged()
        self._losses.clear()
        self._progress.show(measured)
        return measured

    def _save(self, measured: Measurement | None) -> None:
        def states() -> Iterator[tuple[str, dict[str, Tensor]]]:
            for name in sorted(self._model.setup.trained):
                state = self._model.state(name)
                if not all(tensor.isfinite().all() for tensor in state.values()):
                    raise self._diverged()
                yield name, state

        self._folder.save(self._step, states())
        history = self.record.history + ([measured] if measured else [])
        changes = {
            "step": self._step,
            "best_step": _best_step(history) or self._step,
            "tokens": self._tokens,
            "history": history,
        }
        self.record = self.record.model_copy(update=changes)
        self._folder.commit(self.record)
        write_curve(self._folder.path, history)
        self._saved_at = time.monotonic()

    def _show_sample(self) -> None:
        is_last = self._step == self.record.plan.steps
        if is_last or time.monotonic() - self._sampled_at > _SAMPLE_SECONDS:
            self._progress.say(f"sample: {write_sample(self._model, self._tokenizer, self._step)}")
            self._sampled_at = time.monotonic()


def _best_step(history: list[Measurement]) -> int | None:
    """The trained step with the lowest held-out loss, if any has one."""
    losses = {
        point.step: point.held_out_loss
        for point in history
        if point.step and point.held_out_loss is not None
    }
    return min(losses, key=losses.__getitem__, default=None)


@contextmanager
def deferring_signals(world: World) -> Iterator[list[int]]:
    """A signal to stop is noted, and takes effect on the way out. A second Ctrl-C acts at once.

    A launcher may pass one Ctrl-C on several times, so those of the first second count as one.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    first_at = math.inf

    def note(number: int, _frame: FrameType | None) -> None:
        nonlocal first_at
        world.watchdog.hurry()  # or a stopped rank would hold up the step for the whole timeout
        if number == signal.SIGINT and time.monotonic() > first_at + 1:
            received.clear()
            raise KeyboardInterrupt
        first_at = min(first_at, time.monotonic())
        received.append(number)

    watched = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, note) for number in watched}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
