"""The tensor-parallel GPT-2 checkpoints of CPM, DeepSpeed and Megatron-LM, at any shard count."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from mpengine.checkpoint.blueprint import Blueprint
from mpengine.checkpoint.families import GPT2
from mpengine.checkpoint.files import CONFIG
from mpengine.checkpoint.jsonfile import Settings
from mpengine.checkpoint.pickles import flatten, read_pickle
from mpengine.checkpoint.tensors import (
    Arrangement,
    Tensors,
    refuse_unused,
    require,
    require_matrix,
)
from mpengine.checkpoint.weights import Checkpoint, Piece, Weight, WeightName
from mpengine.errors import InputError
from mpengine.model.config import ModelConfig

# Files that name the latest iteration: Megatron's, and DeepSpeed's.
_TRACKERS = ("latest_checkpointed_iteration.txt", "latest")
_SHARD_NAME = re.compile(r"mp_rank_(?P<rank>\d+)(?P<is_file>_model_states\.pt)?")
# For a pattern of file names, the layout that it shows and what to do about it.
_OTHER_LAYOUTS = {
    "mp_rank_[0-9][0-9]_[0-9]*": "a pipeline-parallel checkpoint, which is not supported",
    "layer_*model_states.pt": "a pipeline-parallel checkpoint, which is not supported",
    "zero_pp_rank_*_model_states.pt": "a ZeRO-3 checkpoint: consolidate it with zero_to_fp32.py",
    "*.distcp": "in the torch_dist layout of Megatron Core: export it to Hugging Face's",
    "*/.zarray": "in the zarr layout of Megatron Core: export it to Hugging Face's",
}
_CPM_HEADS = {2560: 32, 768: 12}  # by hidden size, since CPM's files do not store the head count
_NORM_EPSILON = 1e-5
_DROPOUT_ARGUMENTS = {
    "embedding": "hidden_dropout",
    "attention": "attention_dropout",
    "residual": "hidden_dropout",
}

_MODULES = {
    "token_embedding": "word_embeddings",
    "position_embedding": "position_embeddings",
    "attention_norm": "input_layernorm",
    "qkv_proj": "attention.query_key_value",
    "out_proj": "attention.dense",
    "mlp_norm": "post_attention_layernorm",
    "up_proj": "mlp.dense_h_to_4h",
    "down_proj": "mlp.dense_4h_to_h",
    "final_norm": "final_layernorm",
    "lm_head": "output_layer",
}
_SPLIT_BY_OUTPUTS = ("token_embedding", "lm_head", "qkv_proj", "up_proj")
_PREFIXES = re.compile(
    r"^((module|model|_orig_mod|language_model|embedding|transformer|encoder)\.)+"
)
_SHORT_NORM_NAME = re.compile(r"(input|attention|final)_norm\.")
# Transformer Engine's records, and the copy of a tied embedding that a last stage keeps.
_BUFFERS = re.compile(r".*\._extra_state|word_embeddings_for_head\.weight")

# Saved arguments that can make a model something other than GPT-2, with GPT-2's value.
_GPT2_ARGUMENTS = {
    "apply_residual_connection_post_layernorm": False,
    "apply_layernorm_1p": False,
    "layernorm_zero_centered_gamma": False,
    "group_query_attention": False,
    "swiglu": False,
    "squared_relu": False,
    "num_experts": 1,
    "normalization": "layernorm",
    "use_rotary_position_embeddings": False,
    "parallel_attention": False,
    "window_size": None,
}
_LEARNED_POSITIONS = ("learned_absolute", "absolute")


class _Shard(NamedTuple):
    """The file that one tensor-parallel rank saved."""

    path: Path
    contents: dict[str, Any]
    tensors: Tensors


def holds_checkpoint(folder: Path) -> bool:
    has_export = (folder / CONFIG).exists() and any(folder.glob("*model*.*"))
    if has_export and not any(folder.glob("mp_rank_*")):
        return False  # a Hugging Face model, perhaps beside DeepSpeed's training state
    if any((folder / name).is_file() for name in _TRACKERS):
        return True
    return any(any(folder.glob(pattern)) for pattern in ("*mp_rank_*", *_OTHER_LAYOUTS))


def open_folder(folder: Path, num_heads: int | None) -> Checkpoint:
    shards = [_read_shard(path) for path in _shard_paths(_iteration_folder(folder))]
    first = shards[0]
    arguments = getattr(first.contents.get("args"), "state", None) or {}
    _check_architecture(first, arguments)
    _check_shard_count(shards, arguments)
    config = _read_config(shards, arguments, num_heads)
    version = first.contents.get("checkpoint_version") or 0
    if version not in (0, 1, 2, 3):
        raise InputError(f"{first.path} has checkpoint_version {version}; 0 to 3 are supported")

    weights = {}
    used = set()
    for canonical in config.weight_shapes():
        name = WeightName.parse(canonical)
        source = name.spell("layers", _MODULES[name.module])
        used.add(source)
        tensors = [require(shard.tensors, source, shard.path) for shard in shards]
        if not (name.module in _SPLIT_BY_OUTPUTS or name.is_row_parallel):
            tensors = tensors[:1]  # every shard has the whole tensor
        arrangement = _arrangement(name, config.head_size, version)
        weights[canonical] = Weight([Piece(tensor, arrangement) for tensor in tensors])
    for shard in shards:
        unused = [name for name in shard.tensors if not (name in used or _BUFFERS.fullmatch(name))]
        refuse_unused((shard.tensors[name] for name in unused), "GPT-2")
    blueprint = Blueprint(config, _gpt2_settings(first.path, arguments), {}, folder)
    return Checkpoint(folder=folder, tokenizer_folder=folder, blueprint=blueprint, weights=weights)


def _gpt2_settings(path: Path, arguments: dict[str, Any]) -> Settings:
    """What a config.json would say beyond the ModelConfig. CPM's dropout is GPT-2's default."""
    rates = {
        key.name: arguments.get(_DROPOUT_ARGUMENTS[place], key.default)
        for place, key in GPT2.dropout.items()
    }
    return Settings(path, rates)


def _arrangement(name: WeightName, head_size: int, version: float) -> Arrangement:
    if name.is_row_parallel:
        return Arrangement(
            transposed=True, split=(-1, head_size) if name.module == "out_proj" else ()
        )
    if name.module != "qkv_proj":
        return Arrangement()
    if version == 0:  # [3, heads, head size]
        return Arrangement(split=(3, -1, head_size), order=(1, 0, 2))
    if version == 1:  # [heads, head size, 3]
        return Arrangement(split=(-1, head_size, 3), order=(0, 2, 1))
    return Arrangement(split=(-1, 3, head_size))


def _iteration_folder(folder: Path) -> Path:
    """The folder that the tracker names. Without a tracker, `folder` is one iteration's."""
    tracker = next((folder / name for name in _TRACKERS if (folder / name).is_file()), None)
    if tracker is None:
        return folder
    tag = tracker.read_text("utf-8-sig", errors="replace").strip()
    if tag.isprintable() and tag:
        for name in (tag, f"iter_{tag:0>7}", f"global_step{tag}"):
            if (folder / name).is_dir():
                return folder / name
    raise InputError(f"{tracker} names the iteration {tag[:40]!r}, which {folder} does not hold")


