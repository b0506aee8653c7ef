"""Whether to guess ahead, from where and how far, by what steps have cost and guesses have gained.

Checking a few guessed tokens costs little more than one step, since both are bound by reading the
weights. The choice only ever changes the speed: a guess stands only if it is what was drawn anyway.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mpengine.model.plan import Plan

MOST_GUESSES = 5
LONGEST_MATCH = 6
_PROBE_ROUNDS = 32  # this often, try a choice that looks worse, in case that is out of date
_RETIMING_STEPS = 256


class Guesses(NamedTuple):
    depth: int
    from_model: bool = False  # the draft model, or else the text so far


NO_GUESSES = Guesses(0)


class _Prospect(NamedTuple):
    rate: float  # in tokens a second
    guesses: Guesses
    gain: float  # the tokens expected beyond a plain step's one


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
        matched, most = 1, min(LONGEST_MATCH, len(tokens) - at)
        while matched < most and backwards[at + matched] == backwards[matched]:
            matched += 1
        if matched > best:
            best, best_at = matched, at
    return Lookup(best, (tokens[-best_at:] * MOST_GUESSES)[:MOST_GUESSES] if best else [])


class Drafting:
    """For jobs of one width: a step has that many rows, and as many more for each guess."""

    def __init__(self, width: int, has_draft_model: bool) -> None:
        self._width, self._has_draft_model, self._rounds = width, has_draft_model, 0
        self._seconds: dict[int, float] = {}  # of a step by its widths; 0 stands for a draft step
        self._first_timings: defaultdict[int, list[float]] = defaultdict(list)
        self._steps = 0
        self._model_hits = 0.85
        self._text_hits = [0.0, 0.05, 0.15, 0.3, 0.4, 0.5, 0.7]  # by the length of the match
        self._text_worth = 1.0  # the share of what those hits promise that has been gained
        self._chosen, self._promised = NO_GUESSES, 0.0

    @property
    def is_hopeless(self) -> bool:
        """Steps are so bound by arithmetic that guesses would not pay for the search for them."""
        return 1 in self._seconds and self._seconds.get(2, 0) > 1.6 * self._seconds[1]

    def observe(self, plan: Plan, seconds: float) -> None:
        rows = sum(len(segment.tokens) for segment in plan.segments)
        if not rows or rows != len(plan.queries()):  # a prefill
            return
        widths = 0 if plan.is_draft else max(1, round(rows / self._width))
        self._steps += 1
        if self.is_hopeless and self._steps % _RETIMING_STEPS == 0:
            del self._seconds[2]
        if widths not in self._seconds:  # the first steps of a shape also record it
            self._first_timings[widths].append(seconds)
            if len(self._first_timings[widths]) == 3:
                self._seconds[widths] = min(self._first_timings.pop(widths))
            return
        known = self._seconds[widths]
        # Slow to believe a slow step, which is mostly another program's doing.
        trust = 0.5 if seconds < known else 0.1
        change = 1 + (min(seconds / known, 1.3) - 1) * trust
        for other in self._seconds:  # much of it is the machine's, and holds for every size
            self._seconds[other] *= change if other == widths else change**0.6

    def record_text(self, matched: int, hit: bool) -> None:
        self._text_hits[matched] += (hit - self._text_hits[matched]) * 0.08

    def record_model(self, hit: bool) -> None:
        self._model_hits += (hit - self._model_hits) * 0.02

    def record_gain(self, levels: int) -> None:
        """What the latest choice gained for beams, which must all be right to gain anything."""
        surprise = (levels - self._promised) / max(self._chosen.depth, 1)
        if self._chosen.from_model:
            self._model_hits = min(max(self._model_hits + 0.06 * surprise, 0), 0.98)
        elif self._chosen.depth:
            self._text_worth = min(max(self._text_worth + 0.15 * surprise, 0), 1)
        else:  # or it would never be tried again
            self._text_worth += (1 - self._text_worth) * 0.01

    def choose(self, matches: list[int], most: int) -> Guesses:
        """`matches`: for each text to go on, how many of its last tokens have occurred before."""
        self._rounds += 1
        best = _Prospect(0, NO_GUESSES, 0)
        if 1 in self._seconds and self._rounds % (2 * _PROBE_ROUNDS):
            best = self._weigh(matches, min(most, MOST_GUESSES))
        _, self._chosen, self._promised = best
        return self._chosen

    def _weigh(self, matches: list[int], most: int) -> _Prospect:
        chances = (
            sum(self._text_hits[min(matched + i, LONGEST_MATCH)] for matched in matches if matched)
            / len(matches)
            for i in range(most if any(matches) else 0)
        )
        best = max(self._prospects(chances, False))
        if not self._has_draft_model:
            return best
        drafted = list(self._prospects([self._model_hits] * most, True))
        if self._rounds % _PROBE_ROUNDS == 0:
            return drafted[min(max(drafted).guesses.depth + 1, len(drafted) - 1)]
        return max(best, *drafted)

    def _prospects(self, chances: Iterable[float], from_model: bool) -> Iterator[_Prospect]:
        """For each depth from 0, up to the first that has not been timed."""
        check, gain, all_hit = self._seconds[1], 0.0, 1.0 if from_model else self._text_worth
        each = self._seconds.get(0, 0) if from_model else 0
        yield _Prospect(1 / check, NO_GUESSES, 0)
        for depth, chance in enumerate(chances, 1):
            all_hit *= chance
            gain += all_hit
            check = max(check * 1.02, self._seconds.get(depth + 1, 0))
            yield _Prospect((1 + gain) / (check + depth * each), Guesses(depth, from_model), gain)
            if depth + 1 not in self._seconds:
                return
