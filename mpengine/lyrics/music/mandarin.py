"""Mandarin's tones against a tune. From low to high they are 3, 2, and both 1 and 4."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.music.contour import ANY_HEIGHT, Heights, Place
from mpengine.lyrics.rhyme import pinyin
from mpengine.lyrics.script import to_simplified, variants

LEAST_LEAP = 3  # semitones. Over a smaller step, any tones are understood
MIDDLE_HEIGHT = 1
NEUTRAL = "0"

# A tone is its number as a string, or else one of these characters, whose tones change.
_CHANGING = ("一", "不")
_HEIGHT = {"1": 2, "2": 1, "3": 0, "4": 2}
_FULL_TONES = frozenset(_HEIGHT)
_PARTICLES = "的了着著么吗呢吧啊呀啦们嘛"
_END = ""  # in place of the tone after a line's last


def heights_of(spoken_tone: str) -> Heights | None:
    """None for the neutral tone, which takes its pitch from the syllable before."""
    height = _HEIGHT.get(spoken_tone)
    return None if height is None else Heights(height, height)


def spoken_tones(text: str) -> list[str]:
    """Each character's tone, as its word and the next syllable make it. Empty if it is unknown."""
    pypinyin = pinyin.load_pypinyin()
    simplified = to_simplified(text)
    spellings = pypinyin.lazy_pinyin(
        simplified, pypinyin.Style.TONE, errors=lambda unknown: [""] * len(unknown)
    )
    written = [
        char if char in _CHANGING else spelling and _tone_of(spelling)
        for char, spelling in zip(simplified, spellings, strict=True)
    ]
    return [_as_spoken(tone, after) for tone, after in zip_longest(written, written[1:])]


def other_tones(char: str) -> frozenset[str]:
    """Every tone that the character has in some word."""
    if char in _CHANGING:
        return frozenset("124" if char == "一" else "24")
    return frozenset(map(_tone_of, pinyin.spellings_in_use(char)))


def _tone_of(spelling: str) -> str:
    return str(pinyin.parse_syllable(spelling).tone)


def _as_spoken(tone: str, following: str | None) -> str:
    if tone == "3" and following == "3":
        return "2"
    if tone not in _CHANGING:
        return tone
    if following in ("4", "不"):
        return "2"
    return "1" if tone == "一" and not following else "4"


@build_once
def _usual_tones() -> dict[str, str]:
    tones = {}
    for char in pinyin.known_characters():
        uses = pinyin.spellings_in_use(char)
        least = pinyin.least_words_for_tone(uses)
        common = [spelling for spelling, count in uses.items() if count >= least]
        usual = set(map(_tone_of, [*list(uses)[:1], *common, *pinyin.line_end_spellings(char)]))
        usual.discard(NEUTRAL)  # 子 and 头 are sung in full
        if len(usual) == 1:
            tones[char] = usual.pop()
    tones |= {char: char for char in _CHANGING}
    return tones | dict.fromkeys("".join(map(variants, _PARTICLES)), NEUTRAL)


class _State(NamedTuple):
    """The latest character, whose height is known only once the next one is."""

    tone: str | None
    allowed: Heights


@dataclass(frozen=True)
class MandarinRule:
    places: tuple[Place, ...]

    @property
    def tones(self) -> Mapping[str, Hashable]:
        return _usual_tones()

    @property
    def start(self) -> Hashable:
        return _State(NEUTRAL, ANY_HEIGHT)

    def after(self, state: Any, offset: int, tone: Any) -> Hashable | None:
        place = self.places[offset]
        if tone == NEUTRAL and not place.is_light:
            return None
        before = _possible_heights(state.tone, tone)
        if before and not before.within(state.allowed):
            return None

        allowed = place.step.allows_after(before).shared_with(place.heights)
        is_last = offset == len(self.places) - 1
        for following in [_END] if is_last else [*_FULL_TONES, None]:
            heights = _possible_heights(tone, following)
            if heights is None or heights.within(allowed):
                return _State(tone, allowed)
        return None

    def readings(self, char: str) -> frozenset[Hashable]:
        if char in _CHANGING:
            return frozenset([char])
        return other_tones(char) or _FULL_TONES


@cache
def _possible_heights(tone: str | None, following: str | None) -> Heights | None:
    """A tone that is not known may be any."""
    tones = _FULL_TONES if tone is None else [tone]
    afters = _FULL_TONES if following is None else [following]
    spoken = {_as_spoken(tone, after) for tone in tones for after in afters}
    heights = [_HEIGHT[tone] for tone in spoken if tone != NEUTRAL]
    return Heights(min(heights), max(heights)) if heights else None
