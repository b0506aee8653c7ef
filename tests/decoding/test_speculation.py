import itertools
import random

import pytest

from mpengine import Engine, Form, SamplingParams
from mpengine.decoding.drafting import Drafting, Guesses, Lookup, look_up
from mpengine.kernels.interface import BLOCK_TOKENS
from mpengine.model.plan import Plan, Query, Segment
from tests.decoding.test_window import spy_on_plans
from tests.support import greedy, save_model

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
BEAM_OPTIONS = [
    {"num_beams": 4, "num_samples": 4, "logprobs": True, "top_logprobs": 2},
    {"num_beams": 2, "repetition_penalty": 1.3, "keep": 7},
    {"num_beams": 3, "no_repeat_ngram_size": 3},
    {"num_beams": 5, "ignore_eos": False, "stop": ["春", "山水"], "length_penalty": 2},
    {"num_beams": 3, "form": Form(line_lengths=[5, 3], ban_words=["春风"])},
    {"num_beams": 16, "max_new_tokens": 40},
]


@pytest.fixture(autouse=True)
def small_models_get_a_draft(monkeypatch):
    monkeypatch.setattr("mpengine.runtime.setup.LEAST_DRAFT_WEIGHTS", 0)


@pytest.fixture
def random_guesses(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(Drafting, "is_hopeless", False)
    monkeypatch.setattr(
        Drafting,
        "choose",
        lambda _, __, most: Guesses(rng.randint(0, min(most, 5)), rng.random() < 0.5),
    )


@pytest.mark.parametrize("searches", [OPTIONS, BEAM_OPTIONS], ids=["sampling", "beams"])
@pytest.mark.parametrize(
    ("precision", "ranks"), [("fp32", 1), ("fp16", 1), ("fp16", 2), ("int8", 1), ("int4", 1)]
)
def test_speculation_changes_no_output(
    tmp_path, monkeypatch, random_guesses, precision, ranks, searches
):
    save_model(tmp_path)
    monkeypatch.setattr("mpengine.kernels.cpu.operators.SCREENED_WEIGHTS", 0 if ranks == 1 else 1e9)
    results, checks = {}, {}
    for speculate in (True, False):
        with Engine(
            tmp_path,
            precision=precision,
            model_parallel=ranks,
            speculate=speculate,
            cache_size=8192,
        ) as engine:
            plans, base = (
                spy_on_plans(engine, monkeypatch),
                SamplingParams(max_new_tokens=250, seed=1, ignore_eos=True),
            )
            results[speculate] = [
                engine.generate(["花月"], base.replace(**options)) for options in searches
            ]
            checks[speculate] = sum(not plan.is_draft for plan in plans)
            assert engine.cache_blocks_used == 0
    assert results[True] == results[False]
    assert checks[True] < 0.8 * checks[False]


@pytest.mark.parametrize("spare_blocks", [0, 1, 5, 30])
def test_guessing_beams_share_a_small_cache_with_jobs_that_come_and_go(
    tmp_path, monkeypatch, random_guesses, spare_blocks
):
    save_model(tmp_path, n_head=1)  # fewer heads than threads, which then split the sequences
    beams = SamplingParams(
        seed=1, num_beams=3, num_samples=3, max_new_tokens=300, ignore_eos=True, logprobs=True
    )
    visitor = greedy(3, ignore_eos=True)
    with Engine(tmp_path, speculate=False) as engine:
        expected = engine.generate(["花月"], beams), engine.generate(["山水" * 40], visitor)
    with Engine(tmp_path, cache_size=(9 + spare_blocks) * BLOCK_TOKENS) as engine:
        scheduler, visitors, steps = engine._cluster.replicas[0].scheduler, [], itertools.count(1)
        execute = scheduler._execute

        def execute_and_interrupt(plan):
            if next(steps) % 17 == 0:
                visitors.append(engine.submit("山水" * 40, visitor))
            return execute(plan)

        monkeypatch.setattr(scheduler, "_execute", execute_and_interrupt)
        assert engine.generate(["花月"], beams) == expected[0]
        answers = {tuple(request.results()[0].token_ids) for request in visitors}
        assert answers == {tuple(expected[1][0].token_ids)}
        assert engine.cache_blocks_used == 0


def plan_of(rows, is_draft=False):
    return Plan([Segment([0], 0, [], [Query()], False)] * rows, is_draft)


def test_a_lookup_continues_the_longest_match():
    assert look_up([1, 2, 3, 4, 9, 3, 5, 2, 3]) == Lookup(2, [4, 9, 3, 5, 2])
    assert look_up([7, 8, 7, 8]) == Lookup(2, [7, 8, 7, 8, 7])
    assert look_up([1, 2, 3]) == Lookup(0, [])


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize(
    ("draft_seconds", "row_seconds", "hit_rate", "wins"),
    [
        (0.3, 0.03, 0.8, True),
        (0.3, 0.03, 0.1, False),
        (0.95, 0.03, 0.8, False),
        (0.3, 1, 0.8, False),
    ],
)
def test_drafting_turns_itself_off_where_it_loses(
    draft_seconds, row_seconds, hit_rate, wins, width
):
    drafting, rng, used = Drafting(width, has_draft_model=True), random.Random(0), []

    for _ in range(2000):
        used.append(count := drafting.choose([0] * width, 5).depth)
        if count:
            drafting.observe(plan_of(width, is_draft=True), draft_seconds)
            drafting.record_model(rng.random() < hit_rate)
        drafting.observe(plan_of((count + 1) * width), 1 + count * row_seconds)
    share = sum(map(bool, used[1000:])) / 1000
    assert share > 0.9 if wins else share < 0.1


@pytest.mark.parametrize("from_model", [False, True])
@pytest.mark.parametrize("gains", [False, True])
def test_beams_stop_guessing_if_right_tokens_gain_no_levels(from_model, gains):
    drafting, used = Drafting(4, from_model), []
    for _ in range(1000):
        depth, is_draft = drafting.choose([0 if from_model else 6] * 4, 5)
        for _ in range(depth * is_draft):
            drafting.observe(plan_of(4, is_draft=True), 0.3)
        drafting.observe(plan_of(4 * (depth + 1)), 1 + 0.3 * depth)
        drafting.record_text(6, hit=True)
        drafting.record_gain(depth * gains)
        used.append(depth > 0)
    share = sum(used[500:]) / 500
    assert share > 0.9 if gains else share < 0.25


def test_steps_bound_by_arithmetic_end_the_search_for_guesses_until_timed_again():
    drafting = Drafting(4, has_draft_model=False)
    for rows in (4, 8) * 3:
        assert not drafting.is_hopeless
        drafting.observe(plan_of(rows), rows)
    verdicts = []
    for _ in range(300):
        verdicts.append(drafting.is_hopeless)
        drafting.observe(plan_of(4), 4)
    assert all(verdicts[:200])
    assert not verdicts[-1]
