"""Finding a tune by any of its names, and describing it. Regulated verse counts as a tune."""

import re
from collections import defaultdict
from difflib import SequenceMatcher
from typing import Any

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.rhyme.pinyin import load_pypinyin
from mpengine.lyrics.script import to_simplified
from mpengine.lyrics.verse.metre import TONE_OF_SIGN, Metre, Phrase, is_required
from mpengine.lyrics.verse.pasted import spell_metre
from mpengine.lyrics.verse.regulated import REGULATED_FORMS, regulated_metres
from mpengine.lyrics.verse.table import table_metres, tune_rows

_NEAREST_COUNT = 3
_LEAST_LIKENESS = 0.4
_LEAST_LIKENESS_OF_SOUND = 0.8  # any two names share many letters


def usual_names() -> list[str]:
    """Regulated verse, and then the tunes from the commonest down."""
    return [*REGULATED_FORMS, *tune_rows()]


def metres_of(usual_name: str) -> tuple[Metre, ...]:
    if usual_name in REGULATED_FORMS:
        return regulated_metres(usual_name)
    return table_metres(usual_name)


@build_once
def _tunes_by_name() -> dict[str, list[str]]:
    """One name can mean several tunes. That whose usual name it is comes first."""
    tunes = defaultdict(list, {to_simplified(name): [name] for name in usual_names()})
    for name, (_, _, other_names) in REGULATED_FORMS.items():
        for other in other_names:
            tunes[other].append(name)
    for name, row in tune_rows().items():
        for other in row["other_names"].split():
            tunes[to_simplified(other)].append(name)
    return dict(tunes)


def _plain(title: str) -> str:
    """The tune's part of a title such as 《沁園春·雪》."""
    words = re.findall(r"[^\W_]+", to_simplified(title))
    return words[0] if words else ""


def tunes_called(title: str) -> list[str]:
    return list(dict.fromkeys(_tunes_by_name().get(_plain(title), ())))


def nearest_names(name: str) -> list[str]:
    """By their characters, or by their sound, since a name is often typed with a homophone."""
    spell = load_pypinyin().lazy_pinyin
    sound = re.sub(r"\W", "", "".join(spell(name))).lower()
    plain = _plain(name)
    likeness = {}
    for known in _tunes_by_name():
        heard = SequenceMatcher(None, sound, "".join(spell(known))).ratio()
        seen = SequenceMatcher(None, plain, known).ratio()
        if seen >= _LEAST_LIKENESS or heard >= _LEAST_LIKENESS_OF_SOUND:
            likeness[known] = seen + heard
    return sorted(likeness, key=lambda known: -likeness[known])[:_NEAREST_COUNT]


def tune_metres(name: str) -> tuple[Metre, ...]:
    """The variants of every tune with this name, the likeliest first."""
    tunes = tunes_called(name)
    if not tunes:
        nearest = nearest_names(name)
        hint = f"did you mean {', '.join(nearest)}? " if nearest else ""
        raise InputError(
            f"unknown tune {name!r:.40}: {hint}`mpengine tunes` lists them all, "
            "and tones takes any other's pattern"
        )
    return tuple(
        metre._replace(rank=metre.rank + 2 * order)  # after both ranks of the tune before
        for order, tune in enumerate(tunes)
        for metre in metres_of(tune)
    )


def list_tunes() -> list[dict[str, Any]]:
    """For JSON. `characters` is of the first variant, and `examples` counts poems in the corpus."""
    return [_summary(metres_of(name)) for name in usual_names()]


def _summary(metres: tuple[Metre, ...]) -> dict[str, Any]:
    return {
        "name": metres[0].names[0],
        "other_names": list(metres[0].names[1:]),
        "characters": sum(metres[0].lengths),
        "examples": sum(metre.examples for metre in metres),
        "rhyme_book": metres[0].rhyme_book,
    }


def describe_tune(name: str) -> dict[str, Any]:
    """For JSON: the summary, and the variants of every tune with this name."""
    metres = tune_metres(name)
    variants = [
        {
            "tune": metre.names[0],
            "variant": metre.variant,
            "characters": sum(metre.lengths),
            "examples": metre.examples,
            "oblique_rhymes": metre.oblique_rhymes,
            "pattern": spell_metre(metre),
            "phrases": list(map(_describe_phrase, metre.phrases)),
        }
        for metre in metres
    ]
    return _summary(metres_of(metres[0].names[0])) | {"variants": variants}


def _describe_phrase(phrase: Phrase) -> dict[str, Any]:
    return {
        "length": phrase.length,
        "separator": phrase.separator,
        "letter": phrase.letter,
        "places": [
            {"wanted": TONE_OF_SIGN.get(sign), "required": is_required(sign)}
            for sign in phrase.tones
        ],
        "repeats": [echo._asdict() for echo in phrase.echoes],
    }
