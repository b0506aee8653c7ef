import random

import pytest

from mpengine import Engine, InputError, SamplingParams
from mpengine.decoding.window import Window
from tests.support import greedy, reference_logprobs


def spy_on_plans(engine, monkeypatch):
    scheduler, plans = engine._cluster.replicas[0].scheduler, []
    execute = scheduler._execute
    monkeypatch.setattr(scheduler, "_execute", lambda plan: plans.append(plan) or execute(plan))
    return plans


@pytest.mark.parametrize("keep", [0, 5, 40])
def test_every_step_past_the_window_equals_an_uncached_run(engine, tiny, keep):
    prompt = list(range(2, 32)) + list(range(31, 15, -1))
    params = SamplingParams(
        max_new_tokens=260, seed=keep, keep=keep, ignore_eos=True, logprobs=True
    )
    [result] = engine.generate([prompt], params)
    window, seen = Window(96, keep, engine.tokenizer.ends_line), prompt
    for token, logprob in zip(result.token_ids, result.logprobs, strict=True):
        assert seen[:keep] == prompt[:keep]
        assert logprob == pytest.approx(
            reference_logprobs(tiny.model, seen)[-1, token].item(), abs=1e-4
        )
        seen = [*(window.cut(seen) if len(seen) == 96 else seen), token]
    assert engine.score(prompt + result.token_ids)[45:95] == pytest.approx(
        result.logprobs[:50], abs=1e-4
    )


def test_scoring_passes_through_the_same_windows_as_generation(exact):
    [result] = exact.generate(
        [[3]], SamplingParams(max_new_tokens=400, ignore_eos=True, logprobs=True)
    )
    assert exact.score([3, *result.token_ids]) == pytest.approx(result.logprobs, abs=1e-5)


def test_a_cut_keeps_the_prefix_and_the_newest_tokens():
    rng = random.Random(0)
    for _ in range(500):
        size = rng.randint(4, 200)
        pinned = rng.randint(0, size * 3 // 4)
        tokens = [rng.randrange(20) for _ in range(size + rng.choice([0, 1, 500]))]
        kept = Window(size, pinned, lambda token: token == 0).cut(tokens)
        newest = len(kept) - pinned
        assert kept == tokens[:pinned] + tokens[len(tokens) - newest :]
        assert (size - pinned) // 2 * 3 // 4 <= newest <= (size - pinned) // 2


def test_a_cut_prefers_the_start_of_a_line():
    tokens = [1] * 100
    tokens[53] = 0
    assert len(Window(100, 0, lambda token: token == 0).cut(tokens)) == 46


def test_a_long_prompt_keeps_its_newest_part_and_says_so(exact, caplog):
    prompt = [5, 6, 7, 8, 9, 10, 11] * 100
    assert (
        exact.generate([prompt], greedy(9))[0].token_ids
        == exact.generate([prompt[-48:]], greedy(9))[0].token_ids
    )
    assert "700 tokens" in caplog.text


def test_keeping_most_of_the_window_is_refused(exact):
    with pytest.raises(InputError, match="keep is 90"):
        exact.generate(["春"], SamplingParams(keep=90))


def test_work_per_token_does_not_grow_with_the_text(tiny, monkeypatch):
    monkeypatch.setattr("mpengine.decoding.continuation.HISTORY_TOKENS", 200)
    with Engine(tiny.folder, speculate=False) as engine:
        plans = spy_on_plans(engine, monkeypatch)
        engine.generate(
            ["春"],
            SamplingParams(max_new_tokens=4000, seed=1, ignore_eos=True, repetition_penalty=1.1),
        )
    segments = [segment for plan in plans for segment in plan.segments]
    rows = [len(segment.tokens) for segment in segments]
    assert len(plans) <= 4000
    assert sum(rows[len(rows) * 3 // 4 :]) < 1.15 * sum(rows[: len(rows) // 4]) + 96
    assert max(segment.start + len(segment.tokens) for segment in segments) == 96
    assert max(len(query.repeated) for segment in segments for query in segment.queries) == 200
