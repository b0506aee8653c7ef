"""The layouts that a form can take, ranked by how well they suit the user's own characters."""

from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.arrangement import Arranger
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.layout import Layout
from mpengine.lyrics.pattern import Pattern
from mpengine.lyrics.rhyme import RhymeBook, book_of_form
from mpengine.lyrics.rhyme_groups import count_broken_rhymes
from mpengine.lyrics.songs import song_patterns
from mpengine.lyrics.tones import misfit_of
from mpengine.lyrics.verse import verse_patterns
from mpengine.options import Form

MOST_FORMS_KEPT = 8  # by each cache; a batch or a server mostly uses one form many times over


class Suitability(NamedTuple):
    """Of a layout to the characters that are fixed in it. Lower is better."""

    faults: int  # tones, rhymes, repeats and breaks that they depart from
    rank: int  # the pattern's own
    doubts: int  # characters that have the right tone only in one of several readings


def patterns_of(form: Form) -> list[Pattern]:
    """Those of its tune, couplet, tones, song, preset or melody, best first. It may have none."""
    verse = verse_patterns(form)
    songs = song_patterns(form)
    if verse and songs:
        raise InputError("tune, couplet and 平仄 tones do not go with like, structure or melody")
    return verse or songs


def layouts_of(form: Form) -> list[Layout]:
    """Best first. Raises InputError if the options contradict each other."""
    return _ranked_layouts(without_theme(form))


def lay_out(form: Form) -> Layout:
    return layouts_of(form)[0]


def without_theme(form: Form) -> Form:
    """All that layouts and masks depend on, so that a batch of many themes shares them."""
    return form.model_copy(update={"theme": None}) if form.theme else form


def book_of(form: Form, layout: Layout) -> RhymeBook:
    return book_of_form(form, layout.pattern.rhyme_book)


def suitability(form: Form, layout: Layout) -> Suitability:
    misfits = [misfit_of(line) for line in layout.lines]
    faults = layout.broken_rules + sum(misfit.faults for misfit in misfits)
    faults += count_broken_rhymes(layout, book_of(form, layout), form.rhyme_depth)
    return Suitability(faults, layout.pattern.rank, sum(misfit.doubts for misfit in misfits))


def _rank_layouts(form: Form) -> list[Layout]:
    arranger = Arranger(form)
    patterns = patterns_of(form)
    if not patterns:
        return [arranger.plain()]

    is_classical = not song_patterns(form)
    layouts = []
    problems = []
    for pattern in patterns:
        try:
            layouts.append(arranger.over(pattern, is_classical))
        except InputError as problem:
            problems.append(problem)
    if layouts:
        return sorted(layouts, key=lambda layout: suitability(form, layout))
    if form.like is None or form.melody or form.tones:
        raise problems[0]
    # The options ask for another count of lines, so the song lends its lengths and rhymes alone.
    phrases = patterns[0].phrases
    return [arranger.plain([each.length for each in phrases], [each.letter for each in phrases])]


_ranked_layouts = build_once(_rank_layouts, MOST_FORMS_KEPT)
