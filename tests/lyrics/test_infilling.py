"""Blanks and fixed text on a running engine, against the same model in transformers."""

import re
from statistics import mean
from types import SimpleNamespace

import pytest
from opencc import OpenCC

from mpengine import Engine, Form, SamplingParams
from mpengine.checkpoint.layout import DataLayout, write_layout
from mpengine.runtime.replica import Replica
from tests.lyrics.cases import HAN
from tests.support import character_tokenizer, reference_scores, save_model

SEARCHES = [
    {},
    {"temperature": 0},
    {"num_beams": 3},
    {"top_k": 3, "penalty_alpha": 0.5},
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One model twice: as any base model, and as if `train` had made it."""
    folder = tmp_path_factory.mktemp("infilling")
    reference = save_model(folder, character_tokenizer("\n，。〖〗□" + HAN))
    with Engine(folder, precision="fp32") as base:
        write_layout(folder, DataLayout())
        with Engine(folder, precision="fp32") as trained:
            yield SimpleNamespace(base=base, trained=trained, reference=reference)


def scores_of(models, text):
    """Of each character, after the token that opens a text."""
    return reference_scores(models.reference, [0, *models.base.tokenizer.encode(text)])


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_a_trained_model_reads_a_preview_that_the_result_never_shows(models, search):
    template = "春风，__月。\n江山，___。梅花，__"
    params = SamplingParams(form=Form(template=template), seed=0, logprobs=True, **search)
    [result] = models.trained.generate([""], params)
    first, second, _ = re.fullmatch(
        re.sub("_+", lambda gap: f"({'.' * len(gap[0])})", template), result.text
    ).groups()

    written = models.base.tokenizer.decode(result.token_ids)
    assert written.startswith(f"春风，{first}月。\n江山，{second}。\n梅花，")
    previews = ["〖□□月，江山，□□□〗", "〖□□□，梅花，□□〗"]
    read = written[:3] + previews[0] + written[3:11] + previews[1] + written[11:]
    outside = re.sub("〖.*?〗", lambda preview: "#" * len(preview[0]), read)
    expected = [
        score for score, char in zip(scores_of(models, read), outside, strict=True) if char != "#"
    ]
    assert result.logprobs == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("candidates", [1, 8])
@pytest.mark.parametrize("name", ["base", "trained"])
def test_asking_for_logprobs_changes_no_token_even_past_the_window(models, name, candidates):
    template = "春风明月江山，_梅花_归舟。" * 12
    params = SamplingParams(form=Form(template=template, line_candidates=candidates), seed=1)
    engine = getattr(models, name)
    [plain] = engine.generate(["秋水"], params)
    [scored] = engine.generate(["秋水"], params.replace(logprobs=True, top_logprobs=2))
    assert re.fullmatch(template.replace("_", "."), plain.text)
    assert scored.token_ids == plain.token_ids
    assert len(scored.logprobs) == len(scored.top_logprobs) == len(plain.token_ids)
    assert engine.cache_blocks_used == 0


def test_a_base_model_fills_a_blank_so_as_to_make_the_next_lines_likely(models):
    def likelihood_after(following):
        """Of one continuation, after blanks that were filled with `following` in view."""
        form = Form(template=f"___，{following}。")
        results = models.base.generate([""], SamplingParams(form=form, seed=0, num_samples=24))
        fillings = [result.text[:3] for result in results]
        assert len(set(fillings)) > 20
        return mean(sum(scores_of(models, f"\n{text}，江山秋水春风。")[-7:]) for text in fillings)

    assert likelihood_after("江山秋水春风") > likelihood_after("梅花归舟白云") + 0.5


@pytest.mark.parametrize("candidates", [1, 8])
def test_fixed_text_takes_no_step_for_each_token(models, monkeypatch, candidates):
    plans = []
    execute = Replica.execute
    monkeypatch.setattr(
        Replica, "execute", lambda self, plan: plans.append(plan) or execute(self, plan)
    )
    fixed = "春风明月，江山梅花。" * 3
    form = Form(template=f"{fixed}__，{fixed}", line_candidates=candidates)
    [result] = models.trained.generate([""], SamplingParams(form=form, seed=0))
    assert len(result.token_ids) > 60
    assert len(plans) <= 6


@pytest.mark.parametrize("candidates", [1, 8])
def test_a_text_may_end_within_what_is_forced(models, candidates):
    form = Form(template="春风明月__", line_candidates=candidates)
    [result] = models.trained.generate([""], SamplingParams(form=form, max_new_tokens=2))
    assert (result.text, result.finish_reason) == ("春风", "length")


@pytest.mark.parametrize("form", [None, Form(line_lengths=9)], ids=["free", "lines"])
def test_text_that_waits_for_its_script_is_not_lost_at_the_length_limit(models, form):
    params = SamplingParams(form=form, seed=0, max_new_tokens=5, ignore_eos=True)
    [simplified] = models.base.generate(["东风，"], params)
    [traditional] = models.base.generate(["東風，"], params)
    assert traditional.token_ids == simplified.token_ids
    assert traditional.text == OpenCC("s2t").convert(simplified.text) != simplified.text
