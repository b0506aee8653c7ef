"""A theme's word is tried in some of a line's candidates."""

import random

import pytest

from mpengine import Engine, Form, SamplingParams, check
from tests.lyrics.vocabularies import each


def first_line(vocabulary, constraint, seed):
    """A random walk that takes the forced tokens, as a candidate does."""
    rng = random.Random(seed)
    text = b""
    while not constraint.lines_written:
        token = constraint.forced_token
        if token is None:
            mask = int.from_bytes(constraint.allowed().tobytes(), "little")
            token = rng.choice([id for id in range(mask.bit_length()) if mask >> id & 1])
        constraint, added = constraint.after(token, vocabulary.tokenizer.piece(token))
        text += added
    return text.decode()


def places_of_theme(vocabulary):
    start = vocabulary.start(Form(theme="明月", line_lengths="7,7"))
    return [first_line(vocabulary, start.for_candidate(n), n).find("明月") for n in range(8)]


def test_every_second_candidate_tries_the_word_on_another_beat(everyday):
    assert places_of_theme(everyday) == [-1, 0, -1, 2, -1, 4, -1, 5]


@each("word_pieces", "byte_pairs", "pieces")
def test_the_word_follows_a_token_that_crosses_its_beat(vocabulary):
    places = places_of_theme(vocabulary)
    assert places[:3] == [-1, 0, -1]
    assert places[3] >= 2


@pytest.mark.parametrize(
    "options",
    [{"ban_words": "明月"}, {"template": "_______，_______"}, {"acrostic": "春", "theme": "春"}],
    ids=["banned", "in a template", "already there"],
)
def test_a_word_is_not_tried_where_it_is_unwanted(everyday, options):
    form = Form(**{"theme": "明月", "line_lengths": "7,7"} | options)
    start = everyday.start(form)
    for number in range(8):
        assert form.theme not in first_line(everyday, start.for_candidate(number), number)[1:]


def test_quatrains_use_their_theme_and_keep_their_tones():
    forms = [Form(tune="七绝", theme=theme) for theme in ("故乡", "秋雨", "西湖", "白云", "江南")]
    with Engine() as engine:
        poems = [engine.generate("", SamplingParams(form=form, seed=0))[0].text for form in forms]
    assert sum(form.theme in poem for form, poem in zip(forms, poems, strict=True)) >= 4
    assert all(check(poem, form).passed for form, poem in zip(forms, poems, strict=True))
