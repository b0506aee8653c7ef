"""The order in which a score's bars are played.

music21's own expander copies every note, has no bound, and goes back to the very beginning for a
second closing repeat sign. This reads only the signs.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from mpengine.lyrics.music.score import refuse_many_bars

# Each sign by its name in <sound>, and as scores without that element spell it out.
_WORDS = {
    "dacapo": re.compile(r"d\. ?c\b.*|da capo.*"),
    "dalsegno": re.compile(r"d\. ?s\b.*|dal segno.*"),
    "fine": re.compile(r"fine\.?"),
    "tocoda": re.compile(r"(?:to|al) coda.*"),
    "coda": re.compile("coda"),
    "segno": re.compile("segno"),
}
_NUMBER = re.compile("[0-9]{1,4}")


@dataclass
class _Signs:
    """Those of one bar, in any part."""

    opens: bool = False  # a repeat
    times: int = 0  # that the repeat which it closes is played
    passes: set[int] = field(default_factory=set)  # if it lies under an ending such as 1., 2.
    closes_ending: bool = False
    jumps: set[str] = field(default_factory=set)


def playing_order(parts: Sequence[Sequence[Element]]) -> list[int]:
    """The index of each bar that is played, given each part's <measure> elements."""
    bars = _read_signs(parts)
    segno = _first_with(bars, "segno", 0)
    order: list[int] = []
    repeated: Counter[int] = Counter()  # how often each closing sign has been obeyed
    index = 0
    opening = 0
    current_pass = 1
    has_jumped = False  # after D.C. or D.S., repeats are not taken again
    while index < len(bars):
        bar = bars[index]
        if bar.opens and index != opening:
            opening = index
            current_pass = 1
        is_other_ending = bar.passes and current_pass not in bar.passes
        if _leads_back(bars, index) if has_jumped else is_other_ending:
            index += 1
            continue
        order.append(index)
        refuse_many_bars(len(order))

        if has_jumped and "fine" in bar.jumps:
            break
        if has_jumped and bar.jumps & {"tocoda", "coda"}:
            index = _first_with(bars, "coda", index + 1) or index + 1
        elif not has_jumped and repeated[index] + 1 < bar.times:
            repeated[index] += 1
            current_pass += 1
            index = opening
        elif not has_jumped and bar.jumps & {"dacapo", "dalsegno"}:
            has_jumped = True
            index = 0 if "dacapo" in bar.jumps else segno
        else:
            index += 1
            if bar.times or bar.closes_ending:
                opening = index
                current_pass = 1
    return order


def _first_with(bars: list[_Signs], sign: str, start: int) -> int:
    return next((index for index in range(start, len(bars)) if sign in bars[index].jumps), 0)


def _leads_back(bars: list[_Signs], index: int) -> bool:
    """The bar lies under an ending that closes with a repeat sign, and is not the last one."""
    while bars[index].passes and not bars[index].closes_ending and index + 1 < len(bars):
        index += 1
    has_next_ending = index + 1 < len(bars) and bars[index + 1].passes
    return bool(bars[index].passes and bars[index].times and has_next_ending)


def _read_signs(parts: Sequence[Sequence[Element]]) -> list[_Signs]:
    bars = [_Signs() for _ in range(max(map(len, parts), default=0))]
    for measures in parts:
        passes: set[int] = set()
        for bar, measure in zip(bars, measures, strict=False):
            endings = list(measure.iterfind("barline/ending"))
            for ending in endings:
                if ending.get("type") == "start":
                    passes = set(map(int, _NUMBER.findall(ending.get("number", "")[:40])))
            bar.passes |= passes
            _read_repeats(measure, bar)
            if passes and (bar.times or any(sign.get("type") != "start" for sign in endings)):
                bar.closes_ending = True
                passes = set()
            bar.jumps |= _jumps_in(measure)
    return bars


def _read_repeats(measure: Element, bar: _Signs) -> None:
    for sign in measure.iterfind("barline/repeat"):
        if sign.get("direction") == "forward":
            bar.opens = True
        else:
            times = _NUMBER.match(sign.get("times", ""))
            bar.times = max(int(times[0]) if times else 2, len(bar.passes) + 1)


def _jumps_in(measure: Element) -> set[str]:
    jumps = {sign for sign in ("segno", "coda") if measure.find(f".//{sign}") is not None}
    for sound in measure.iter("sound"):
        jumps |= {sign for sign in _WORDS if sound.get(sign, "no") != "no"}
    for words in measure.iter("words"):
        text = (words.text or "").strip().lower()
        jumps |= {sign for sign, pattern in _WORDS.items() if pattern.fullmatch(text)}
    return jumps
