"""The nearest character that a model knows, for one of the user's that its vocabulary lacks."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.rhyme import rhyme_book
from mpengine.lyrics.rhyme.pinyin import parse_syllable, spellings_in_use
from mpengine.lyrics.script import variants


def other_spellings(char: str) -> str:
    """The same character in the other script, or in a variant form."""
    return variants(unicodedata.normalize("NFKC", char)[0])


def nearest_characters(char: str) -> Iterator[str]:
    """Its other spellings, and then common characters of its sound: first in its tone too."""
    yield from other_spellings(char)
    for spelling in spellings_in_use(char):
        initial, final, tone = parse_syllable(spelling)
        alike = _common_by_sound().get((initial, final), [])
        yield from (other for other, _ in sorted(alike, key=lambda each: each[1] != tone))


@build_once
def _common_by_sound() -> dict[tuple[str, str], list[tuple[str, int]]]:
    """For each initial and final: the characters with no other reading, and their tones."""
    by_sound = defaultdict(list)
    for char in rhyme_book().ranked_characters():
        spellings = list(spellings_in_use(char))
        if len(spellings) == 1:
            initial, final, tone = parse_syllable(spellings[0])
            by_sound[initial, final].append((char, tone))
    return dict(by_sound)
