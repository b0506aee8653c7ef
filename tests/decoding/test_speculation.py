import itertools
import random

import pytest

from mpengine import Engine, Form, SamplingParams
from mpengine.decoding.speculation.costs import StepCosts
from mpengine.decoding.speculation.lookup import TokenLookup
from mpengine.decoding.speculation.policy import Policy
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
    {"temperature": 0.3, "frequency_penalty": 0.1, "presence_penalty": 1, "logit_bias": {20: 2}},
    {"temperature": 0, "no_repeat_ngram_size": 4},
    {"temperature": 0.6, "ignore_eos": False, "stop": ["春", "山水"]},
    {"temperature": 0.3, "form": Form(line_lengths=[5, 3], ban_words=["春风"], line_candidates=1)},
]
BEAM_OPTIONS = [
    {"num_beams": 4, "num_samples": 4, "logprobs": True, "top_logprobs": 2},
    {"num_beams": 2, "repetition_penalty": 1.3, "keep": 7},
    {"num_beams": 2, "frequency_penalty": 0.1, "logit_bias": {20: 1}, "max_new_tokens": 60},
    {"num_beams": 3, "no_repeat_ngram_size": 3},
    {"num_beams": 5, "ignore_eos": False, "stop": ["春", "山水"], "length_penalty": 2},
    {"num_beams": 3, "form": Form(line_lengths=[5, 3], ban_words=["春风"])},
    {"num_beams": 16, "max_new_tokens": 40},
]


@pytest.fixture(autouse=True)
def small_models_get_a_draft(monkeypatch):
    monkeypatch.setattr("mpengine.runtime.setup.LEAST_DRAFT_WEIGHTS", 0)


@pytest.mark.parametrize("searches", [OPTIONS, BEAM_OPTIONS], ids=["sampling", "beams"])
@pytest.mark.parametrize(
    ("precision", "ranks"), [("fp32", 1), ("fp16", 1), ("fp16", 2), ("int8", 1), ("int4", 1)]
)
def test_speculation_changes_no_output(
    tmp_path, monkeypatch, random_proposals, precision, ranks, searches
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
def test_speculating_beams_share_a_small_cache_with_jobs_that_come_and_go(
    tmp_path, monkeypatch, random_proposals, spare_blocks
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


@pytest.mark.parametrize(
    ("tokens", "length", "following"),
    [
        ([1, 2, 3, 4, 9, 3, 5, 2, 3], 2, [4, 9, 3, 5, 2]),
        ([7, 8, 7, 8], 2, [7, 8, 7, 8, 7]),
        ([1, 2, 3], 0, []),
    ],
)
def test_a_lookup_continues_the_longest_match(tokens, length, following):
    lookup = TokenLookup()
    lookup.extend(tokens)
    match = lookup.longest_match()
    assert (match.length, lookup.following(match, 5)) == (length, following)


def test_only_a_job_that_is_alone_speculates(bench, random_proposals):
    engine = bench(speculation=True)
    engine.submit([2], max_new_tokens=-1)
    other = engine.submit([3], max_new_tokens=40)
    engine.finish(other)
    assert [len(plan.queries()) for plan in engine.model.plans] == [2] * 40
    engine.step(20)
    assert any(plan.is_draft for plan in engine.model.plans)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize(
    ("draft_seconds", "row_seconds", "acceptance_rate", "wins"),
    [
        (0.3, 0.03, 0.8, True),
        (0.3, 0.03, 0.1, False),
        (0.95, 0.03, 0.8, False),
        (0.3, 1, 0.8, False),
    ],
)
def test_drafting_turns_itself_off_where_it_loses(
    draft_seconds, row_seconds, acceptance_rate, wins, width
):
    policy = Policy(width, has_draft_model=True)
    rng = random.Random(0)
    used = []
    for _ in range(2000):
        used.append(count := policy.choose([0] * width, 5).depth)
        if count:
            policy.costs.observe(plan_of(width, is_draft=True), draft_seconds)
            policy.report_model(rng.random() < acceptance_rate)
        policy.costs.observe(plan_of((count + 1) * width), 1 + count * row_seconds)
    share = sum(map(bool, used[1000:])) / 1000
    assert share > 0.9 if wins else share < 0.1


@pytest.mark.parametrize("from_model", [False, True])
@pytest.mark.parametrize("gains", [False, True])
def test_beams_stop_drafting_if_right_tokens_gain_no_levels(from_model, gains):
    policy = Policy(4, from_model)
    used = []
    for _ in range(1000):
        depth, is_draft = policy.choose([0 if from_model else 6] * 4, 5)
        for _ in range(depth * is_draft):
            policy.costs.observe(plan_of(4, is_draft=True), 0.3)
        policy.costs.observe(plan_of(4 * (depth + 1)), 1 + 0.3 * depth)
        policy.report_lookup(6, accepted=True)
        policy.report_levels(depth * gains)
        used.append(depth > 0)
    share = sum(used[500:]) / 500
    assert share > 0.9 if gains else share < 0.25


def test_steps_bound_by_arithmetic_turn_speculation_off_until_timed_again():
    costs = StepCosts(4)
    for rows in (4, 8) * 3:
        assert not costs.is_compute_bound
        costs.observe(plan_of(rows), rows)
    verdicts = []
    for _ in range(300):
        verdicts.append(costs.is_compute_bound)
        costs.observe(plan_of(4), 4)
    assert all(verdicts[:200])
    assert not verdicts[-1]
