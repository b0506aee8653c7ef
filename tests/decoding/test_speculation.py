import itertools
import random

import numpy as np
import pytest

from mpengine import Engine, Form, SamplingParams
from mpengine.decoding.speculation.costs import StepCosts
from mpengine.decoding.speculation.guesses import Guess, guessing, read_guess
from mpengine.decoding.speculation.lookup import TokenLookup
from mpengine.decoding.speculation.policy import Policy, Proposal
from mpengine.kernels.interface import BLOCK_TOKENS
from mpengine.model.plan import Plan, Query, Segment
from tests.decoding.test_window import spy_on_plans
from tests.model.test_families import save_llama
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


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_making_a_draft_leaves_a_llamas_own_weights_as_they_were(tmp_path, precision):
    save_llama(tmp_path, "llama")
    scores = []
    for speculate in (True, False):
        with Engine(tmp_path, precision=precision, speculate=speculate) as engine:
            scores.append(engine.score(list(range(2, 30))))
    assert scores[0] == scores[1]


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


@pytest.mark.parametrize(
    ("other", "drafts"),
    [
        ({}, True),
        ({"num_samples": 3}, True),
        ({"num_samples": 4}, False),
        ({"num_beams": 2}, False),
    ],
)
def test_only_a_few_samples_speculate_together(bench, random_proposals, other, drafts):
    engine = bench(speculation=True)
    engine.submit([2], max_new_tokens=-1)
    engine.finish(engine.submit([3], max_new_tokens=40, **other))
    assert any(plan.is_draft for plan in engine.model.plans) == drafts
    engine.model.plans.clear()
    engine.step(20)
    assert any(plan.is_draft for plan in engine.model.plans)


@pytest.mark.parametrize("seed", range(12))
def test_chains_and_leaves_change_no_text_in_a_tight_cache(bench, random_proposals, seed):
    rng = random.Random(seed)
    limits = {"blocks": rng.choice([4, 7, 100]), "step_tokens": rng.choice([3, 16, 256])}
    jobs = [
        ([2 + job] * rng.randint(1, 70), rng.choice([0, 0.3]), rng.choice([1, 1, 2]))
        for job in range(rng.randint(1, 3))
    ]

    def run(engine):
        requests = [
            engine.submit(ids, temperature=temperature, num_samples=samples, max_new_tokens=150)
            for ids, temperature, samples in jobs
        ]
        texts = [[each.token_ids for each in results] for results in engine.finish(*requests)]
        assert engine.scheduler.pool.used == 0
        return texts

    jobs = [(ids, heat, samples if heat else 1) for ids, heat, samples in jobs]
    assert run(bench(speculation=True, **limits)) == run(bench())


def test_a_leaf_saves_a_step_where_the_chain_is_wrong(bench, monkeypatch):
    monkeypatch.setattr(Policy, "choose", lambda *_, most_depth: Proposal(min(most_depth, 1), True))
    monkeypatch.setattr(Policy, "drafts_on", lambda _, proposal, rows, __: rows < proposal.depth)

    def real_steps(adds_leaf):
        monkeypatch.setattr(Policy, "adds_leaf", lambda *_: adds_leaf)
        engine = bench(speculation=True, window=512)
        engine.generate([2], max_new_tokens=400, temperature=0.01)
        return sum(not plan.is_draft for plan in engine.model.plans)

    assert real_steps(adds_leaf=True) <= 205 < real_steps(adds_leaf=False)


def test_a_long_past_is_not_judged_by_a_short_ones_timings(bench):
    engine = bench(speculation=True, window=2048)
    policies = []
    for length in (5, 1500, 9):
        request = engine.submit([2] * length, max_new_tokens=100)
        engine.step(10)
        policies.append(engine.scheduler._speculator._timed)
        engine.finish(request)
    assert policies[0] is policies[2]
    assert policies[1] not in (None, policies[0])


def test_a_chain_stops_at_a_doubtful_guess_and_takes_its_runner_up_along():
    policy = Policy(1, has_draft_model=True)
    for depth in [*range(8)] * 3:
        policy.costs.observe(plan_of(1, is_draft=True), 0.5)
        policy.costs.observe(plan_of(1 + depth), 1 + 0.02 * depth)
    proposal = policy.choose([0], 7)
    sure, doubtful = (policy.guess_rates.chances(Guess(1, 2, margin)) for margin in (5, 0.01))
    assert policy.drafts_on(proposal, 1, sure[0])
    assert not policy.adds_leaf(1, sure[1])
    assert not policy.drafts_on(proposal, 1, doubtful[0])
    assert policy.adds_leaf(1, doubtful[1])


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("options", [{}, {"top_k": 5}, {"top_p": 0.9}])
def test_a_runner_up_is_what_would_be_drawn_without_the_winner(tmp_path, ranks, options):
    save_model(tmp_path)
    queries = [Query(temperature=0.7, noise_key=key, **options) for key in range(20)]
    with Engine(tmp_path, model_parallel=ranks, precision="fp32") as engine:
        execute = engine._cluster.replicas[0].scheduler._execute

        def answer(query):
            return execute(Plan([Segment([5], 0, [0], [query], False)]))[0].answers[0]

        for query in queries:
            guess = read_guess(query, answer(guessing(query)))
            assert answer(query).ids == [guess.token]
            assert guess.runner_up not in (None, guess.token)
            if not options:  # a ban would move the edge of the top k or of the nucleus
                without = query._replace(banned=np.array([guess.token]))
                assert answer(without).ids == [guess.runner_up]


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
