"""A request as the scheduler runs it: a generator that asks for steps and gets their outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple, TypeAlias

from mpengine.decoding.blocks import BlockPool, blocks_for
from mpengine.decoding.drafting import Drafting
from mpengine.decoding.request import Request
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.window import Window
from mpengine.model.plan import Outcome, Query


class Ask(NamedTuple):
    """Run the sequence's uncached tokens, and answer a query for each of its last few."""

    sequence: Sequence
    queries: list[Query]
    wants_hidden: bool = False
    is_draft: bool = False  # the draft model will do, since the token will be run again


Steps: TypeAlias = Generator[list[Ask], list[Outcome], None]


class Job(ABC):
    width = 1  # places that it takes in the batch; may shrink as it runs
    spare = 0  # sequences that it holds beside those
    guess_width = 1  # rows that one more guess adds to its step
    guess_blocks = 0  # that its guesses may hold, beside its sequences' own
    # Set by its scheduler. With others in the batch, the rows are better spent on them.
    drafting: Drafting
    may_guess = False

    def __init__(self, request: Request, window: Window, most_tokens: float) -> None:
        self.request, self.window = request, window
        self.blocks_each = blocks_for(int(min(window.size, most_tokens)))
        self._sequences: set[Sequence] = set()

    @property
    def blocks(self) -> int:
        """The most that it can come to hold. Admitting by this, no job ever waits midway."""
        return (self.width + self.spare) * self.blocks_each + self.guess_blocks

    @abstractmethod
    def run(self, pool: BlockPool) -> Steps: ...

    def wait_for_reader(self) -> Steps:
        """Asks for nothing while a stream's reader lags. The cache may be taken away meanwhile."""
        if self.request.is_paused:
            yield []

    def hold(self, sequence: Sequence) -> Sequence:
        self._sequences.add(sequence)
        return sequence

    def drop(self, sequence: Sequence) -> None:
        sequence.forget_after(0)
        self._sequences.remove(sequence)

    def release_cache(self) -> None:
        """The job can still go on: its sequences would be computed again."""
        for sequence in self._sequences:
            sequence.forget_after(0)
