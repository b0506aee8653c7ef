"""Looking ahead through a tone rule, so that each character leaves the line a way to end.

Each slot offers some tones: a blank those of the characters that could fill it, and a fixed
character its readings. A path takes one tone from each offer, and the rule must accept it.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, Self

from mpengine.lyrics.layout import Line
from mpengine.lyrics.pattern import ToneRule

type Tones = frozenset[Hashable]  # None among them is that of a character with no one tone
type States = frozenset[Hashable]  # those that the rule may be in

_MOST_RULES_KEPT = 1024  # one for each line of the longest form
_MOST_PATHS_KEPT = 2048


class _Machine:
    """A rule whose moves are remembered."""

    def __init__(self, rule: ToneRule) -> None:
        self.every_tone: Tones = frozenset([None, *rule.tones.values()])
        self.move = cache(rule.after)

    def after(self, states: States, offset: int, tones: Tones) -> States:
        reached = {self.move(state, offset, tone) for state in states for tone in tones}
        return frozenset(reached - {None})


_machine = lru_cache(_MOST_RULES_KEPT)(_Machine)


class TonePaths:
    """The paths through one line. `known` holds the offsets whose characters are settled."""

    def __init__(self, rule: ToneRule, offers: tuple[Tones, ...], known: frozenset[int]) -> None:
        self.rule = rule
        self.offers = offers
        self.known = known
        self._machine = machine = _machine(rule)
        reached = [frozenset([rule.start])]
        for offset, tones in enumerate(offers):
            reached.append(machine.after(reached[-1], offset, tones))

        # Before each slot and after the last: the states that lie on a whole path.
        self._viable = reached
        for offset in reversed(range(len(offers))):
            self._viable[offset] = frozenset(
                state
                for state in reached[offset]
                if self.onward(frozenset([state]), offset, offers[offset])
            )

    @property
    def start(self) -> States:
        """Empty if there is no path."""
        return self._viable[0]

    def after(self, states: States, offset: int, tone: Hashable) -> States:
        """Empty if no path goes on so. A settled character keeps its own offer."""
        offer = self.offers[offset]
        return self.onward(states, offset, offer if offset in self.known else offer & {tone})

    def usable(self, offset: int) -> Tones:
        """The tones that the slot has on some path."""
        states = self._viable[offset]
        return frozenset(tone for tone in self.offers[offset] if self.after(states, offset, tone))

    def onward(self, states: States, offset: int, tones: Tones) -> States:
        return self._machine.after(states, offset, tones) & self._viable[offset + 1]


_paths = lru_cache(_MOST_PATHS_KEPT)(TonePaths)


class ToneProgress(NamedTuple):
    """How far a line has got along its paths."""

    paths: TonePaths
    offset: int
    states: States

    def after(self, text: str) -> Self:
        states = self.states
        for offset, char in enumerate(text, self.offset):
            states = self.paths.after(states, offset, self.paths.rule.tones.get(char))
        return self._replace(offset=self.offset + len(text), states=states)


class Misfit(NamedTuple):
    faults: int = 0  # fixed characters that break the rule in every reading
    doubts: int = 0  # those that keep it, but not in their one usual reading


def find_paths(
    rule: ToneRule, offers: Sequence[Tones], fixed: Mapping[int, str]
) -> tuple[TonePaths, Misfit]:
    """The paths with these characters in place of the offers at their offsets.

    A fixed character always stands. It counts as its usual tone if the rule allows, or else as any
    of its readings, or else as whatever tone the rule wants there.
    """
    usual = {offset: frozenset([rule.tones.get(char)]) for offset, char in fixed.items()}
    readings = {offset: usual[offset] | rule.readings(char) for offset, char in fixed.items()}
    widest = list(offers)
    for offset, tones in readings.items():
        widest[offset] = tones | _machine(rule).every_tone

    paths, legal = _narrow(_paths(rule, tuple(widest), frozenset(fixed)), readings)
    paths, sure = _narrow(paths, {offset: usual[offset] for offset in legal})
    return paths, Misfit(len(fixed) - len(legal), len(legal) - len(sure))


def _narrow(paths: TonePaths, narrower: Mapping[int, Tones]) -> tuple[TonePaths, list[int]]:
    """From left to right, takes each narrower offer that leaves a path, and notes its offset."""
    if not narrower:
        return paths, []
    offers = list(paths.offers)
    taken = []
    states = paths.start
    for offset in range(len(offers)):
        if offset in narrower and paths.onward(states, offset, narrower[offset]):
            offers[offset] = narrower[offset]
            taken.append(offset)
        states = paths.onward(states, offset, offers[offset])
    return _paths(paths.rule, tuple(offers), paths.known), taken


def misfit_of(line: Line) -> Misfit:
    """Of the line's fixed characters, on any vocabulary."""
    rule = line.phrase.tones
    if rule is None or not (fixed := line.fixed_characters()):
        return Misfit()
    _, misfit = find_paths(rule, [_machine(rule).every_tone] * len(line.slots), fixed)
    return misfit
