"""The look-ahead through a tone rule, against trying every line."""

import random
from itertools import product
from typing import ClassVar

import pytest

from mpengine.lyrics.tones import ToneProgress, find_paths

LENGTH = 4
TONES = frozenset(range(3))


class RandomRule:
    """Accepts a random set of lines, and only tells at their end."""

    tones: ClassVar = {"低": 0, "中": 1, "高": 2}
    start = ()

    def __init__(self, rng):
        self.lines = set(rng.sample(list(product(TONES, repeat=LENGTH)), 12))

    def after(self, state, offset, tone):
        state = (*state, tone)
        return state if len(state) < LENGTH or state in self.lines else None

    def readings(self, char):
        return frozenset([self.tones[char]] if char in self.tones else [0, 2])


def lines_along(progress, line=()):
    if len(line) == LENGTH:
        return {line}
    steps = ((tone, progress.after(char)) for char, tone in RandomRule.tones.items())
    onward = [lines_along(after, (*line, tone)) for tone, after in steps if after.states]
    assert onward, "a dead end"
    return set().union(*onward)


@pytest.mark.parametrize("seed", range(5))
def test_the_paths_are_exactly_the_lines_that_the_offers_allow(seed):
    rng = random.Random(seed)
    for _ in range(40):
        rule = RandomRule(rng)
        offers = [frozenset(rng.sample(sorted(TONES), rng.randint(1, 3))) for _ in range(LENGTH)]
        expected = rule.lines & set(product(*offers))
        paths, _ = find_paths(rule, offers, {})
        assert bool(paths.start) == bool(expected)
        if expected:
            assert lines_along(ToneProgress(paths, 0, paths.start)) == expected


def test_a_fixed_character_is_a_fault_only_if_no_reading_fits():
    rule = RandomRule(random.Random(0))
    rule.lines = {(0, 1, 2, 0), (1, 1, 0, 0)}
    for fixed, misfit, first_tones in [
        ({2: "高"}, (0, 0), {0}),
        ({2: "两"}, (0, 1), {0, 1}),
        ({1: "两"}, (1, 0), {0, 1}),
        ({1: "高", 2: "低"}, (1, 0), {1}),
    ]:
        paths, found = find_paths(rule, [TONES] * LENGTH, fixed)
        assert found == misfit
        assert paths.usable(0) == first_tones
