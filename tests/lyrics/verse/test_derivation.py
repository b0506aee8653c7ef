import random
from importlib import import_module

import pytest

from mpengine import check
from mpengine.lyrics.verse.table import tune_rows
from tests.support import ROOT

CHARACTERS = {"平": "天山江花楼", "仄": "雪月水酒梦"}
OBLIQUE_RHYMES = ["雪月", "水里", "酒柳", "草老", "雨暮"]
LEVEL_RHYMES = ["天山", "花家", "楼秋", "江香", "风红"]


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return import_module("derive_tunes"), import_module("derive_corpus")


def invented_poem(rng):
    """The first place of each phrase is free, and one poet in six departs at the third."""

    def phrase(tones, rhyme):
        tones = rng.choice("平仄") + tones
        return "".join(rng.choice(CHARACTERS[tone]) for tone in tones) + rhyme + "。\n"

    oblique = rng.choice(OBLIQUE_RHYMES)
    level = rng.choice(LEVEL_RHYMES)
    third = "仄" if rng.random() < 1 / 6 else "平"
    return (
        phrase("仄平平", oblique[0])
        + phrase(f"仄{third}平", oblique[1])
        + phrase("仄仄平", level[0])
        + phrase("仄仄平", level[1])
    )


def test_a_tunes_rules_are_learned_from_its_poems(scripts):
    derive, corpus = scripts
    rng = random.Random(0)
    poems = [corpus.Poem("新调", invented_poem(rng)) for _ in range(100)]
    (variant,) = derive.tune_row("新调", poems)["variants"]
    assert variant["pattern"] == "中仄平平仄A。中仄○平仄A。中仄仄平平B。中仄仄平平B。"


def test_the_tune_of_held_out_poems_is_named(scripts, data):
    _, held_out = scripts[1].split_ci(data / "poems")
    poems = [(tune, poem.text) for tune in tune_rows() for poem in held_out[tune]][::4]
    assert sum(check(text).tune == tune for tune, text in poems) >= 0.95 * len(poems) > 300
