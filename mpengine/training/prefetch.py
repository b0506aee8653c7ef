"""Each step's examples, made ahead by other processes where a GPU would otherwise wait for them."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection

from mpengine.errors import EngineError
from mpengine.runtime.launch import STOP_SIGNALS
from mpengine.training.batches import Example

_MOST_WORKERS = 6  # which keep an H100 busy with a small model


def workers_for(device: str | None) -> int:
    """On a CPU, the cores are better spent on the step itself."""
    return min(len(os.sched_getaffinity(0)) // 2, _MOST_WORKERS) if device == "cuda" else 0


@contextmanager
def prefetching(
    examples_of: Callable[[int], list[Example]], steps: range, workers: int
) -> Iterator[Iterator[list[Example]]]:
    """Gives the steps' examples in order. The workers take the steps in turn."""
    if not workers:
        yield map(examples_of, steps)
        return
    forking = multiprocessing.get_context("fork")  # so that the songs need not be sent
    readers: list[Connection] = []
    with ExitStack() as cleanup:
        for first in range(workers):
            reader, writer = forking.Pipe(duplex=False)
            readers.append(cleanup.enter_context(reader))
            made = map(examples_of, steps[first::workers])
            process = forking.Process(target=_send_all, args=(made, writer, readers))
            with writer:
                process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
        yield (_receive(readers[index % workers]) for index in range(len(steps)))


def _send_all(made: Iterator[list[Example]], writer: Connection, readers: list[Connection]) -> None:
    """A full pipe holds the worker back, and a broken one ends it when rank 0 has been killed."""
    for number in STOP_SIGNALS:  # rank 0 finishes its step first
        signal.signal(number, signal.SIG_IGN)
    for reader in readers:
        reader.close()
    with suppress(BrokenPipeError):
        for examples in made:
            writer.send(examples)


def _receive(reader: Connection) -> list[Example]:
    try:
        return reader.recv()
    except (EOFError, OSError):
        raise EngineError("a process that prepares the examples died: --resume goes on") from None
