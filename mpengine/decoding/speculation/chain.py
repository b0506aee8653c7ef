"""Speculation for one sample: a chain of draft tokens, accepted up to the first that is wrong.

Where the draft model hesitates, its runner-up goes into the same step, as a leaf beside the chain.
"""

from typing import NamedTuple

from mpengine.decoding.continuation import Continuation
from mpengine.decoding.job import Ask, Job, Rounds
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.speculation.drafter import Drafter
from mpengine.decoding.speculation.guesses import Guess, guessing, read_guess
from mpengine.decoding.speculation.lookup import Match, TokenLookup
from mpengine.decoding.speculation.policy import Policy, Proposal
from mpengine.model.plan import Candidates, Query


class _Leaf(NamedTuple):
    place: int  # of the draft token that it stands beside
    token: int
    query: Query


class ChainDrafter(Drafter[list[Candidates]]):
    """Leaves the accepted draft tokens in the sequence, and never changes the text."""

    def __init__(self, job: Job, sequence: Sequence, text: Continuation) -> None:
        self._job = job
        self._sequence = sequence
        self._text = text
        self._lookup = TokenLookup()
        self._indexed_cuts = 0  # `sequence.cuts` when the lookup was started

        # Of the round under way.
        self._match = Match(0)
        self._guesses: list[Guess] = []  # the draft model's
        self._draft_tokens: list[int] = []
        self._queries: list[Query] = []  # as plain decoding would make them, were all accepted
        self._leaves: list[_Leaf] = []
        self._answers: list[Candidates] = []

    def is_ready(self) -> bool:
        return self._sequence.computed == self._sequence.tokens.length - 1

    def propose(self, policy: Policy) -> Rounds[None]:
        self._update_lookup()
        self._match = self._lookup.longest_match()
        # Never across a cut of the window, whose place must depend on the true tokens alone.
        proposal = policy.choose([self._match.length], most_depth=self._sequence.room)
        self._guesses = []
        self._draft_tokens = []
        self._queries = [self._text.sampling_query()]
        self._leaves = []
        if proposal.from_model:
            yield from self._draft_with_model(policy, proposal)
        elif proposal.depth:
            text = self._text.fork()
            for token in self._lookup.following(self._match, proposal.depth):
                if not self._extend(text, token):
                    break

    def _draft_with_model(self, policy: Policy, proposal: Proposal) -> Rounds[None]:
        text = self._text.fork()
        all_accepted = 1.0  # the chance of it
        while self._sequence.room and policy.drafts_on(proposal, self._rows, all_accepted):
            query = self._queries[-1]
            [outcome] = yield [Ask(self._sequence, [guessing(query)], is_draft=True)]
            guess = read_guess(query, outcome.answers[0])
            if guess is None:
                return
            self._guesses.append(guess)
            chance, runner_up_chance = policy.guess_rates.chances(guess)
            leaf_gain = all_accepted * runner_up_chance
            if guess.runner_up is not None and policy.adds_leaf(self._rows + 1, leaf_gain):
                self._add_leaf(text.fork(), guess.runner_up)
            if not self._extend(text, guess.token):
                return
            all_accepted *= chance

    @property
    def _rows(self) -> int:
        """That the draft adds to the real step."""
        return len(self._draft_tokens) + len(self._leaves)

    def _extend(self, text: Continuation, token: int) -> bool:
        """False if it cannot be drafted. Nothing follows a text's last token, so it is not run."""
        if not self._queries[-1].allows(token):
            return False
        text.add(token)
        if text.finish_reason:
            return False
        self._sequence.append(token)
        self._draft_tokens.append(token)
        self._queries.append(text.sampling_query())
        return True

    def _add_leaf(self, text: Continuation, token: int) -> None:
        text.add(token)
        if not text.finish_reason:
            self._leaves.append(_Leaf(len(self._draft_tokens), token, text.sampling_query()))

    def _update_lookup(self) -> None:
        if self._indexed_cuts != self._sequence.cuts:
            self._indexed_cuts = self._sequence.cuts
            self._lookup = TokenLookup()
        tokens = self._sequence.tokens
        self._lookup.extend(tokens.between(len(self._lookup.tokens), tokens.length))

    def verify(self) -> Rounds[list[Candidates]]:
        """The real answers: one for each accepted draft token, and then the one that follows."""
        sequence = self._sequence
        start = sequence.tokens.length - len(self._draft_tokens)
        leaf_asks = [
            Ask(self._job.hold(sequence.branch(leaf.token, start + leaf.place)), [leaf.query])
            for leaf in self._leaves
        ]
        chain, *leaf_outcomes = yield [Ask(sequence, self._queries), *leaf_asks]

        accepted = 0
        for token, answer in zip(self._draft_tokens, chain.answers, strict=False):
            if answer.ids != [token]:
                break
            accepted += 1
        if accepted < len(self._draft_tokens):
            sequence.truncate(start + accepted)
        self._answers = chain.answers[: accepted + 1]
        for leaf, ask, outcome in zip(self._leaves, leaf_asks, leaf_outcomes, strict=True):
            if leaf.place == accepted and chain.answers[accepted].ids == [leaf.token]:
                sequence.swap(ask.sequence)
                self._answers += outcome.answers
            self._job.drop(ask.sequence)
        return self._answers

    def report(self, policy: Policy) -> None:
        if self._match.length:
            looked_up = self._lookup.tokens[self._match.end]
            policy.report_lookup(self._match.length, self._answers[0].ids == [looked_up])
        for guess, answer in zip(self._guesses, self._answers, strict=False):
            is_right = answer.ids == [guess.token]
            policy.report_model(is_right)
            policy.guess_rates.report(guess, answer.ids)
            if not is_right:
                break
