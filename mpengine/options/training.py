"""The options of training."""

from copy import copy
from os import PathLike
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from mpengine.options.base import Options, PathText, option
from mpengine.options.engine import EngineOptions

_ONE_OR_MORE = {"nargs": "+"}  # as a flag, so that a shell's songs/*.txt works


def _as_in_engine(name: str) -> Any:
    return copy(EngineOptions.model_fields[name])


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | PathLike) else value


Paths = Annotated[tuple[PathText, ...], BeforeValidator(_as_list)]


class Recipe(Options):
    """The songs. A resumed run keeps these, its base model and its schedule."""

    HEADINGS: ClassVar = {"model": "The base model", "steps": "The schedule"}

    data: Paths = option((), "files or folders of songs", json_schema_extra=_ONE_OR_MORE)
    held_out: Paths = option(
        (), "songs to measure on (default: some of the data)", json_schema_extra=_ONE_OR_MORE
    )
    encoding: str | None = option(None, "of the files (default: detected)")
    text_field: str | None = option(None, "the column of JSONL or CSV that holds the songs")

    model: PathText | None = option(None, "the base: hub name or folder (default: the bundled one)")
    revision: str | None = _as_in_engine("revision")
    base_model: PathText | None = _as_in_engine("base_model")
    tokenizer: PathText | None = _as_in_engine("tokenizer")
    num_attention_heads: int | None = _as_in_engine("num_attention_heads")
    start_token: str | None = _as_in_engine("start_token")
    end_token: str | None = _as_in_engine("end_token")
    newline_token: str | None = _as_in_engine("newline_token")
    random_weights: bool = option(False, "start from nothing but the model's config.json")
    lora_rank: int | None = option(None, "train a LoRA adapter of this rank", ge=1, le=1024)

    steps: int | None = option(None, "(default: by the size of the data)", ge=1, le=10**9)
    epochs: float | None = option(None, "passes over the data, instead of steps", gt=0, le=10**6)
    batch_size: int | None = option(
        None, "songs in a step (default: by the size of the data)", ge=1, le=65536
    )
    max_length: int | None = option(
        None, "tokens in an example; longer texts are cut (default: up to 1024)", ge=8
    )
    learning_rate: float | None = option(None, "at its peak (default: by the model's width)", gt=0)
    decay_share: float = option(1.0, "of the steps, over which the rate falls to 0", ge=0, le=1)
    optimizer: Literal["adamw", "muon"] | None = option(
        None, "(default: muon from random weights without ZeRO, else adamw)"
    )
    weight_decay: float | None = option(None, "of whole weights (default: 0.1)", ge=0, le=10)
    dropout: float = option(0.0, "of what each layer adds to the residual stream", ge=0, lt=1)
    theme_share: float = option(0.5, "of the songs, shown after a theme", gt=0, le=1)
    infill_share: float = option(0.15, "of the songs, shown with blanks to fill", gt=0, le=1)
    seed: int = option(0, "of the order, the held-out part and any new weights", ge=0, lt=1 << 63)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        if self.random_weights and self.lora_rank:
            raise ValueError("LoRA adapts a trained model: it cannot start from random_weights")
        if self.lora_rank and self.optimizer == "muon":
            raise ValueError("the muon optimizer is for whole weights, not for LoRA")
        if self.lora_rank and self.weight_decay:
            raise ValueError("weight_decay is for whole weights, not for LoRA")
        return self

    def model_options(self) -> EngineOptions:
        return _engine_options_in(self)


class RunOptions(Options):
    """The output. A resumed run may change these, and its hardware."""

    HEADINGS: ClassVar = {"precision": "Hardware"}

    output: PathText | None = option(None, "the folder for the model")
    resume: bool = option(False, "go on with the run in that folder")
    overwrite: bool = option(False, "replace the model or the run in that folder")
    save_precision: Literal["fp32", "fp16", "bf16"] | None = option(
        None, "of the saved weights (default: the base's)"
    )
    precision: Literal["fp32", "bf16"] | None = option(
        None, "of the products (default: bf16 where the hardware has it)"
    )
    micro_batch_tokens: int | None = option(
        None, "in one forward and backward pass (default: what is fast and fits)", ge=1
    )
    recompute: bool | None = option(
        None, "activation checkpointing (default: if the job would not fit without)"
    )
    model_parallel: int | None = _as_in_engine("model_parallel")
    replicas: int | None = option(
        None, "copies of the model (default: what the launched ranks make)", ge=1, le=1024
    )
    zero: int | None = option(
        None,
        "DeepSpeed ZeRO's stage, 1 or 2 (default: 2 with replicas, else none)",
        ge=1,
        le=2,
        json_schema_extra={"nargs": "?", "const": "2"},
    )
    device: Literal["cpu", "cuda"] | None = _as_in_engine("device")
    threads: int | None = _as_in_engine("threads")
    shared_memory: bool = _as_in_engine("shared_memory")
    distributed_backend: Literal["nccl", "gloo", "tcp", "mpi"] | None = _as_in_engine(
        "distributed_backend"
    )
    timeout: float = _as_in_engine("timeout")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("give resume or overwrite, not both")
        return self

    def rank_options(self) -> EngineOptions:
        return _engine_options_in(self.replace(precision=None))


def _engine_options_in(options: Options) -> EngineOptions:
    given = options.given()
    return EngineOptions(
        **{name: given[name] for name in given.keys() & EngineOptions.model_fields}
    )
