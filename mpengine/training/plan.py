"""The length, batch and learning rate of a run: as given, or else from the data and the model."""

import math
from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.model.config import ModelConfig
from mpengine.options.training import Recipe

# A step's tokens grow with the square root of the data's, as the useful batch size does.
_STEP_TOKENS_FACTOR = 4
_LEAST_STEP_TOKENS = 1024
_MOST_STEP_TOKENS = 65536
_EPOCHS = 3
_EPOCHS_FROM_RANDOM = 10
_LEAST_STEPS = 100  # little data gets more epochs, up to the next limit
_MOST_EPOCHS = 10

# The peak learning rate is rate × (256 / hidden size) ** exponent: wider models take smaller steps.
_REFERENCE_WIDTH = 256


class _RateRule(NamedTuple):
    rate: float
    exponent: float


_WHOLE = _RateRule(1e-3, 1.5)  # 2e-4 for GPT-2 124M, and 1.6e-5 for a 7B Llama
_LORA = _RateRule(3e-3, 1.0)  # 1e-3 and 2e-4
_MUON_FROM_RANDOM = _RateRule(4e-3, 0.5)
_ADAMW_FROM_RANDOM = _RateRule(2e-3, 1.0)

_WEIGHT_DECAY = 0.1
_WARMUP_SHARE = 0.1
_MOST_WARMUP_STEPS = 60
_EVALUATIONS = 10  # in a run
_MOST_STEPS_BETWEEN_EVALUATIONS = 250


class TrainingPlan(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float
    decay_share: float
    optimizer: str
    weight_decay: float

    def rate_at(self, step: int) -> float:
        """For the step that ends at `step`, from 1: up in a line, level, and down in a line."""
        warmup_steps = min(_WARMUP_SHARE * self.steps, _MOST_WARMUP_STEPS)
        decay_steps = self.decay_share * self.steps
        falling = (self.steps + 1 - step) / decay_steps if decay_steps else 1.0
        return self.learning_rate * min(step / warmup_steps, 1.0, falling)

    def evaluates_at(self, step: int) -> bool:
        interval = min(math.ceil(self.steps / _EVALUATIONS), _MOST_STEPS_BETWEEN_EVALUATIONS)
        return step % interval == 0 or step == self.steps


def make_plan(
    recipe: Recipe, config: ModelConfig, epoch_size: int, mean_tokens: float, uses_zero: bool
) -> TrainingPlan:
    """`epoch_size` counts examples, and `mean_tokens` is the length of one."""
    batch_size = recipe.batch_size or _batch_size(epoch_size, mean_tokens)
    optimizer = recipe.optimizer or ("muon" if recipe.random_weights and not uses_zero else "adamw")
    rule = _rate_rule(recipe, optimizer)
    usual_rate = rule.rate * (_REFERENCE_WIDTH / config.hidden_size) ** rule.exponent
    usual_decay = 0.0 if recipe.lora_rank else _WEIGHT_DECAY
    return TrainingPlan(
        steps=recipe.steps or _steps(recipe, steps_per_epoch=epoch_size / batch_size),
        batch_size=batch_size,
        learning_rate=recipe.learning_rate or min(usual_rate, rule.rate),
        decay_share=recipe.decay_share,
        optimizer=optimizer,
        weight_decay=usual_decay if recipe.weight_decay is None else recipe.weight_decay,
    )


def check_optimizer(optimizer: str, uses_zero: bool) -> None:
    if optimizer == "muon" and uses_zero:
        raise InputError(
            "the muon optimizer needs whole matrices, which ZeRO cuts up: "
            "use one replica, or start a run with --optimizer adamw"
        )


def _batch_size(epoch_size: int, mean_tokens: float) -> int:
    tokens = _STEP_TOKENS_FACTOR * math.sqrt(epoch_size * mean_tokens)
    tokens = min(max(tokens, _LEAST_STEP_TOKENS), _MOST_STEP_TOKENS)
    return min(math.ceil(tokens / mean_tokens), epoch_size)


def _steps(recipe: Recipe, steps_per_epoch: float) -> int:
    if recipe.epochs:
        return math.ceil(recipe.epochs * steps_per_epoch)
    epochs = _EPOCHS_FROM_RANDOM if recipe.random_weights else _EPOCHS
    least = min(_LEAST_STEPS, _MOST_EPOCHS * steps_per_epoch)
    return math.ceil(max(epochs * steps_per_epoch, least))


def _rate_rule(recipe: Recipe, optimizer: str) -> _RateRule:
    if recipe.random_weights:
        return _MUON_FROM_RANDOM if optimizer == "muon" else _ADAMW_FROM_RANDOM
    return _LORA if recipe.lora_rank else _WHOLE
