"""The one statement of a classical form's rules, which writing and checking share.

The tones of a phrase are a string with one sign for each place:

    平 仄   required: always written, and a fault if broken
    ○ ●    preferred level and oblique: always written, but poets depart from them
    中      free
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from mpengine.lyrics.pattern import Echo, Pattern, PhrasePattern
from mpengine.lyrics.rhyme import LEVEL, OBLIQUE, RhymeBook

FREE = "中"
PREFERRED = {LEVEL: "○", OBLIQUE: "●"}
TONE_OF_SIGN = {LEVEL: LEVEL, OBLIQUE: OBLIQUE, "○": LEVEL, "●": OBLIQUE}
OPPOSITE = {LEVEL: OBLIQUE, OBLIQUE: LEVEL}
ENTERING = "入"
NOT_ENTERING = "上去"

Place = tuple[int, int]  # the index of a phrase, and an offset in it

_PREFERRED_AS_REQUIRED = str.maketrans(TONE_OF_SIGN)


class Licence(NamedTuple):
    """Other tones for a phrase, which are accepted but never written."""

    tones: str
    name: str
    rescue: int | None = None  # a place in the next phrase that must then be level (拗救)


class Phrase(NamedTuple):
    tones: str
    separator: str
    letter: str | None = None  # of its rhyme
    rhyme_is_required: bool = True  # or else only preferred
    may_borrow_rhyme: bool = False  # from a neighbouring class
    echoes: tuple[Echo, ...] = ()
    echoes_are_required: bool = True
    licences: tuple[Licence, ...] = ()
    is_break_movable: bool = False  # poets and editors may end the phrase a little elsewhere
    parallel_to: str | int | None = None  # the text or phrase whose parts of speech it matches

    @property
    def length(self) -> int:
        return len(self.tones)

    @property
    def last_tone(self) -> str | None:
        return TONE_OF_SIGN.get(self.tones[-1])

    def repeats_at(self, offset: int) -> bool:
        return any(echo.offset <= offset < echo.offset + echo.length for echo in self.echoes)


class Metre(NamedTuple):
    """One variant of a tune or of regulated verse, a couplet's second line, or a pasted pattern."""

    phrases: tuple[Phrase, ...]
    rhyme_book: str  # unless the form names another
    names: tuple[str, ...] = ()  # the usual one first
    variant: str = ""  # what tells it from the others of that name
    rank: int = 0  # a variant of a higher rank is written only to suit the user
    examples: int = 0  # in the corpus
    oblique_rhymes: str | None = None  # ENTERING or NOT_ENTERING, where custom has a preference
    is_regulated: bool = False  # so a lone level tone (孤平) is a fault, and not only avoided
    unused: frozenset[str] = frozenset()

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(phrase.length for phrase in self.phrases)


def is_required(sign: str) -> bool:
    return sign in (LEVEL, OBLIQUE)


def risks_lone_level(tones: str) -> bool:
    """Its two free places could make the ending 仄平仄仄平, with a lone level tone (孤平)."""
    return tones[-5:].translate(_PREFERRED_AS_REQUIRED) == "中平中仄平"


def without_lone_level(tones: str) -> tuple[str, ...]:
    """The same rule as alternatives, in each of which one of those places is level."""
    if not risks_lone_level(tones):
        return (tones,)
    return tones[:-5] + LEVEL + tones[-4:], tones[:-3] + LEVEL + tones[-2:]


@dataclass(frozen=True)
class PhraseTones:
    """A `ToneRule`. Its state has a bit for each alternative that the phrase still fits."""

    book: RhymeBook
    alternatives: tuple[str, ...]  # of 平, 仄 and 中

    @property
    def tones(self) -> Mapping[str, Hashable]:
        return _writable_tones(self.book)

    @property
    def start(self) -> int:
        return (1 << len(self.alternatives)) - 1

    def after(self, state: Hashable, offset: int, tone: Hashable | None) -> int | None:
        assert isinstance(state, int)
        fitting = sum(
            1 << number
            for number, tones in enumerate(self.alternatives)
            if tone == FREE or tones[offset] in (FREE, tone)
        )
        return state & fitting or None

    def readings(self, char: str) -> frozenset[Hashable]:
        return frozenset([reading.tone for reading in self.book.readings(char)] or OPPOSITE)


