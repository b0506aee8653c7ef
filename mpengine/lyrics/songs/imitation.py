"""The shape of a song to imitate: its stanzas, pauses, repeats and rhyme pattern."""

import string
from collections import Counter
from collections.abc import Callable

from mpengine.errors import InputError
from mpengine.lyrics.characters import han_only
from mpengine.lyrics.pattern import PhrasePattern
from mpengine.lyrics.songs.sections import Section, Slot
from mpengine.lyrics.songs.song import Song
from mpengine.lyrics.songs.syllables import Phrase


def sections_like(song: Song, class_of_ending: Callable[[str], str | None]) -> list[Section]:
    if not any(han_only(line.text) for line in song.lines()):
        raise InputError("the song to imitate has no Han characters in what is sung")
    distinct = {_words(phrase): phrase for phrase in song.phrases()}
    classes = {words: class_of_ending(phrase.han_ending) for words, phrase in distinct.items()}
    # A class that ends only one phrase is no rhyme, however often that phrase is sung.
    shared = [name for name, count in Counter(classes.values()).items() if name and count > 1]
    letters: dict[str | None, str] = dict(zip(shared, string.ascii_uppercase, strict=False))

    def slot(phrase: Phrase) -> Slot:
        words = _words(phrase)
        return Slot(PhrasePattern(phrase.syllables, "", letters.get(classes[words])), words)

    sections = []
    for stanza in song.stanzas:
        lines = [list(map(slot, line.phrases())) for line in stanza.lines]
        if stanza.heading or any(lines):
            sections.append(Section(stanza.heading, [line for line in lines if line]))
    return sections


def _words(phrase: Phrase) -> tuple[str, int]:
    """What is the same each time that a phrase is sung, however it is punctuated."""
    return "".join(filter(str.isalnum, phrase.text)).casefold(), phrase.syllables
