"""Losses and gradients against transformers' and PEFT's, on real ranks."""

import copy
from contextlib import closing, contextmanager

import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file

from mpengine.checkpoint.writing import Lora, write_adapter
from mpengine.options import EngineOptions
from mpengine.runtime.groups import Groups
from mpengine.runtime.startup import open_world
from mpengine.training import lora
from mpengine.training.batches import NO_TARGET, Example
from mpengine.training.optimizer import OptimizerSettings
from mpengine.training.parallel_model import ParallelModel
from mpengine.training.rank import TrainingRank, TrainingSetup
from tests.checkpoint.models import VOCAB_SIZE, all_weights, family_model, open_model, save

# Two ranks share a key-value head of this Llama, and three ranks share both of this Qwen's.
FAMILIES = {
    "gpt2": {},
    "llama": {"num_key_value_heads": 3, "attention_bias": True, "mlp_bias": True},
    "qwen3": {"tie_word_embeddings": True},
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # only benchmarks.gpu shows it a GPU
LORA_RANK = 4
FIRST_MOMENT_SHARE = 0.1  # of the first gradient, which is how the tests get to see it


def examples():
    generator = torch.Generator().manual_seed(0)
    for length in (31, 5, 17, 16, 2, 40, 29):
        ids = torch.randint(VOCAB_SIZE, (length + 1,), generator=generator).tolist()
        untaught = length // 4
        yield Example(ids[:-1], [NO_TARGET] * untaught + ids[1 + untaught :])


def reference_step(model):
    """Each example alone. Leaves the clipped gradients in the model."""
    loss = 0
    for example in examples():
        logits = model(torch.tensor([example.tokens])).logits[0]
        loss += torch.nn.functional.cross_entropy(
            logits, torch.tensor(example.targets), ignore_index=NO_TARGET, reduction="sum"
        )
    loss /= sum(target != NO_TARGET for example in examples() for target in example.targets)
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    assert norm > 1
    return loss.item(), norm.item()


def holding_gradients(model):
    holder = copy.deepcopy(model)
    for target, source in zip(holder.parameters(), model.parameters(), strict=True):
        if source.grad is not None:
            target.data = source.grad
    return holder


@pytest.fixture(
    scope="module",
    params=[(1, 1, None), (2, 1, None), (3, 1, None), (2, 2, 2)],
    ids=["1 rank", "2 ranks", "3 ranks", "2 replicas of 2 under ZeRO"],
)
def in_training(request):
    group_size, replicas, zero_stage = request.param

    @contextmanager
    def load(config, weights, trained, **changes):
        with closing(Groups(world, TrainingRank(world.watchdog), group_size)) as groups:
            setup = TrainingSetup(
                options=EngineOptions(device=DEVICE, threads=1, distributed_backend="gloo"),
                hosts=groups.everyone.call("describe"),
                group_size=group_size,
                config=config,
                shapes={name: tuple(weight.shape) for name, weight in weights.items()},
                trained=frozenset(trained),
                trained_rows=None,
                dtype=torch.float32,
                recomputes=False,
                dropout=0.0,
                optimizer=OptimizerSettings("adamw", 0.0),
                zero_stage=zero_stage,
            )
            yield ParallelModel(groups, setup._replace(**changes), 40, weights.__getitem__)

    with open_world(group_size * replicas) as world:
        yield load


def first_gradients(model):
    result = model.step(list(examples()), learning_rate=1e-3, seed="")
    moments = {name: model.state(name)["exp_avg"] for name in sorted(model.setup.trained)}
    return result, {name: moment / FIRST_MOMENT_SHARE for name, moment in moments.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_whole_training_has_transformers_loss_and_gradients(in_training, family, tmp_path):
    reference = family_model(family, **FAMILIES[family])
    base = open_model(save(reference, tmp_path / "base"))
    loss, norm = reference_step(reference)
    expected = all_weights(open_model(save(holding_gradients(reference), tmp_path / "gradients")))

    weights = all_weights(base)
    with in_training(base.config, weights, weights, recomputes=family == "llama") as model:
        assert model.mean_loss(list(examples())) == pytest.approx(loss, rel=1e-5)
        result, gradients = first_gradients(model)
        second = model.step(list(examples()), learning_rate=1e-3, seed="")
    assert (result.loss, result.gradient_norm) == pytest.approx((loss, norm), rel=1e-5)
    torch.testing.assert_close(gradients, expected, rtol=1e-4, atol=1e-6)

    # The second step shows that every copy of a weight got the same update.
    torch.optim.AdamW(reference.parameters(), 1e-3, (0.9, 0.98), weight_decay=0).step()
    reference.zero_grad()
    assert (second.loss, second.gradient_norm) == pytest.approx(reference_step(reference), rel=1e-4)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_lora_has_pefts_loss_and_gradients(in_training, family, tmp_path):
    def as_adapter(name, tensors):
        (tmp_path / name).mkdir()
        settings = Lora(LORA_RANK, round(lora.SCALE * LORA_RANK), has_embeddings=False)
        write_adapter(tmp_path / name, base, settings, tensors.__getitem__, torch.float32)
        return tmp_path / name

    reference = family_model(family, **FAMILIES[family])
    base = open_model(save(reference, tmp_path / "base"))
    shapes = lora.lora_shapes(base.config, LORA_RANK)
    factors = {name: 0.1 * torch.randn(shape) for name, shape in shapes.items()}
    reference = PeftModel.from_pretrained(
        reference, as_adapter("start", factors), is_trainable=True
    )
    loss, norm = reference_step(reference.eval())
    expected = get_peft_model_state_dict(holding_gradients(reference), save_embedding_layers=False)

    with in_training(base.config, all_weights(base) | factors, factors) as model:
        result, gradients = first_gradients(model)
    assert (result.loss, result.gradient_norm) == pytest.approx((loss, norm), rel=1e-5)
    saved = load_file(as_adapter("gradients", gradients) / "adapter_model.safetensors")
    torch.testing.assert_close(saved, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_bf16_gradients_point_the_same_way(in_training, family, tmp_path):
    reference = family_model(family, **FAMILIES[family])
    base = open_model(save(reference, tmp_path / "base"))
    loss, _ = reference_step(reference)
    expected = all_weights(open_model(save(holding_gradients(reference), tmp_path / "gradients")))

    weights = all_weights(base)
    with in_training(base.config, weights, weights, dtype=torch.bfloat16) as model:
        result, gradients = first_gradients(model)
    assert result.loss == pytest.approx(loss, rel=5e-3)
    # Both are clipped to a norm of 1, so this is the cosine between them.
    assert sum((gradients[name] * expected[name]).sum() for name in expected) > 0.995
