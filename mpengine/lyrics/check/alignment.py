"""Laying the phrases that were typed on those of a form, by their lengths alone.

Editors punctuate one tune in several ways, and people leave marks out. So typed phrases that
together are as long as some of the form's are cut again where the form cuts them.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

from mpengine.lyrics.check.typed import Span

_COST_OF_MISSING_BREAK = 0.15
_COST_OF_EXTRA_BREAK = 0.4
_COST_OF_WRONG_PHRASE = 3.0
_COST_OF_WRONG_CHARACTER = 0.5  # each that is missing or extra
# The search keeps only its best few ways to have reached each typed phrase.
_BEAM = 6
_MARGIN = 12.0
_FARTHEST_GAP_MOVE = 7  # phrases, which reaches across a 律诗
_MOST_MISSING_IN_A_ROW = 3  # before the end, where any number may be missing


class Shape(NamedTuple):
    """A form's phrases, and how far a text may differ from them and have no fault."""

    lengths: tuple[int, ...]
    movable_breaks: frozenset[int] = frozenset()  # the phrases whose end may be put elsewhere
    allows_extra_breaks: bool = True


class Step(NamedTuple):
    """Some typed phrases, laid on some of the form's."""

    typed: range
    wanted: range
    cost: float
    moved: frozenset[int] = frozenset()  # the form's phrases whose end the text puts elsewhere


class Line(NamedTuple):
    span: Span  # empty for a phrase that is missing
    phrase: int | None  # its index in the form. None for a phrase too many
    is_break_moved: bool = False


class _Path(NamedTuple):
    cost: float
    step: Step | None
    before: "_Path | None"


class _Search:
    def __init__(self, lengths: tuple[int, ...], shape: Shape) -> None:
        self._shape = shape
        self._typed = [0, *accumulate(lengths)]
        self._wanted = [0, *accumulate(shape.lengths)]

    def best_steps(self) -> list[Step]:
        count = len(self._typed) - 1
        # For each count of typed phrases, the best path to each count of the form's.
        reached: list[dict[int, _Path]] = [{} for _ in self._typed]
        reached[0][0] = _Path(0, None, None)
        for typed in range(count):
            for wanted, path in self._promising(typed, reached[typed]):
                for step in self._steps(typed, wanted):
                    _extend(reached[step.typed.stop], path, step)
        finished: dict[int, _Path] = {}
        for wanted, path in reached[count].items():
            _extend(finished, path, self._uneven(count, count, wanted, len(self._wanted) - 1))
        steps = []
        (last,) = finished.values()
        while last.step and last.before:
            steps.append(last.step)
            last = last.before
        return steps[::-1]

    def _promising(self, typed: int, paths: dict[int, _Path]) -> list[tuple[int, _Path]]:
        """The best paths, after each has also tried to pass over phrases of the form."""
        for wanted, path in list(paths.items()):
            for stop in range(wanted + 1, len(self._wanted))[:_MOST_MISSING_IN_A_ROW]:
                _extend(paths, path, self._uneven(typed, typed, wanted, stop))

        def least_total(wanted: int) -> float:
            left = self._wanted[-1] - self._wanted[wanted] - self._typed[-1] + self._typed[typed]
            return paths[wanted].cost + _COST_OF_WRONG_CHARACTER * abs(left)

        best = sorted(paths, key=least_total)[:_BEAM]
        limit = least_total(best[0]) + _MARGIN if best else 0
        return [(wanted, paths[wanted]) for wanted in best if least_total(wanted) <= limit]

    def _steps(self, typed: int, wanted: int) -> Iterator[Step]:
        yield self._uneven(typed, typed + 1, wanted, wanted)
        if wanted == len(self._wanted) - 1:
            return
        if step := self._even(typed, wanted):
            yield step
        # One typed phrase, on one of the form's or on as many as it reaches into.
        end = self._wanted[wanted] + self._typed[typed + 1] - self._typed[typed]
        reach = min(bisect_left(self._wanted, end), len(self._wanted) - 1)
        for stop in {wanted + 1, max(wanted + 1, reach - 1), reach}:
            if self._wanted[stop] != end:
                yield self._uneven(typed, typed + 1, wanted, stop)

    def _uneven(self, typed: int, typed_stop: int, wanted: int, wanted_stop: int) -> Step:
        typed_length = self._typed[typed_stop] - self._typed[typed]
        difference = abs(typed_length - self._wanted[wanted_stop] + self._wanted[wanted])
        cost = _COST_OF_WRONG_CHARACTER * difference + (difference and _COST_OF_WRONG_PHRASE)
        if typed_length:
            cost += _COST_OF_MISSING_BREAK * max(0, wanted_stop - wanted - 1)
        return Step(range(typed, typed_stop), range(wanted, wanted_stop), cost)

    def _even(self, typed: int, wanted: int) -> Step | None:
        """Up to the next break that both have, if the form allows the differences before it."""
        shift = self._wanted[wanted] - self._typed[typed]
        typed_stop = typed + 1
        wanted_stop = wanted + 1
        missing: list[int] = []
        is_movable = True
        while typed_stop < len(self._typed) and wanted_stop < len(self._wanted):
            lead = self._typed[typed_stop] + shift - self._wanted[wanted_stop]
            extra = typed_stop - typed - 1
            if extra and not (self._shape.allows_extra_breaks and is_movable):
                return None
            if lead == 0:
                cost = _COST_OF_EXTRA_BREAK * extra + _COST_OF_MISSING_BREAK * len(missing)
                moved = frozenset(missing if extra else ())
                return Step(range(typed, typed_stop), range(wanted, wanted_stop), cost, moved)
            if lead < 0:
                typed_stop += 1
            else:
                missing.append(wanted_stop - 1)
                is_movable &= wanted_stop - 1 in self._shape.movable_breaks
                wanted_stop += 1
        return None


