"""The features that a user can combine, and seeded cases in which each meets every other."""

import random
from itertools import combinations, product
from typing import NamedTuple

from tests.lyrics.music.scores import musicxml

SEARCHES = {
    "greedy": {"temperature": 0, "repetition_penalty": 1.2},
    "sampling": {"top_p": 0.9, "frequency_penalty": 0.5},
    "samples": {"num_samples": 2, "top_k": 20},
    "beams": {"num_beams": 3},
    "best beams": {"num_beams": 3, "num_samples": 2},
    "contrastive": {"top_k": 3, "penalty_alpha": 0.5},
}


class Lyric(NamedTuple):
    options: dict
    expected: dict | None = None  # for `tests.lyrics.checker.check`, if the form has lines


TEMPLATE = "白云__，\n___春风。"
BANNED = ["花", "明月"]
FORMS = {
    "none": Lyric({"max_new_tokens": 60, "ignore_eos": True}),
    "bans": Lyric({"max_new_tokens": 24, "ban_words": BANNED}),
    "lines": Lyric(
        {"line_lengths": [5, 7, 5], "rhyme_scheme": "AxA", "acrostic": "春江", "theme": "江山"},
        {"lengths": [5, 7, 5], "scheme": "AxA", "acrostic": "春江"},
    ),
    "template": Lyric(
        {"template": TEMPLATE, "rhyme_scheme": "AA"}, {"template": TEMPLATE, "scheme": "AA"}
    ),
    "tune": Lyric({"tune": "五绝", "include_words": ["江山"]}, {"lengths": [5] * 4}),
    "couplet": Lyric({"couplet": "春风归远山"}, {"lengths": [5]}),
    "like": Lyric({"like": "春江花月夜\n山水云雨\n"}, {"lengths": [5, 4]}),
    "melody": Lyric({"melody": musicxml("C D E r | G E D C | r:4")}, {"lengths": [3, 4]}),
}


class Setup(NamedTuple):
    """What an engine is opened with."""

    family: str
    precision: str
    ranks: int
    adapter: str


class Call(NamedTuple):
    """What it is then asked for, and how."""

    search: str
    form: str
    prompt_format: str
    interface: str


CHAT_FAMILIES = {"qwen2", "qwen3"}
CHOICES = {
    "family": ["gpt2", "cpm", "llama", "mistral", "qwen2", "qwen3"],
    "precision": ["fp32", "fp16", "int8", "int4"],
    "ranks": [1, 2, 3],
    "adapter": ["none", "lora", "dora"],
    "search": list(SEARCHES),
    "form": list(FORMS),
    "prompt_format": ["text", "lines", "chat"],
    "interface": ["stream", "astream", "command", "batch", "http", "http stream"],
}

# Each is a message, and the features that bring it when they meet.
REFUSALS = {
    "needs a Hugging Face base": {"family": {"cpm"}, "adapter": {"dora"}},
    "has no chat template": {
        "family": set(CHOICES["family"]) - CHAT_FAMILIES,
        "prompt_format": {"chat"},
    },
    "stream gives one text": {
        "search": {"samples", "best beams"},
        "interface": {"stream", "astream"},
    },
}

_TRIES = 100  # draws from which the one that adds most is kept
# Ranks that share their cores with other tests wait for a turn at every sum.
_COST_OF_SEVERAL_RANKS = 2


def is_refused(features):
    return any(
        all(features.get(name) in values for name, values in causes.items())
        for causes in REFUSALS.values()
    )


def pairs_in(features):
    return {frozenset(pair) for pair in combinations(features.items(), 2)}


def allowed_pairs(names):
    pairs = set()
    for first, second in combinations(names, 2):
        for values in product(CHOICES[first], CHOICES[second]):
            features = dict(zip((first, second), values, strict=True))
            if not is_refused(features):
                pairs |= pairs_in(features)
    return pairs


def draw_cases(seed):
    """Each setup with its calls. Any two features that are not refused meet in at least one."""
    rng = random.Random(seed)

    def draw(names, given):
        while True:
            features = given | {name: rng.choice(CHOICES[name]) for name in names}
            if not is_refused(features):
                return features

    def cover(unmet, draw_one):
        def worth(features):
            cost = _COST_OF_SEVERAL_RANKS if features["ranks"] > 1 else 1
            return len(pairs_in(features) & unmet) / cost

        while unmet:
            best = max((draw_one() for _ in range(_TRIES)), key=worth)
            if pairs_in(best) & unmet:
                unmet -= pairs_in(best)
                yield best

    # Opening an engine costs more than a call, so the calls share as few setups as will do.
    setups = list(cover(allowed_pairs(Setup._fields), lambda: draw(Setup._fields, {})))
    cases = {}
    for features in cover(allowed_pairs(CHOICES), lambda: draw(Call._fields, rng.choice(setups))):
        setup = Setup(*map(features.get, Setup._fields))
        cases.setdefault(setup, []).append(Call(*map(features.get, Call._fields)))
    return cases
