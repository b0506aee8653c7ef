"""Usual shapes of a pop song, for `--structure`."""

import string
from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.pattern import PhrasePattern
from mpengine.lyrics.songs.sections import Section, Slot


class Structure(NamedTuple):
    chinese_name: str
    description: str
    order: str  # of its headings. One that comes again is sung to the same words
    # The lines under each heading, less its number. 3+4A is a line of two phrases, with rhyme A.
    lines: dict[str, str]


STRUCTURES = {
    "pop": Structure(
        "流行",
        "two verses, each with a pre-chorus and the chorus; a bridge; the chorus",
        "主歌1 导歌 副歌 主歌2 导歌 副歌 桥段 副歌",
        {
            "主歌": "7 7A 7 9A",
            "导歌": "5+5 7B",
            "副歌": "4+5B 7B 4+5 7B 5+5 7B",
            "桥段": "6 6C 6 8C",
        },
    ),
    "ballad": Structure(
        "抒情",
        "long lines: two verses, the chorus, a verse, the chorus, a bridge, the chorus",
        "主歌1 主歌2 副歌 主歌3 副歌 桥段 副歌",
        {"主歌": "9 8A 9 10A", "副歌": "5+7B 10B 5+7 10B", "桥段": "7+7C 11C"},
    ),
    "folk": Structure(
        "民谣",
        "three verses, each with the refrain",
        "主歌1 副歌 主歌2 副歌 主歌3 副歌",
        {"主歌": "7A 7A 7 7A", "副歌": "3+3 7B 3+3 7B"},
    ),
    "gufeng": Structure(
        "古风",
        "the phrases of 词, on one rhyme: verse, chorus, verse, chorus, bridge, chorus, coda",
        "主歌1 副歌 主歌2 副歌 桥段 副歌 尾声",
        {
            "主歌": "4+4 7A 4+4 5A",
            "副歌": "3+3A 7A 5+5 7A",
            "桥段": "5 5B 5 5B",
            "尾声": "4+5A",
        },
    ),
    "short": Structure(
        "短歌",
        "a verse, the chorus, a bridge, the chorus",
        "主歌 副歌 桥段 副歌",
        {"主歌": "7 5A 7 5A", "副歌": "3+4B 7B 3+4 7B", "桥段": "5 5B"},
    ),
}


def preset_sections(name: str) -> list[Section]:
    structure = _find(name)
    sections = []
    for heading in structure.order.split():
        lines = structure.lines[heading.rstrip(string.digits)].split()
        slots = [_slots(line, (heading, number)) for number, line in enumerate(lines)]
        sections.append(Section(heading, slots))
    return sections


def _slots(line: str, place: tuple[str, int]) -> list[Slot]:
    slots = []
    for number, phrase in enumerate(line.split("+")):
        length = int(phrase.rstrip(string.ascii_uppercase))
        letter = phrase.lstrip(string.digits) or None
        slots.append(Slot(PhrasePattern(length, "", letter), words=(place, number)))
    return slots


def _find(name: str) -> Structure:
    for english_name, structure in STRUCTURES.items():
        if name.strip().lower() in (english_name, structure.chinese_name):
            return structure
    names = ", ".join(f"{key} ({known.chinese_name})" for key, known in STRUCTURES.items())
    raise InputError(f"structure {name!r:.40} is none of {names}")