def _shard_paths(folder: Path) -> list[Path]:
    for pattern, layout in _OTHER_LAYOUTS.items():
        if any(folder.glob(pattern)):
            raise InputError(f"{folder} is {layout}")
    paths = {}
    for path in folder.iterdir():
        match = _SHARD_NAME.fullmatch(path.name)
        if match:
            paths[int(match["rank"])] = path if match["is_file"] else path / "model_optim_rng.pt"
    ranks = range(max(paths, default=0) + 1)
    for rank in ranks:
        if rank not in paths or not paths[rank].exists():
            raise InputError(f"{folder} lacks the shard mp_rank_{rank:02}")
    return [paths[rank] for rank in ranks]


def _read_shard(path: Path) -> _Shard:
    contents = read_pickle(path)
    tree = contents.get("module") or contents.get("model")
    if not isinstance(tree, dict):
        raise InputError(f"{path} has no weights under 'module' or 'model'")
    tensors = {}
    for tensor in flatten(tree):
        name = _PREFIXES.sub("", tensor.name).replace("self_attention.", "attention.")
        tensors[_SHORT_NORM_NAME.sub(r"\1_layernorm.", name)] = tensor
    return _Shard(path, contents, tensors)


def _check_architecture(shard: _Shard, arguments: dict[str, Any]) -> None:
    if any(".linear_qkv." in name for name in shard.tensors):
        raise InputError(
            f"{shard.path} is a Megatron Core model: export it to Hugging Face's layout"
        )
    differences = []
    for name, usual in _GPT2_ARGUMENTS.items():
        value = arguments.get(name)
        if isinstance(value, str):
            value = value.lower()  # Megatron-LM writes LayerNorm, and Megatron-DeepSpeed layernorm
        if value and value not in (usual, [usual]):
            differences.append(name)
    # One fork saves an enum here. Its other kinds of position show in a missing embedding.
    positions = arguments.get("position_embedding_type")
    if isinstance(positions, str) and positions.lower() not in _LEARNED_POSITIONS:
        differences.append("position_embedding_type")
    if arguments.get("num_key_value_heads") not in (None, arguments.get("num_attention_heads")):
        differences.append("num_key_value_heads")
    if differences:
        settings = ", ".join(f"{name}={arguments[name]!r:.40}" for name in differences)
        raise InputError(f"{shard.path} was trained with {settings}, so it is not a GPT-2")