@cache
def _writable_tones(book: RhymeBook) -> Mapping[str, Hashable]:
    return {**book.usual_tones, **dict.fromkeys(book.either_tone, FREE)}


def repeated_places(phrases: Sequence[Phrase]) -> list[list[Place]]:
    """Each group of places that hold one character, in order."""
    groups: dict[Place, list[Place]] = {}
    group_of: dict[Place, list[Place]] = {}
    for index, phrase in enumerate(phrases):
        for echo in phrase.echoes:
            for step in range(echo.length):
                source = (echo.source, echo.source_offset + step)
                group = group_of.get(source) or groups.setdefault(source, [source])
                group.append((index, echo.offset + step))
                group_of[group[-1]] = group
    return list(groups.values())


def settle_repeated_tones(phrases: Sequence[Phrase]) -> tuple[Phrase, ...]:
    """A repeated character has one tone: that of the last of its places to have a rule.

    A place that had another rule, or none, only prefers that tone.
    """
    signs = [list(phrase.tones) for phrase in phrases]
    for group in repeated_places(phrases):
        own = [TONE_OF_SIGN.get(signs[index][offset]) for index, offset in group]
        tone = next(filter(None, reversed(own)), None)
        for (index, offset), own_tone in zip(group, own, strict=True):
            if tone and own_tone != tone:
                signs[index][offset] = PREFERRED[tone]
    return tuple(
        phrase._replace(tones="".join(tones)) for phrase, tones in zip(phrases, signs, strict=True)
    )


def laid_out(phrases: Sequence[Phrase]) -> tuple[Phrase, ...]:
    """With a line for each sentence, as the bundled model has read its poems."""
    broken = [
        phrase._replace(separator="。\n") if phrase.separator == "。" else phrase
        for phrase in phrases[:-1]
    ]
    return (*broken, phrases[-1]._replace(separator="。"))


def fit_rhymes_to_book(metre: Metre, book: RhymeBook) -> Metre:
    """In a book whose classes have one tone each, a rhyme that crosses tones becomes two."""
    if book.classes_with_tone(LEVEL) & book.classes_with_tone(OBLIQUE):
        return metre
    letters: dict[tuple[str, str | None], str] = {}
    phrases = []
    for phrase in metre.phrases:
        if phrase.letter:
            letter = letters.setdefault(
                (phrase.letter, phrase.last_tone), rhyme_letter(len(letters))
            )
            phrase = phrase._replace(letter=letter)
        phrases.append(phrase)
    return metre._replace(phrases=tuple(phrases))


def customary_classes(metre: Metre, book: RhymeBook) -> frozenset[str]:
    """Those that custom prefers for an oblique rhyme. Mandarin's books have no 入 to prefer."""
    if metre.oblique_rhymes == NOT_ENTERING:
        return frozenset(book.classes) - book.entering_classes
    if metre.oblique_rhymes == ENTERING and book.entering_classes:
        return book.entering_classes
    return frozenset(book.classes)


def rhyme_letter(index: int) -> str:
    """A to Z, and then A2 and so on."""
    lap, place = divmod(index, 26)
    return chr(ord("A") + place) + (str(lap + 1) if lap else "")


def to_pattern(metre: Metre, book: RhymeBook) -> Pattern:
    """What writing obeys: all that is required or preferred."""
    metre = fit_rhymes_to_book(metre, book)
    classes: dict[str | None, frozenset[str]] = {}
    for phrase in metre.phrases:
        if phrase.letter and phrase.last_tone:
            allowed = book.classes_with_tone(phrase.last_tone)
            if phrase.last_tone == OBLIQUE:
                allowed &= customary_classes(metre, book)
            classes[phrase.letter] = classes.get(phrase.letter, allowed) & allowed
    phrases = tuple(
        PhrasePattern(
            phrase.length,
            phrase.separator,
            phrase.letter,
            PhraseTones(book, without_lone_level(phrase.tones.translate(_PREFERRED_AS_REQUIRED))),
            phrase.echoes,
            classes.get(phrase.letter, frozenset()),
            parallel_to=phrase.parallel_to,
        )
        for phrase in metre.phrases
    )
    return Pattern(
        phrases, names=metre.names, rhyme_book=book.name, unused=metre.unused, rank=metre.rank
    )
