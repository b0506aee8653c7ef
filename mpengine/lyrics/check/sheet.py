"""A poem laid on a metre, on which findings are noted until it becomes a report."""

from collections.abc import Iterator, Sequence

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.check.alignment import Line
from mpengine.lyrics.check.report import Finding, MarkedPhrase, MarkedPlace, Report, Severity
from mpengine.lyrics.check.typed import Body
from mpengine.lyrics.rhyme import RhymeBook
from mpengine.lyrics.verse.metre import TONE_OF_SIGN, Metre, Phrase, is_required


class Sheet:
    """Everything is numbered by line. There may be more lines than the metre has phrases."""

    def __init__(self, body: Body, metre: Metre, book: RhymeBook, lines: Sequence[Line]) -> None:
        self.body = body
        self.metre = metre
        self.book = book
        self.lines = lines
        self.texts = [body.spell(line.span) for line in lines]
        self.line_of_phrase = {line.phrase: number for number, line in enumerate(lines)}
        self.findings: list[Finding] = []
        self.fitting_cost = body.cost  # of the guess at the title, and of the alignment
        # What the judges settle, for the lines that they could judge.
        self.signs: dict[int, str] = {}
        self.rhyme_classes: dict[int, str] = {}
        self.spoken_tones: dict[int, Sequence[str]] = {}

    def phrases(self) -> Iterator[tuple[int, Phrase]]:
        """Each of the metre's phrases, after the number of its line."""
        for number, line in enumerate(self.lines):
            if line.phrase is not None:
                yield number, self.metre.phrases[line.phrase]

    def whole_phrases(self) -> Iterator[tuple[int, Phrase]]:
        """Those of the right length. In the others nobody can tell which place is which."""
        for number, phrase in self.phrases():
            if len(self.texts[number]) == phrase.length:
                yield number, phrase

    def faults(self) -> list[str]:
        """The kind of each."""
        return [finding.kind for finding in self.findings if finding.severity == "fault"]

    def tones_of(self, char: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(reading.tone for reading in self.book.readings(char)))

    def note(
        self,
        kind: str,
        severity: Severity,
        number: int | None = None,
        place: int | None = None,
        expected: object = "",
        found: object = "",
    ) -> None:
        offset = None
        char = ""
        if number is not None and self.lines[number].span:
            offset = self.lines[number].span[place or 0]
            char = "" if place is None else self.texts[number][place]
        self.findings.append(
            Finding(kind, severity, number, place, offset, char, str(expected), str(found))
        )

    def report(self) -> Report:
        verdicts = {
            (finding.phrase, finding.place): finding.severity
            for finding in sorted(self.findings, key=lambda finding: finding.severity == "fault")
        }
        phrases = []
        end = self.body.spans[0][0] if self.body.spans else 0
        for number, (span, index, _) in enumerate(self.lines):
            phrase = None if index is None else self.metre.phrases[index]
            text = self.texts[number]
            places = tuple(
                self._marked_place(number, place, verdicts.get((number, place)))
                for place in range(len(span))
            )
            start, end = (span[0], span[-1] + 1) if span else (end, end)
            own_class = self.book.class_of_ending(text.rpartition(BLANK)[2])
            phrases.append(
                MarkedPhrase(
                    start,
                    end,
                    text,
                    length=phrase.length if phrase else None,
                    letter=phrase.letter if phrase else None,
                    rhyme_class=self.rhyme_classes.get(number, own_class),
                    separator=phrase.separator if phrase else "\n",
                    places=places,
                )
            )
        findings = sorted(self.findings, key=_position)
        tune = self.metre.names[0] if self.metre.names else None
        return Report(
            tune, self.metre.variant, self.book.name, self.body.title, (*phrases,), (*findings,)
        )

    def _marked_place(self, number: int, place: int, severity: Severity | None) -> MarkedPlace:
        char = self.texts[number][place]
        sign = self.signs[number][place] if number in self.signs else ""
        tones = self.tones_of(char)
        if number in self.spoken_tones:
            tones = tuple(filter(None, [self.spoken_tones[number][place]]))
        offset = self.lines[number].span[place]
        wanted = TONE_OF_SIGN.get(sign)
        return MarkedPlace(char, offset, tones, wanted, is_required(sign), severity or "ok")


def _position(finding: Finding) -> tuple[int, ...]:
    return tuple(-1 if part is None else part for part in (finding.phrase, finding.place))
