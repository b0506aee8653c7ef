"""logit_bias, presence_penalty and frequency_penalty, against OpenAI's formula in transformers."""

import pytest
import torch

from mpengine import Engine, Form, InputError, SamplingParams
from mpengine.inspection import local_step
from tests.support import character_tokenizer, greedy, reference_logprobs, save_model

PROMPT = [12, 13, 14, 3]
UNKNOWN = 1
ADJUSTMENTS = [
    {"presence_penalty": 1.5},
    {"frequency_penalty": 0.4},
    {"frequency_penalty": -0.1, "presence_penalty": 2},
    {"logit_bias": {3: 1.5, 12: -100, 25: 2, UNKNOWN: 100}},
    {"logit_bias": {3: 3, 25: 4}, "frequency_penalty": 0.3, "repetition_penalty": 1.6},
]


def generate_in_transformers(model, options, **search):
    """It has the bias and the repetition penalty, in vLLM's order. The others come after those."""

    def penalize(ids, scores):
        written = ids[:, len(PROMPT) :]
        counts = torch.zeros_like(scores).scatter_add(1, written, torch.ones(written.shape))
        scores = scores - options.get("frequency_penalty", 0) * counts
        return scores - options.get("presence_penalty", 0) * (counts > 0)

    biases = [[[id], float(bias)] for id, bias in options.get("logit_bias", {}).items()]
    rows = model.generate(
        torch.tensor([PROMPT]), max_new_tokens=30, min_new_tokens=30, do_sample=False,
        sequence_bias=biases or None, repetition_penalty=options.get("repetition_penalty", 1.0),
        suppress_tokens=[UNKNOWN], logits_processor=[penalize], **search,
    )  # fmt: skip
    return rows[0, len(PROMPT) :].tolist()


@pytest.mark.parametrize("num_beams", [1, 3])
@pytest.mark.parametrize("options", ADJUSTMENTS, ids=str)
def test_greedy_and_beam_search_equal_transformers(engine, tiny, options, num_beams):
    params = greedy(30, min_new_tokens=30, num_beams=num_beams)
    [plain] = engine.generate([PROMPT], params)
    [adjusted] = engine.generate([PROMPT], params.replace(**options))
    assert adjusted.token_ids == generate_in_transformers(tiny.model, options, num_beams=num_beams)
    assert adjusted.token_ids != plain.token_ids


@pytest.mark.parametrize("draw", [{}, {"top_k": 6}, {"top_p": 0.8}], ids=str)
def test_one_seed_gives_one_text_on_any_ranks_and_in_any_batch(exact, exact_pair, draw):
    base = SamplingParams(max_new_tokens=40, seed=3, ignore_eos=True, **draw)
    batch = [base.replace(**options) for options in [{}, *ADJUSTMENTS]]
    requests = [exact_pair.submit(PROMPT, params) for params in batch]
    together = [request.results() for request in requests]
    assert together == [exact.generate([PROMPT], params) for params in batch]


def test_reported_logprobs_are_the_models_own(engine, tiny):
    params = greedy(3, logit_bias={20: 100}, presence_penalty=2, logprobs=True)
    [result] = engine.generate([PROMPT], params)
    assert result.token_ids == [20] * 3
    expected = reference_logprobs(tiny.model, [*PROMPT, 20, 20])[-3:, 20]
    assert result.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_contrastive_search_weighs_the_biased_probabilities(exact):
    params = SamplingParams(max_new_tokens=20, penalty_alpha=0.4, top_k=3, ignore_eos=True)
    [plain] = exact.generate([PROMPT], params)
    first = plain.token_ids[0]
    [banned] = exact.generate([PROMPT], params.replace(logit_bias={first: -100}))
    [forced] = exact.generate([PROMPT], params.replace(logit_bias={first: 100}))
    assert first not in banned.token_ids
    assert forced.token_ids == [first] * 20


def test_a_form_outweighs_any_bias(exact):
    biases = {exact.tokenizer.find("a"): 100, exact.tokenizer.find("山"): 50}
    params = SamplingParams(logit_bias=biases, form=Form(line_lengths=[3], line_candidates=1))
    assert exact.generate([PROMPT], params)[0].text.split() == ["山山山"]


def test_choosing_among_candidate_lines_does_not_undo_a_bias(exact):
    def count(line_candidates):
        form = Form(line_lengths=[5], line_candidates=line_candidates)
        biases = {exact.tokenizer.find("山"): 3}
        params = SamplingParams(logit_bias=biases, form=form, seed=1, num_samples=20)
        return sum(result.text.count("山") for result in exact.generate([PROMPT], params))

    assert count(line_candidates=8) >= 0.8 * count(line_candidates=1) > 0


def test_a_screened_head_gives_a_biased_token_its_exact_logit(tmp_path, monkeypatch):
    characters = "".join(chr(0x4E00 + index) for index in range(3000))
    model = save_model(tmp_path, character_tokenizer(characters))
    logprobs = reference_logprobs(model, PROMPT)[-1]
    unlikely = logprobs.argsort()[:5].tolist()
    monkeypatch.setattr("mpengine.kernels.cpu.operators.SCREENED_WEIGHTS", 0)
    with Engine(tmp_path, precision="int8") as engine:
        assert local_step(engine).decoder.lm_head.table.screen
        for token in unlikely:
            params = greedy(1, logit_bias={token: 100}, logprobs=True)
            [result] = engine.generate([PROMPT], params)
            assert result.token_ids == [token]
            # Scoring computes its target from the exact table. The screen is off by about 0.1.
            assert result.logprobs == pytest.approx(engine.score([*PROMPT, token])[-1:], abs=2e-3)


@pytest.mark.parametrize(
    "given",
    [
        {17: 2, 5: -100},
        {"5": -100, "17": 2.0},
        "5:-100, 17:2",
        '{"5": -100, "17": 2}',
        ["5:1", "17:2,5:-100"],
        [[5, -100], [17, 2]],
    ],
    ids=str,
)
def test_a_bias_may_be_given_as_python_json_or_a_flag_has_it(given):
    params = SamplingParams(logit_bias=given)
    assert params.logit_bias == ((5, -100), (17, 2))
    assert params.replace(seed=1).logit_bias == params.logit_bias


@pytest.mark.parametrize(
    "given", ["5", "春:1", {5: 101}, {-1: 1}, 5, [[5]], dict.fromkeys(range(2000), 1), {10**6: 1}]
)
def test_a_bias_that_cannot_be_used_is_refused_by_name(given):
    with pytest.raises(InputError, match="logit_bias"):
        SamplingParams(logit_bias=given).check_token_ids(vocab_size=50_000)
