"""The table of tunes (词牌), which scripts/derive_tunes.py writes.

A variant's pattern has its stanzas between slashes. Each phrase is its tones, in the signs of
`metre`; then its rhyme's letter; then its repeats; then its mark:

    中○中仄平平仄A。平平仄A(1-3=2:5)。

The second phrase rhymes with the first, and its places 1 to 3 repeat phrase 2 from place 5. A small
letter, or ≈ for =, is a rhyme or a repeat that is preferred and not required.
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.pattern import Echo
from mpengine.lyrics.verse.metre import Metre, Phrase, laid_out

TABLE_FILE = Path(__file__).with_name("tunes.json")
TUNE_BOOK = "词林正韵"

_PHRASE = re.compile(r"([平仄○●中]+)([A-Za-z]?)((?:\(.*?\))*)([，、。])( / )?")
_ECHO = re.compile(r"\((\d+)-(\d+)[=≈](\d+):(\d+)\)")


@build_once
def tune_rows() -> dict[str, dict[str, Any]]:
    """By usual name, the commonest tune first."""
    rows = json.loads(TABLE_FILE.read_text(encoding="utf-8"))["tunes"]
    return {row["name"]: row for row in rows}


@cache
def table_metres(name: str) -> tuple[Metre, ...]:
    row = tune_rows()[name]
    metres = []
    for number, variant in enumerate(row["variants"]):
        phrases = laid_out([_parse_phrase(match) for match in _PHRASE.finditer(variant["pattern"])])
        metres.append(
            Metre(
                phrases,
                TUNE_BOOK,
                names=(name, *row["other_names"].split()),
                variant=f"变体{number}" if number else "正体",
                rank=min(number, 1),
                examples=variant["examples"],
                oblique_rhymes=variant.get("oblique_rhymes"),
            )
        )
    return tuple(metres)


def _parse_phrase(match: re.Match[str]) -> Phrase:
    tones, letter, repeats, mark, stanza_break = match.groups()
    numbers = (map(int, echo) for echo in _ECHO.findall(repeats))
    return Phrase(
        tones,
        separator=mark + ("\n\n" if stanza_break else ""),
        letter=letter.upper() or None,
        rhyme_is_required=not letter.islower(),
        may_borrow_rhyme=True,
        echoes=tuple(
            Echo(first - 1, last - first + 1, source - 1, place - 1)
            for first, last, source, place in numbers
        ),
        echoes_are_required="≈" not in repeats,
        is_break_movable=not letter.isupper(),
    )


def spell_phrase(phrase: Phrase) -> str:
    letter = phrase.letter or ""
    sign = "=" if phrase.echoes_are_required else "≈"
    repeats = "".join(
        f"({offset + 1}-{offset + length}{sign}{source + 1}:{place + 1})"
        for offset, length, source, place in phrase.echoes
    )
    rhyme = letter if phrase.rhyme_is_required else letter.lower()
    return phrase.tones + rhyme + repeats + phrase.separator[0]