def _extend(paths: dict[int, _Path], path: _Path, step: Step) -> None:
    cost = path.cost + step.cost
    if step.wanted.stop not in paths or cost < paths[step.wanted.stop].cost:
        paths[step.wanted.stop] = _Path(cost, step, path)


@lru_cache(256)
def _best_steps(lengths: tuple[int, ...], shape: Shape) -> list[Step]:
    if lengths == shape.lengths:
        return [Step(range(len(lengths)), range(len(lengths)), 0)]
    return _Search(lengths, shape).best_steps()


def align(spans: tuple[Span, ...], shape: Shape) -> tuple[list[Line], float]:
    """A line for each of the form's phrases and each phrase too many, and the cost of the fit."""
    steps = _best_steps(tuple(map(len, spans)), shape)
    lines = []
    for step in steps:
        offsets = tuple(chain.from_iterable(spans[index] for index in step.typed))
        if offsets and not step.wanted:
            lines.append(Line(offsets, None))
        start = 0
        for index in step.wanted:
            end = len(offsets) if index == step.wanted[-1] else start + shape.lengths[index]
            lines.append(Line(offsets[start:end], index, index in step.moved))
            start = end
    return lines, sum(step.cost for step in steps)


def with_gap_moved(lines: list[Line], lengths: tuple[int, ...]) -> Iterator[list[Line]]:
    """The lines; and if just one is missing, the same with the gap at each like phrase near it.

    Lengths cannot tell which of several equal phrases was left out, but tones and rhymes can.
    """
    yield lines
    gaps = [number for number, line in enumerate(lines) if not line.span]
    if len(gaps) != 1 or len(lines) != len(lengths):
        return
    (gap,) = gaps
    written = [line.span for line in lines if line.span]
    for other in range(len(lines)):
        if not 0 < abs(other - gap) <= _FARTHEST_GAP_MOVE:
            continue
        if len(set(lengths[min(gap, other) : max(gap, other) + 1])) == 1:
            spans = [*written[:other], (), *written[other:]]
            yield [Line(span, index) for index, span in enumerate(spans)]
