"""Whether to guess ahead, from where and how far, by what steps have cost and guesses have gained.

Checking a few guessed tokens costs little more than one step, since both are bound by reading the
weights. The choice only ever changes the speed: a guess stands only if it is what was drawn anyway.
"""

from typing import NamedTuple

from mpengine.model.plan import Plan

MOST_GUESSES = 5
_LONGEST_MATCH = 6
_PROBE_ROUNDS = 32  # this often, try a choice that looks worse, in case that is out of date


class Guesses(NamedTuple):
    from_text: list[int]
    from_model: int = 0  # how many to ask the draft model for


class Lookup(NamedTuple):
    """What followed the longest earlier occurrence of the text's end."""

    matched: int
    following: list[int]


def look_up(tokens: list[int]) -> Lookup:
    backwards, best, best_at, at = tokens[::-1], 0, 0, 0
    for _ in range(16):  # occurrences of the last token, newest first
        try:
            at = backwards.index(backwards[0], at + 1)
        except ValueError:
            break
        matched, most = 1, min(_LONGEST_MATCH, len(tokens) - at)
        while matched < most and backwards[at + matched] == backwards[matched]:
            matched += 1
        if matched > best:
            best, best_at = matched, at
    return Lookup(best, (tokens[-best_at:] * MOST_GUESSES)[:MOST_GUESSES] if best else [])


class Drafting:
    def __init__(self, is_on: bool, has_draft_model: bool) -> None:
        self._is_on, self._has_draft_model = is_on, has_draft_model
        self._is_alone, self._rounds = False, 0
        self._seconds: dict[int, float] = {}  # of a step by its rows; 0 stands for a draft step
        self._recorded: set[int] = set()
        self._model_hits = 0.85
        self._text_hits = [0.0, 0.05, 0.15, 0.3, 0.4, 0.5, 0.7]  # by the length of the match

    @property
    def is_active(self) -> bool:
        """With others in the batch, the rows are better spent on them."""
        return self._is_on and self._is_alone

    def observe(self, plan: Plan, seconds: float, is_alone: bool) -> None:
        self._is_alone = is_alone and len(plan.segments) == 1
        if self._is_alone and len(plan.segments[0].tokens) == len(plan.segments[0].queries):
            rows = 0 if plan.is_draft else len(plan.segments[0].tokens)
            if rows not in self._recorded:  # the first step of a shape also records it
                self._recorded.add(rows)
                return
            known = self._seconds.get(rows, seconds)
            # Slow to believe a slow step, which is mostly another program's doing.
            self._seconds[rows] = known + (min(seconds, 1.3 * known) - known) * (
                0.5 if seconds < known else 0.1
            )

    def record_text(self, matched: int, hit: bool) -> None:
        self._text_hits[matched] += (hit - self._text_hits[matched]) * 0.08

    def record_model(self, hit: bool) -> None:
        self._model_hits += (hit - self._model_hits) * 0.02

    def choose(self, lookup: Lookup, most: int) -> Guesses:
        self._rounds += 1
        if 1 not in self._seconds or self._rounds % (2 * _PROBE_ROUNDS) == 0:
            return Guesses([])
        most = min(most, MOST_GUESSES)
        matches = range(lookup.matched, lookup.matched + most) if lookup.matched else ()
        chances = [self._text_hits[min(matched, _LONGEST_MATCH)] for matched in matches]
        text_rate, from_text = self._best(chances, 0)
        if self._has_draft_model:
            model_rate, from_model = self._best([self._model_hits] * most, self._seconds.get(0, 0))
            if self._rounds % _PROBE_ROUNDS == 0:
                return Guesses([], min(from_model + 1, most))
            if model_rate > text_rate:
                return Guesses([], from_model)
        return Guesses(lookup.following[:from_text])

    def _best(self, chances: list[float], seconds_a_guess: float) -> tuple[float, int]:
        """The best rate in tokens a second, and the number of guesses that gives it."""
        check, expected, all_hit = self._seconds[1], 1.0, 1.0
        best = 1 / check, 0
        for count, chance in enumerate(chances, 1):
            all_hit *= chance
            expected += all_hit
            check = max(check * 1.02, self._seconds.get(count + 1, 0))
            best = max(best, (expected / (check + count * seconds_a_guess), count))
        return best
