"""One sample under a constraint, written a line at a time as the best of several candidates.

A mask forces the tones, the rhyme and the line's end, but the model wrote the line's start without
knowing of them. How much probability the masks had to discard tells how far it was forced, so the
least forced line is the one that the model would have ended that way by itself.

A candidate goes on into any fixed text after its line. There the masks leave one token, so the same
measure tells how likely the candidate makes that text. Forced tokens are all scored in one step.
"""

from mpengine.decoding.constraint import Constraint
from mpengine.decoding.continuation import Continuation
from mpengine.decoding.job import Ask, Job, Rounds
from mpengine.decoding.request import Chunk
from mpengine.decoding.sequence import Sequence
from mpengine.model.plan import Candidates

# The weight of the words' own likelihood, for each token. More gives smoother and blander lines.
FLUENCY = 0.7
_TOKENS_AHEAD = 16  # of the fixed text after a line: about two more lines
_MOST_TOKENS_SKIPPED = 256  # in one round, so that a long template does not hold up other jobs
_DEAD_END_LOGPROB = -1e9  # puts a candidate that cannot go on behind any that can


def _constraint_of(text: Continuation) -> Constraint:
    assert text.constraint
    return text.constraint


def skip_forced_tokens(job: Job, sequence: Sequence, text: Continuation) -> Rounds[int]:
    """Add the tokens that leave the model no choice, with no step for each. Returns how many."""
    count = 0
    while (token := text.token_to_skip) is not None:
        chunk = text.add(token)
        if chunk.token_ids:
            job.request.emit(chunk)
        sequence.append(token)
        sequence.accept()
        count += 1
        if count % _MOST_TOKENS_SKIPPED == 0:
            yield [Ask(sequence, [])]
    return count


class _Candidate:
    """One attempt at the next line."""

    def __init__(self, number: int, sequence: Sequence, text: Continuation) -> None:
        self._number = number
        self.sequence = sequence
        self.text = text
        text.constraint = _constraint_of(text).for_candidate(number)
        self.chunks: list[Chunk] = []
        self._lines_before = _constraint_of(text).lines_written
        self._at_line_end: Constraint | None = None
        self._line_tokens = 0
        self._unscored: list[Chunk] = []  # of the forced tokens in the round under way
        self._allowed_logprob = 0.0  # the log of the probability that the masks left
        self._logprob = 0.0  # of its tokens, among those that were allowed

    def ask(self) -> Ask | None:
        """Scores the forced tokens that come next, and draws the token after them. None if done."""
        queries = []
        while self._goes_on():
            if self._unscored:
                self.sequence.append(*self._unscored[-1].token_ids)
            token = _constraint_of(self.text).forced_token
            if token is None:
                queries.append(self.text.sampling_query(self._number))
                break
            queries.append(self.text.scoring_query(token))
            self._unscored.append(self.text.add(token))
            self._note_token()
            if not self.sequence.room:  # the queries cannot reach back across a cut of the window
                break
        return Ask(self.sequence, queries) if queries else None

    def _goes_on(self) -> bool:
        if self.text.finish_reason or self.text.is_prompting:
            return False
        if self._at_line_end is None:
            return True
        tokens_ahead = len(self.chunks) + len(self._unscored) - self._line_tokens
        return tokens_ahead < _TOKENS_AHEAD and _constraint_of(self.text).forced_token is not None

    def _note_token(self) -> None:
        if self._at_line_end is None:
            self._line_tokens += 1
            constraint = _constraint_of(self.text)
            if constraint.lines_written > self._lines_before:
                self._at_line_end = constraint

    def add(self, answers: list[Candidates]) -> None:
        for chunk, answer in zip(self._unscored, answers, strict=False):
            self.chunks.append(self.text.with_scores(chunk, answer.logits[0], answer.alternatives))
            self._allowed_logprob += answer.logits[0]
        drawn = answers[len(self._unscored) :]
        self._unscored = []
        if drawn:
            self._add_drawn(*drawn)
        if not self.text.finish_reason:
            self.sequence.append(*self.chunks[-1].token_ids)

    def _add_drawn(self, answer: Candidates) -> None:
        self.chunks.append(self.text.add_best(answer))
        self._note_token()
        if answer.ids:
            self._allowed_logprob += answer.log_mass
            self._logprob += answer.scores[0]
        else:
            self._allowed_logprob += _DEAD_END_LOGPROB

    def merit(self) -> float:
        cost = self._at_line_end.last_line_cost() if self._at_line_end else 0.0
        return self._allowed_logprob + FLUENCY * self._logprob / self._line_tokens - cost


def write_lines(
    job: Job, sequence: Sequence, text: Continuation, line_candidates: int
) -> Rounds[None]:
    while True:
        skipped = yield from skip_forced_tokens(job, sequence, text)
        if text.finish_reason:
            break
        count = line_candidates if _constraint_of(text).has_choice else 1
        if skipped and count > 1:  # or each candidate would compute them
            yield [Ask(sequence, [])]
        candidates = [
            _Candidate(number, job.hold(sequence.fork()), text.fork()) for number in range(count)
        ]
        job.drop(sequence)

        while asks := {candidate: ask for candidate in candidates if (ask := candidate.ask())}:
            outcomes = yield list(asks.values())
            for candidate, outcome in zip(asks, outcomes, strict=True):
                candidate.add(outcome.answers)

        best = max(candidates, key=_Candidate.merit) if count > 1 else candidates[0]
        for candidate in candidates:
            if candidate is not best:
                job.drop(candidate.sequence)
        sequence = best.sequence
        sequence.accept()
        text = best.text
        for chunk in best.chunks:
            job.request.emit(chunk)
    job.drop(sequence)
