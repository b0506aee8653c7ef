"""The books of Mandarin: 十三辙 for songs, and 中华新韵 for classical forms in today's tones."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from mpengine.lyrics.rhyme import pinyin
from mpengine.lyrics.rhyme.book import LEVEL, OBLIQUE, Reading, RhymeBook

FINALS = {
    "发花": "a ia ua",
    "梭坡": "o e uo io",
    "乜斜": "ê ie ve ue",
    "姑苏": "u",
    "一七": "i -i v er",
    "怀来": "ai uai",
    "灰堆": "ei uei ui",
    "遥条": "ao iao",
    "油求": "ou iou iu",
    "言前": "an ian uan van",
    "人辰": "en in uen un vn",
    "江阳": "ang iang uang",
    "中东": "eng ing ueng ong iong",
}
# 中华新韵 has the same classes under other names, except that it divides 一七.
NEW_FINALS = {
    "一麻": FINALS["发花"],
    "二波": FINALS["梭坡"],
    "三皆": FINALS["乜斜"],
    "四开": FINALS["怀来"],
    "五微": FINALS["灰堆"],
    "六豪": FINALS["遥条"],
    "七尤": FINALS["油求"],
    "八寒": FINALS["言前"],
    "九文": FINALS["人辰"],
    "十唐": FINALS["江阳"],
    "十一庚": FINALS["中东"],
    "十二齐": "i v er",
    "十三支": "-i",
    "十四姑": FINALS["姑苏"],
}
_SIBILANTS = ("z", "c", "s", "zh", "ch", "sh", "r")  # after which i is the other vowel, -i
_OBLIQUE_TONES = (3, 4)


class MandarinBook(RhymeBook):
    """Tones 1 and 2 are level, and 3 and 4 oblique. A class holds all four."""

    def __init__(self, name: str, finals: Mapping[str, str]) -> None:
        self.name = name
        self.classes = tuple(finals)
        self._class_of_final = {
            final: rhyme_class for rhyme_class in finals for final in finals[rhyme_class].split()
        }
        self._known_readings: dict[str, Reading | None] = {}

    def _reading(self, spelling: str) -> Reading | None:
        """None for a syllable with no final, such as the ng of 嗯."""
        if spelling not in self._known_readings:
            initial, final, tone = pinyin.parse_syllable(spelling)
            name = self._class_of_final.get(
                "-i" if final == "i" and initial in _SIBILANTS else final
            )
            side = OBLIQUE if tone in _OBLIQUE_TONES else LEVEL
            self._known_readings[spelling] = Reading(name, side) if name else None
        return self._known_readings[spelling]

    def _read(self, spellings: Iterable[str]) -> tuple[Reading, ...]:
        return tuple(dict.fromkeys(filter(None, map(self._reading, spellings))))

    def characters(self) -> Iterable[str]:
        return pinyin.known_characters()

    def readings(self, char: str) -> tuple[Reading, ...]:
        others = self._read(pinyin.spellings_in_use(char))
        return tuple(dict.fromkeys(self.usual_readings(char) + others))

    def usual_readings(self, char: str) -> tuple[Reading, ...]:
        uses = pinyin.spellings_in_use(char)
        first = self._read(list(uses)[:1])
        if not first or len(uses) == 1:
            return first
        least_for_tone = pinyin.least_words_for_tone(uses)
        common = []
        for spelling, count in uses.items():
            reading = self._reading(spelling)
            is_same_class = reading is not None and reading.rhyme_class == first[0].rhyme_class
            if count >= (least_for_tone if is_same_class else pinyin.LEAST_WORDS):
                common.append(spelling)
        return tuple(dict.fromkeys(first + self._read(common + pinyin.line_end_spellings(char))))

    def ending_readings(self, phrase: str) -> tuple[Reading, ...]:
        return self._read(pinyin.ending_spellings(phrase))

    @cached_property
    def _class_of_name(self) -> dict[str, str]:
        return {name + suffix: name for name in self.classes for suffix in ("", "辙", "韵")}

    def class_called(self, name: str) -> str | None:
        final = name.replace("ü", "v")
        return (
            self._class_of_name.get(name)
            or self._class_of_final.get(final)
            or self._class_of_final.get(final.lstrip("-"))
        )