def _check_shard_count(shards: list[_Shard], arguments: dict[str, Any]) -> None:
    """A missing last shard leaves no gap in the files' numbers."""
    first = shards[0]
    message = f"{first.path.parent} lacks the shard mp_rank_{len(shards):02}"
    saved_count = (
        arguments.get("tensor_model_parallel_size")
        or arguments.get("model_parallel_size")
        or first.contents.get("mp_world_size")
    )
    if saved_count and saved_count > len(shards):
        raise InputError(message)
    hidden_size = require_matrix(first.tensors, "word_embeddings.weight", first.path).shape[1]
    rows = _count_rows(shards, "layers.0.attention.query_key_value.weight")
    if rows < 3 * hidden_size:
        raise InputError(
            f"{message}: those present hold {rows} of {3 * hidden_size} attention rows"
        )


def _count_rows(shards: list[_Shard], name: str) -> int:
    return sum(require_matrix(shard.tensors, name, shard.path).shape[0] for shard in shards)


def _count_layers(shards: list[_Shard]) -> int:
    matches = (re.match(r"layers\.(\d+)\.", name) for shard in shards for name in shard.tensors)
    return len({match[1] for match in matches if match})


def _read_config(
    shards: list[_Shard], arguments: dict[str, Any], given_heads: int | None
) -> ModelConfig:
    first = shards[0]
    positions = require_matrix(first.tensors, "position_embeddings.weight", first.path)
    max_positions, hidden_size = positions.shape
    heads = arguments.get("num_attention_heads") or given_heads or _CPM_HEADS.get(hidden_size)
    if heads is None:
        raise InputError(f"{first.path} does not store its head count: set --num-attention-heads")
    if hidden_size % heads or heads % len(shards):
        raise InputError(
            f"{heads} heads do not fit hidden size {hidden_size} in {len(shards)} shard(s)"
        )
    # CPM saves no arguments, and its GELU is the tanh form, as Megatron's fused one is.
    is_tanh = not arguments or arguments.get("openai_gelu") or arguments.get("bias_gelu_fusion")
    epsilon = arguments.get("layernorm_epsilon") or arguments.get("norm_epsilon") or _NORM_EPSILON
    return ModelConfig(
        num_layers=_count_layers(shards),
        hidden_size=hidden_size,
        num_heads=heads,
        num_kv_heads=heads,
        head_size=hidden_size // heads,
        intermediate_size=_count_rows(shards, "layers.0.mlp.dense_h_to_4h.weight"),
        vocab_size=_count_rows(shards, "word_embeddings.weight"),
        max_positions=max_positions,
        activation="gelu_tanh" if is_tanh else "gelu",
        norm_epsilon=epsilon,
        tied_head="output_layer.weight" not in first.tensors,
    )
