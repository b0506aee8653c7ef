"""What reading the data gives."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mpengine.lyrics.wording import counted

_MOST_REASONS_SHOWN = 8
_MOST_PLACES_SHOWN = 2  # for each reason
_WORD_CHARACTER = re.compile(r"[^\W_]")


class Document(NamedTuple):
    """One song, or one text of any length. It is in Unicode's composed form, as prompts are."""

    text: str
    title: str = ""
    tune: str = ""
    themes: tuple[str, ...] = ()  # everyday words for what it is about
    repeats: float = 1.0  # how often it is shown in an epoch


class Found(NamedTuple):
    place: str  # a file's name, and a line in it if the file holds many documents
    document: Document


class Skipped(NamedTuple):
    place: str
    reason: str


def found_if_worded(place: str, document: Document) -> Found | Skipped:
    has_words = _WORD_CHARACTER.search(document.text)
    return Found(place, document) if has_words else Skipped(place, "no words")


@dataclass
class Corpus:
    documents: list[Document] = field(default_factory=list)
    places: list[str] = field(default_factory=list)  # of each document
    files: list[Path] = field(default_factory=list)  # that were opened
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, entry: Found | Skipped) -> None:
        if isinstance(entry, Skipped):
            self.skipped.append(entry)
        else:
            self.documents.append(entry.document)
            self.places.append(entry.place)

    def report(self) -> list[str]:
        """What was read, and then a line for each reason to skip something."""
        characters = sum(len(document.text) for document in self.documents)
        summary = (
            f"read {counted(len(self.documents), 'document')} "
            f"({counted(characters, 'character')}) from {counted(len(self.files), 'file')}"
        )
        return [summary, *self.skipped_lines()]

    def skipped_lines(self) -> list[str]:
        places_by_reason: dict[str, list[str]] = {}
        for place, reason in self.skipped:
            places_by_reason.setdefault(reason, []).append(place)
        commonest_first = sorted(places_by_reason.items(), key=lambda item: -len(item[1]))
        lines = []
        for reason, places in commonest_first[:_MOST_REASONS_SHOWN]:
            shown = places[:_MOST_PLACES_SHOWN] + ["…"] * (len(places) > _MOST_PLACES_SHOWN)
            lines.append(printable(f"skipped {len(places):,} ({', '.join(shown)}): {reason}"))
        if others := sum(len(places) for _, places in commonest_first[_MOST_REASONS_SHOWN:]):
            lines.append(f"skipped {others:,} for other reasons")
        return lines


def printable(text: str) -> str:
    """A file's name may hold a line break, an escape code or bytes of another encoding."""
    return "".join(char if char.isprintable() else "?" for char in text)
