"""`mpengine check`: the tones and rhymes of a poem, marked against its form."""

import json
from collections.abc import Iterator, Sequence
from typing import Literal

from rich.console import Console
from rich.text import Text

from mpengine.cli import streams
from mpengine.cli.flags import Settings
from mpengine.errors import InputError
from mpengine.lyrics.check import Report, check
from mpengine.lyrics.check.report import Finding, MarkedPhrase, MarkedPlace
from mpengine.options import MOST_SONG_CHARACTERS, Form, Options, option
from mpengine.text.files import read_text

_HAS_FAULTS = 1
_STYLES = {"ok": "", "doubt": "yellow", "fault": "bold red"}
_SIGNS = {"ok": "　", "doubt": "？", "fault": "＾"}  # for those who see no colour
_WIDE_DIGITS = str.maketrans("0123456789_", "０１２３４５６７８９＿")
_LONGEST_ROW = 30  # characters; a longer sentence takes several rows


class CheckOptions(Options):
    """Input and output."""

    encoding: str | None = option(None, "encoding of the files (default: detected)")
    format: Literal["text", "json"] = option("text", "of the report")


def run(arguments: Sequence[str]) -> int:
    settings = Settings("check", [Form, CheckOptions], arguments, positional="file")
    options = settings.of(CheckOptions)
    name = settings.flags["file"]
    streams.require_stdout()
    text = read_text("/dev/stdin" if name == "-" else name, options.encoding, MOST_SONG_CHARACTERS)
    report = check(text, settings.form())
    if not any(phrase.text for phrase in report.phrases):
        raise InputError(f"{name} has no Han characters to check")
    if options.format == "json":
        print(json.dumps(report.to_json(), ensure_ascii=False))
    else:
        Console(soft_wrap=True).print(Text("\n").join(_shown(report)))
    return 0 if report.passed else _HAS_FAULTS


def _shown(report: Report) -> Iterator[Text]:
    heading = " ".join(filter(None, [report.tune, report.variant]))
    yield Text(" · ".join(filter(None, [heading, report.rhyme_book])), "bold")
    if report.title:
        yield Text(f"not checked: {''.join(filter(str.isprintable, report.title))}", "dim")
    yield Text()
    for row in _rows(report.phrases):
        yield from _shown_row(row)
    yield Text()
    for severity, findings in [("fault", report.faults), ("doubt", report.doubts)]:
        for finding in findings:
            yield Text.assemble(
                (severity, _STYLES[severity]), _location(report, finding), finding.message
            )
    yield Text(
        f"{_count(len(report.faults), 'fault')}, {_count(len(report.doubts), 'doubt')}", "bold"
    )


def _rows(phrases: Sequence[MarkedPhrase]) -> Iterator[list[MarkedPhrase]]:
    row: list[MarkedPhrase] = []
    for phrase in phrases:
        row.append(phrase)
        if "\n" in phrase.separator or sum(len(each.text) for each in row) >= _LONGEST_ROW:
            yield row
            row = []
    if row:
        yield row


def _shown_row(row: Sequence[MarkedPhrase]) -> Iterator[Text]:
    """The characters, their tones below them, and below those a sign at each finding."""
    chars = Text()
    tones = Text()
    signs = Text()
    for phrase in row:
        for place in phrase.places:
            style = _STYLES[place.verdict]
            chars.append(place.char.translate(_WIDE_DIGITS), style)
            tones.append(_tone(place).translate(_WIDE_DIGITS), style or "dim")
            signs.append(_SIGNS[place.verdict], style)
        gap = "　" * ((phrase.length or 0) if not phrase.text else 0)
        mark = phrase.separator[:1] if phrase.separator[:1] in "，。、；：？！" else "　"
        chars.append(gap.replace("　", "…") * 2 + mark)
        tones.append(gap + "　")
        signs.append(gap + "　")
    rhymes = [f"{each.letter} {each.rhyme_class or ''}" for each in row if each.letter]
    chars.append("  " + ", ".join(rhymes), "cyan")
    for text in (chars, tones, signs):
        text.rstrip()
        if text:
            yield text
    if "\n\n" in row[-1].separator:
        yield Text()


def _tone(place: MarkedPlace) -> str:
    """The one that it is read in here, or else its usual one."""
    if place.wanted and place.wanted in place.tones:
        return place.wanted
    return place.tones[0] if place.tones else "　"


def _location(report: Report, finding: Finding) -> str:
    if finding.phrase is None:
        return ": "
    text = report.phrases[finding.phrase].text[:_LONGEST_ROW]
    place = "" if finding.place is None else f", place {finding.place + 1}"
    return f" in phrase {finding.phrase + 1}{text and f' ({text})'}{place}: "


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
