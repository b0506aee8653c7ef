"""What every rhyme book can tell about a character."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.script import to_simplified

LEVEL = "平"
OBLIQUE = "仄"
READINGS_FILE = Path(__file__).with_name("readings.json")  # by scripts/derive_readings.py

_MOST_CLASSES_NAMED = 20  # in an error, which is one line


@build_once
def readings_table() -> dict[str, Any]:
    return json.loads(READINGS_FILE.read_text(encoding="utf-8"))


class Reading(NamedTuple):
    rhyme_class: str
    tone: str  # LEVEL or OBLIQUE


class RhymeBook(ABC):
    """Characters of either script, sorted into classes that rhyme.

    Writing is strict, and uses only characters whose usual readings agree. Checking is lenient,
    and accepts any reading.
    """

    name: str
    classes: tuple[str, ...]
    entering_classes: frozenset[str] = frozenset()  # those of the tone 入
    either_tone: frozenset[str] = frozenset()  # characters with both tones in the same sense

    @abstractmethod
    def characters(self) -> Iterable[str]:
        """All that have a reading."""

    @abstractmethod
    def readings(self, char: str) -> tuple[Reading, ...]:
        """All of them, with the usual ones first. A character that the book lacks has none."""

    @abstractmethod
    def usual_readings(self, char: str) -> tuple[Reading, ...]:
        """Those in common use."""

    def ranked_characters(self) -> str:
        """The simplified characters in common use, the commonest first."""
        return readings_table()["commonest"]["modern"]

    def ending_readings(self, phrase: str) -> tuple[Reading, ...]:
        """The readings that the last character may have in this phrase, the likeliest first."""
        return self.readings(phrase[-1:])

    def class_called(self, name: str) -> str | None:
        """The class with this name or final, which is given in simplified lower case."""
        return name if name in self.classes else None

    def neighbours(self, rhyme_class: str) -> frozenset[str]:
        """The other classes that poets rhyme with this one when they take a licence."""
        return frozenset()

    def classes_with_tone(self, tone: str) -> frozenset[str]:
        """Those in which a line with this last tone can rhyme."""
        return frozenset(self.classes)

    @cached_property
    def usual_classes(self) -> Mapping[str, str]:
        """The class of each character that is safe to write as a rhyme."""
        return self._where_usual_readings_agree(attrgetter("rhyme_class"))

    @cached_property
    def usual_tones(self) -> Mapping[str, str]:
        """The tone of each character that is safe to write where the tone is fixed."""
        return self._where_usual_readings_agree(attrgetter("tone"))

    def _where_usual_readings_agree(self, part: Callable[[Reading], str]) -> dict[str, str]:
        found = ((char, set(map(part, self.usual_readings(char)))) for char in self.characters())
        return {char: values.pop() for char, values in found if len(values) == 1}

    def classes_of(self, char: str) -> tuple[str, ...]:
        """Every class that a character can have, the likeliest first."""
        return _classes(self.readings(char))

    def classes_of_ending(self, phrase: str) -> tuple[str, ...]:
        """Every class in which this phrase may end, the likeliest first."""
        return _classes(self.ending_readings(phrase))

    def class_of_ending(self, phrase: str) -> str | None:
        return next(iter(self.classes_of_ending(phrase)), None)

    def rhyming_characters(self, rhyme_class: str) -> list[tuple[str, str]]:
        """The common characters of a class, each with its tone there, the commonest first."""
        return [
            (char, reading.tone)
            for char in self.ranked_characters()
            for reading in self.usual_readings(char)
            if reading.rhyme_class == rhyme_class
        ]

    def named_class(self, name: str) -> str:
        """The class that a user means by its name, by a final, or by an example character."""
        name = name.strip().lower()
        found = self.class_called(to_simplified(name))
        if found is None and len(name) == 1:
            found = self.class_of_ending(name)
        if found is None:
            listed = " ".join(self.classes[:_MOST_CLASSES_NAMED])
            more = " …" if len(self.classes) > _MOST_CLASSES_NAMED else ""
            raise InputError(
                f"rhyme {name!r:.40} is no final, no character, and none of {listed}{more}"
            )
        return found


def _classes(readings: Iterable[Reading]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(reading.rhyme_class for reading in readings))
