"""The plan and the memory that a run chooses for itself."""

import re

import pytest

from mpengine import InputError
from mpengine.checkpoint.locate import BUNDLED
from mpengine.cli.flags import Settings
from mpengine.model.config import ModelConfig
from mpengine.options.training import Recipe, RunOptions
from mpengine.training.memory import Workload, fit_into_memory
from mpengine.training.plan import make_plan
from tests.support import ROOT

GIB = 1 << 30
CPM = ModelConfig(
    num_layers=32, hidden_size=2560, num_heads=32, num_kv_heads=32, head_size=80,
    intermediate_size=10240, vocab_size=30000, max_positions=1024,
)  # fmt: skip
WHOLE = Workload(CPM, CPM.weight_count, 0, 1024, element_bytes=2, group_size=1, replicas=1)


@pytest.mark.parametrize("songs", [1, 50, 1000, 50_000])
def test_any_number_of_songs_gets_between_three_and_ten_epochs(songs):
    plan = make_plan(Recipe(), CPM, epoch_size=songs, mean_tokens=300, uses_zero=False)
    assert 3 <= plan.steps * plan.batch_size / songs <= 10.1
    rates = [plan.rate_at(step) for step in range(1, plan.steps + 1)]
    assert rates[-1] == pytest.approx(plan.learning_rate / plan.steps)
    assert 0.8 * plan.learning_rate < max(rates) <= plan.learning_rate


def test_less_memory_brings_smaller_passes_and_then_recomputing():
    fits = [fit_into_memory(WHOLE, size * GIB, "cuda", RunOptions()) for size in (400, 80, 54)]
    assert fits[0].micro_batch_tokens > fits[1].micro_batch_tokens
    assert [fit.recomputes for fit in fits] == [False, False, True]


def test_what_a_refusal_suggests_does_fit():
    with pytest.raises(InputError, match="--lora-rank 8") as refusal:
        fit_into_memory(WHOLE, 24 * GIB, "cuda", RunOptions())
    size = int(re.search(r"--model-parallel (\d+)", str(refusal.value))[1])
    fit_into_memory(WHOLE._replace(group_size=size), 24 * GIB, "cuda", RunOptions())
    with pytest.raises(InputError):
        fit_into_memory(WHOLE._replace(group_size=size - 1), 24 * GIB, "cuda", RunOptions())


def test_the_bundled_models_recipe_is_two_stages_that_its_card_names():
    stages = [ROOT / "configs" / "training" / f"songci-{name}.yaml" for name in ("broad", "final")]
    broad, final = (Settings("train", [Recipe, RunOptions], ["--config", str(x)]) for x in stages)
    assert broad.of(Recipe).random_weights
    assert final.of(Recipe).model == broad.of(RunOptions).output
    assert final.of(Recipe).held_out == broad.of(Recipe).held_out
    assert all(stage.name in (BUNDLED / "README.md").read_text() for stage in stages)
