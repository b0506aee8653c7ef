"""A request as the scheduler runs it: a generator that yields asks and is sent their outcomes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, NamedTuple

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.request import Request
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.window import Window
from mpengine.model.plan import Outcome, Query

if TYPE_CHECKING:
    from mpengine.decoding.speculation.speculator import Speculator


class Ask(NamedTuple):
    """Compute the tokens that a sequence lacks, and answer a query for each of its last few."""

    sequence: Sequence
    queries: list[Query]
    hidden_states: int = 0  # also give the final hidden states of this many last tokens
    is_draft: bool = False  # the draft model will do, since the real one will run the token again


# Each `yield` is a round: some asks go out, and an outcome for each comes back.
type Rounds[Returned] = Generator[list[Ask], list[Outcome], Returned]


def drafts_first[Asker](askers: list[Asker], is_drafting: Callable[[Asker], bool]) -> list[Asker]:
    """Those that go next. One ask for the real model would make a whole step real, so it waits."""
    return list(filter(is_drafting, askers)) or askers


class Job(ABC):
    drafts_chains = False  # each of its sequences can speculate beside other jobs' sequences

    def __init__(self, request: Request, window: Window, most_tokens: float, width: int) -> None:
        self.request = request
        self.window = window
        self.longest_sequence = int(min(window.size, most_tokens))
        self.width = width  # the sequences that it runs side by side; never grows
        self.sequences: dict[Sequence, None] = {}  # all that it holds, oldest first

    @abstractmethod
    def run(self, pool: BlockPool, speculator: Speculator) -> Rounds[None]:
        """A round with no asks lets the scheduler set the job aside while its stream is paused."""

    def on_cache_full(self) -> None:  # noqa: B027
        """Told when the sequences of one round do not fit in the whole cache together."""

    def hold(self, sequence: Sequence) -> Sequence:
        self.sequences[sequence] = None
        return sequence

    def drop(self, sequence: Sequence) -> None:
        sequence.rewind(0)
        del self.sequences[sequence]

    def release_cache(self) -> None:
        """The job can still go on: its sequences would be computed again."""
        for sequence in self.sequences:
            sequence.rewind(0)
