"""Looking ahead through a tone rule, so that each character leaves the line a way to end.

Each slot offers some tones: a blank those of the characters that could fill it, and a fixed
character its readings. A path takes one tone from each offer, and the rule must accept it.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, Self, TypeAlias

from mpengine.lyrics.layout import Line
from mpengine.lyrics.pattern import ToneRule

Tones: TypeAlias = frozenset[Hashable]  # None among them is that of a character with no one tone
States: TypeAlias = frozenset[Hashable]  # those that the rule may be in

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
        self._known = known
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
                if self._onward(frozenset([state]), offset, offers[offset])
            )

    @property
    def start(self) -> States:
        """Empty if there is no path."""
        return self._viable[0]

    def after(self, states: States, offset: int, tone: Hashable) -> States:
        """Empty if no path goes on so. A settled character keeps its own offer."""
        offer = self.offers[offset]
        return self._onward(states, offset, offer if offset in self._known else offer & {tone})

    def usable(self, offset: int) -> Tones:
        """The tones that the slot has on some path."""
        states = self._viable[offset]
        return frozenset(tone for tone in self.offers[offset] if self.after(states, offset, tone))

    def _onward(self, states: States, offset: int, tones: Tones) -> States:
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
    known = frozenset(fixed)
    chosen = dict.fromkeys(fixed, _machine(rule).every_tone)

    def paths_with(changes: Mapping[int, Tones]) -> TonePaths:
        merged = dict(enumerate(offers)) | chosen | dict(changes)
        return _paths(rule, tuple(merged.values()), known)

    def narrow(narrower: Mapping[int, Tones]) -> list[int]:
        """Takes each narrower offer that leaves a path, and returns the offsets of those."""
        all_fit = paths_with(narrower).start
        taken = []
        for offset, tones in narrower.items():
            if all_fit or paths_with({offset: tones}).start:
                chosen[offset] = tones
                taken.append(offset)
        return taken

    legal = narrow({offset: rule.readings(char) for offset, char in fixed.items()})
    sure = narrow({offset: frozenset([rule.tones.get(fixed[offset])]) for offset in legal})
    return paths_with({}), Misfit(len(fixed) - len(legal), len(legal) - len(sure))


def misfit_of(line: Line) -> Misfit:
    """Of the line's fixed characters, on any vocabulary."""
    rule = line.phrase.tones
    if rule is None or not (fixed := line.fixed_characters()):
        return Misfit()
    _, misfit = find_paths(rule, [_machine(rule).every_tone] * len(line.slots), fixed)
    return misfit
