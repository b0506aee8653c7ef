"""Whether to guess ahead, from where and how far, by what steps have cost and guesses have gained.

Checking a few guessed tokens costs little more than one step, since both are bound by reading the
weights. The choice only ever changes the speed: a guess stands only if it is what was drawn anyway.
"""

from typing import NamedTuple

from mpengine.model.plan import Plan

MOST_GUESSES = 5
LONGEST_MATCH = 6
_PROBE_ROUNDS = 32  # this often, try a choice that looks worse, in case that is out of date


class Guesses(NamedTuple):
    depth: int
    from_model: bool = False  # the draft model, or else the text so far


NO_GUESSES = Guesses(0)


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
        self._recorded: set[tuple[int, bool]] = set()
        self._model_hits = 0.85
        self._text_hits = [0.0, 0.05, 0.15, 0.3, 0.4, 0.5, 0.7]  # by the length of the match

    def observe(self, plan: Plan, seconds: float) -> None:
        rows = sum(len(segment.tokens) for segment in plan.segments)
        if not rows or rows != len(plan.queries()):  # a prefill
            return
        if (rows, plan.is_draft) not in self._recorded:  # the first step of a shape also records it
            self._recorded.add((rows, plan.is_draft))
            return
        widths = 0 if plan.is_draft else max(1, round(rows / self._width))
        known = self._seconds.get(widths, seconds)
        # Slow to believe a slow step, which is mostly another program's doing.
        trust = 0.5 if seconds < known else 0.1
        self._seconds[widths] = known + (min(seconds, 1.3 * known) - known) * trust

    def record_text(self, matched: int, hit: bool) -> None:
        self._text_hits[matched] += (hit - self._text_hits[matched]) * 0.08

    def record_model(self, hit: bool) -> None:
        self._model_hits += (hit - self._model_hits) * 0.02

    def choose(self, matches: list[int], most: int) -> Guesses:
        """`matches`: for each text to go on, how many of its last tokens have occurred before."""
        self._rounds += 1
        if 1 not in self._seconds or self._rounds % (2 * _PROBE_ROUNDS) == 0:
            return NO_GUESSES
        most = min(most, MOST_GUESSES)
        chances = [
            sum(self._text_hits[min(matched + i, LONGEST_MATCH)] for matched in matches if matched)
            / len(matches)
            for i in range(most if any(matches) else 0)
        ]
        text_rate, from_text = self._best(chances, 0)
        if self._has_draft_model:
            model_rate, from_model = self._best([self._model_hits] * most, self._seconds.get(0, 0))
            if self._rounds % _PROBE_ROUNDS == 0:
                return Guesses(min(from_model + 1, most), True)
            if model_rate > text_rate:
                return Guesses(from_model, True)
        return Guesses(from_text)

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
