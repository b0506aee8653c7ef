"""Words set to a melody, or to a Cantonese pattern of tones such as 0243."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.characters import BLANK, is_han
from mpengine.lyrics.music import cantonese
from mpengine.lyrics.music.contour import Place, cut_apart, places_of
from mpengine.lyrics.music.fit import LANGUAGES, Clash, Language, Misfit, find_clashes, speak
from mpengine.lyrics.music.phrasing import Melody, read_melody
from mpengine.lyrics.music.voice import track_labels
from mpengine.lyrics.pattern import PhrasePattern
from mpengine.lyrics.songs.reading import read_song
from mpengine.lyrics.songs.sections import Section, Slot
from mpengine.lyrics.songs.syllables import UNWRITTEN, syllables_of
from mpengine.options import MOST_FORM_LINES, MOST_LINE_CHARACTERS, Form

_SUNG_TONES = re.compile(r"[\W_xX]*\d[\W\d_xX]*")
# A rhyme lasts for this many lines at most, lest it run out of fitting characters.
_LINES_ON_ONE_RHYME = 8
_RHYME_LETTERS = "ABCDEFGH"


class Setting(NamedTuple):
    """What the words are set to."""

    language: Language
    phrases: list[tuple[Place, ...]]
    stanzas: list[list[int]]  # for each of a stanza's lines, how many phrases it has


class FittedPhrase(NamedTuple):
    text: str  # a character for each syllable; _ for one that is not Chinese. Empty if missing
    notes: int  # the syllables that it should have; 0 for a phrase too many
    tones: tuple[str, ...]  # as spoken: 0 is Mandarin's neutral tone, and "" is unknown
    clashes: tuple[Clash, ...]


def has_sung_tones(form: Form) -> bool:
    """Whether `tones` is a Cantonese pattern such as 0243, and not one of 平 and 仄."""
    return bool(form.tones and _SUNG_TONES.fullmatch(form.tones))


def melody_of(form: Form) -> Melody:
    return read_melody(form.melody or "", form.melody_track)


def describe_melody(form: Form) -> str:
    """Which track is sung, so that a wrong guess is seen."""
    melody = melody_of(form)
    return f"track {track_labels(melody.score.tracks)[melody.track]}"


def setting_of(form: Form) -> Setting:
    if form.melody is None:
        setting = _setting_of_tones(form)
    elif form.tones is not None:
        raise InputError("give melody or tones, not both")
    else:
        setting = _setting_of_melody(melody_of(form), LANGUAGES[form.language])
    longest = max(map(len, setting.phrases))
    if len(setting.phrases) > MOST_FORM_LINES or longest > MOST_LINE_CHARACTERS:
        raise InputError(
            f"a melody or its tones may have {MOST_FORM_LINES} lines of {MOST_LINE_CHARACTERS} "
            f"syllables; this has {len(setting.phrases)}, of up to {longest}"
        )
    return setting


def _setting_of_melody(melody: Melody, language: Language) -> Setting:
    stanzas: list[list[int]] = [[]]
    for line in melody.lines:
        stanzas[-1].append(1)
        if line.ends_stanza:
            stanzas.append([])
    return Setting(language, places_of(melody, language.least_interval), stanzas)


def _setting_of_tones(form: Form) -> Setting:
    if "language" in form.model_fields_set and form.language != "cantonese":
        raise InputError(f"tones in digits, as 0243, are for Cantonese, not {form.language}")
    rows = cantonese.read_pattern(form.tones or "")
    stanzas: list[list[int]] = [[]]
    for row in rows:
        if row:
            stanzas[-1].append(len(row))
        else:
            stanzas.append([])
    if sum(map(bool, rows)) == 1:  # as a flag gives it: there, a comma stands for a line break
        stanzas = [[1] * sum(map(len, rows))]
    language = LANGUAGES["cantonese"]._replace(rule=cantonese.PatternRule)
    return Setting(language, [phrase for row in rows for phrase in row], stanzas)


def sections_set_to(setting: Setting) -> list[Section]:
    """Every second line of a stanza rhymes, and so does its last."""
    language = setting.language
    phrases = iter(cut_apart(setting.phrases, language.middle_height))
    sections = []
    rhymes = 0
    for stanza in filter(None, setting.stanzas):
        lines = []
        for index, phrase_count in enumerate(stanza):
            line = [_phrase(next(phrases), language) for _ in range(phrase_count)]
            lines_left = len(stanza) - index
            if index == 0 or (index % _LINES_ON_ONE_RHYME == 0 and lines_left > 2):
                rhymes += 1
            if len(stanza) > 2 and (index % 2 or lines_left == 1):
                letter = _RHYME_LETTERS[(rhymes - 1) % len(_RHYME_LETTERS)]
                line[-1] = line[-1]._replace(letter=letter)
            lines.append(list(map(Slot, line)))
        sections.append(Section(None, lines))
    return sections


def _phrase(places: tuple[Place, ...], language: Language) -> PhrasePattern:
    return PhrasePattern(
        len(places), "", tones=language.rule(places), cost=Misfit(places, language)
    )


def fit_words(text: str, form: Form) -> list[FittedPhrase]:
    """Someone's own words on the form's melody or 0243 pattern, a phrase of the tune at a time."""
    language, phrases, _ = setting_of(form)
    rows = [line.text for line in read_song(text.replace(BLANK, UNWRITTEN)).lines()]
    fitted = []
    before = None
    for index, syllables in enumerate(lay_on(rows, list(map(len, phrases)))):
        places = phrases[index] if index < len(phrases) else ()
        characters = "".join(each if is_han(each) else BLANK for each in syllables)
        line = speak(characters, language)
        clashes = find_clashes(line, places, language, before)
        tones = tuple(tone for _, tone in line)
        fitted.append(FittedPhrase(characters, len(places), tones, tuple(clashes)))
        before = line[-1] if line and len(line) == len(places) else None
    return fitted


def lay_on(rows: Sequence[str], lengths: Sequence[int]) -> list[list[str]]:
    """The syllables for each phrase of a tune, and then any phrases too many.

    People break lines where they like, so words with the tune's own total go straight through.
    Otherwise each line, or each phrase if that count is nearer the tune's, gets a phrase.
    """
    lines = [phrases for phrases in map(syllables_of, rows) if phrases]
    by_phrase = [phrase for line in lines for phrase in line]
    syllables = [syllable for phrase in by_phrase for syllable in phrase]
    if len(syllables) == sum(lengths):
        return [syllables[start:end] for start, end in pairwise([0, *accumulate(lengths)])]
    by_line = [[syllable for phrase in line for syllable in phrase] for line in lines]
    laid = min(by_line, by_phrase, key=lambda laid: abs(len(laid) - len(lengths)))
    return laid + [[] for _ in lengths[len(laid) :]]
