import random

import pytest

from mpengine import Engine, Form, SamplingParams
from mpengine.decoding.drafting import Drafting, Guesses, Lookup, look_up
from mpengine.model.plan import Plan, Query, Segment
from tests.decoding.test_window import spy_on_plans
from tests.support import save_model

OPTIONS = [
    {"temperature": 0},
    {},
    {"temperature": 0.4, "top_k": 5},
    {"temperature": 0.4, "top_p": 0.8, "logprobs": True},
    {"temperature": 0.3, "repetition_penalty": 1.2, "keep": 7},
    {"temperature": 0, "no_repeat_ngram_size": 4},
    {"temperature": 0.6, "ignore_eos": False, "stop": ["春", "山水"]},
    {"temperature": 0.3, "form": Form(line_lengths=[5, 3], ban_words=["春风"], line_candidates=1)},
]


@pytest.mark.parametrize(
    ("precision", "ranks"), [("fp32", 1), ("fp16", 1), ("fp16", 2), ("int8", 1), ("int4", 1)]
)
def test_speculation_changes_no_output(tmp_path, monkeypatch, precision, ranks):
    save_model(tmp_path)
    rng = random.Random(0)

    def at_random(_, lookup, most):
        count = rng.randint(0, min(most, 5))
        return Guesses([], count) if rng.random() < 0.5 else Guesses(lookup.following[:count])

    monkeypatch.setattr(Drafting, "choose", at_random)
    monkeypatch.setattr("mpengine.runtime.setup.LEAST_DRAFT_WEIGHTS", 0)
    monkeypatch.setattr("mpengine.kernels.cpu.operators.SCREENED_WEIGHTS", 0 if ranks == 1 else 1e9)
    results, checks = {}, {}
    for speculate in (True, False):
        with Engine(
            tmp_path, precision=precision, model_parallel=ranks, speculate=speculate
        ) as engine:
            plans, base = (
                spy_on_plans(engine, monkeypatch),
                SamplingParams(max_new_tokens=250, seed=1, ignore_eos=True),
            )
            results[speculate] = [
                engine.generate(["花月"], base.replace(**options)) for options in OPTIONS
            ]
            checks[speculate] = sum(not plan.is_draft for plan in plans)
            assert engine.cache_blocks_used == 0
    assert results[True] == results[False]
    assert checks[True] < 0.8 * checks[False]


def test_a_lookup_continues_the_longest_match():
    assert look_up([1, 2, 3, 4, 9, 3, 5, 2, 3]) == Lookup(2, [4, 9, 3, 5, 2])
    assert look_up([7, 8, 7, 8]) == Lookup(2, [7, 8, 7, 8, 7])
    assert look_up([1, 2, 3]) == Lookup(0, [])


@pytest.mark.parametrize(
    ("draft_seconds", "row_seconds", "hit_rate", "wins"),
    [
        (0.3, 0.03, 0.8, True),
        (0.3, 0.03, 0.1, False),
        (0.95, 0.03, 0.8, False),
        (0.3, 1, 0.8, False),
    ],
)
def test_drafting_turns_itself_off_where_it_loses(draft_seconds, row_seconds, hit_rate, wins):
    drafting, rng, used = Drafting(True, has_draft_model=True), random.Random(0), []

    def step(rows, seconds, is_draft=False):
        drafting.observe(
            Plan([], [Segment([0] * rows, 0, [], [Query()] * rows, False)], is_draft), seconds, True
        )

    for _ in range(2000):
        used.append(count := drafting.choose(Lookup(0, []), 5).from_model)
        if count:
            step(1, draft_seconds, is_draft=True)
            drafting.record_model(rng.random() < hit_rate)
        step(count + 1, 1 + count * row_seconds)
    share = sum(map(bool, used[1000:])) / 1000
    assert share > 0.9 if wins else share < 0.1
