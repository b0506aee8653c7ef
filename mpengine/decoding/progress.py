"""How far the steps have got with a job's latest round of asks."""

import numpy as np

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.job import Ask, Job, Rounds
from mpengine.model.plan import Outcome

# Beyond those for its tokens, a segment may need a copy of a shared block, and a block for the
# token that a GPU runs ahead.
_MOST_EXTRA_BLOCKS = 2


class OpenAsk:
    """An ask, which may take several steps, and may lose its cache between them."""

    __slots__ = (
        "end", "first_output", "is_draft", "parts", "queries", "run", "sequence", "wants_hidden",
    )  # fmt: skip

    def __init__(self, run: "Run", ask: Ask) -> None:
        sequence, queries, hidden_states, self.is_draft = ask
        self.run = run
        self.sequence = sequence
        self.queries = queries
        self.wants_hidden = hidden_states > 0
        self.parts: list[Outcome] = []  # from the steps so far
        self.end = sequence.tokens.length
        # The first position that has yet to give its output. The tokens before it are run for their
        # keys and values alone, which the prefix cache may have. The last token always runs.
        self.first_output = self.end - (hidden_states or len(queries) or 1)
        if sequence.computed > self.first_output:
            sequence.rewind(self.first_output)

    def record(self, outcome: Outcome) -> None:
        """Take in the outcome of the segment that has just run."""
        computed = self.sequence.computed
        if computed <= self.first_output:
            return
        if self.wants_hidden:
            outcome = Outcome(outcome.answers, outcome.hidden[self.first_output - computed :])
        self.parts.append(outcome)
        self.first_output = computed
        if computed == self.end:
            del self.run.unanswered[self]

    def outcome(self) -> Outcome:
        if len(self.parts) == 1:
            return self.parts[0]
        answers = [answer for part in self.parts for answer in part.answers]
        return Outcome(answers, np.concatenate([part.hidden for part in self.parts]))

    def missing_blocks(self) -> int:
        return self.sequence.missing_blocks(self.first_output)


class Run:
    """A job in the scheduler's hands."""

    def __init__(self, job: Job, rounds: Rounds[None], pool: BlockPool, ticket: int) -> None:
        self.job = job
        self.request = job.request
        self._rounds = rounds
        self._pool = pool
        self.asks: list[OpenAsk] = []
        self.unanswered: dict[OpenAsk, None] = {}  # in the order of `asks`
        self.has_started = False
        self.counts_cached_tokens = True  # whatever it finds in the cache is another request's
        self._preempted_blocks = 0  # that it held when it was preempted in this round

        # For admission.
        self.ticket = ticket  # its place in the queue: the lowest is first
        self.rounds_run = 0  # since it was last admitted
        self.rounds_waited = 0
        self.was_overtaken = False

    @property
    def is_paused(self) -> bool:
        return not self.asks and self.request.is_paused

    def is_drafting(self) -> bool:
        return bool(self.asks) and self.asks[0].is_draft

    def resume(self) -> None:
        """Give the job its outcomes, and take its next asks."""
        try:
            if self.has_started:
                self.counts_cached_tokens = False
                asks = self._rounds.send([ask.outcome() for ask in self.asks])
            else:
                self.has_started = True
                asks = next(self._rounds)
        except StopIteration:
            self.close()
        except Exception as error:  # a fault in one job's own decisions spares the other jobs
            self.close(error)
        else:
            self.asks = [OpenAsk(self, ask) for ask in asks]
            self.unanswered = dict.fromkeys(self.asks)
            self.rounds_run += 1
            self._preempted_blocks = 0

    def close(self, error: Exception | None = None) -> None:
        """Free all that the job holds, and only then tell its caller."""
        self.job.release_cache()
        self.job.sequences.clear()
        self._rounds.close()
        self.asks = []
        self.unanswered = {}
        self.request.finish(error)

    def preempt(self) -> None:
        """Take the job's cache away. It loses no text, only the time to compute the cache again."""
        used_before = self._pool.used
        self.job.release_cache()
        self._preempted_blocks = max(self._preempted_blocks, used_before - self._pool.used)
        self.counts_cached_tokens = False

    def missing_blocks(self) -> int:
        """About how many more blocks this round takes. A job's sequences share most of them."""
        longest = max((ask.missing_blocks() for ask in self.unanswered), default=0)
        return max(longest, self._preempted_blocks)

    def make_room_for(self, starved: OpenAsk) -> None:
        """For a job that has the cache to itself, and still does not fit: its sequences take turns.

        The first to lose their blocks are those that this round has no more use for.
        """
        wanted_for_one = starved.sequence.missing_blocks(reusable_tokens=0) + _MOST_EXTRA_BLOCKS
        wanted_for_all = wanted_for_one + sum(
            max(1, ask.missing_blocks()) for ask in self.unanswered if ask is not starved
        )

        in_round = {ask.sequence for ask in self.asks}
        idle = [sequence for sequence in self.job.sequences if sequence not in in_round]
        for sequence in idle:
            if self._pool.available < wanted_for_all:
                sequence.rewind(0)
        if self._pool.available >= wanted_for_one:
            return

        self.job.on_cache_full()
        for ask in reversed(self.asks):
            if ask not in self.unanswered and self._pool.available < wanted_for_all:
                ask.sequence.rewind(0)
        for ask in reversed(self.unanswered):
            if ask is not starved and self._pool.available < wanted_for_one:
                ask.sequence.rewind(0)
