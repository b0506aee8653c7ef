"""config.json read as a ModelConfig. What the Decoder would compute wrongly is refused by name."""

from typing import Any

from mpengine.checkpoint.families import FAMILIES, Family
from mpengine.checkpoint.jsonfile import Settings
from mpengine.checkpoint.rotary import read_rotary
from mpengine.errors import InputError
from mpengine.kernels.interface import Activation
from mpengine.model.config import ModelConfig

_ACTIVATIONS: dict[str, Activation] = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
_OLDEST_TYPE = "gpt2"  # whose first configs do not say their type
_QUANTIZATION_NAMES = {"gptq": "GPTQ", "awq": "AWQ"}
# Keys that ask for something else when they are set, and what that is.
_UNSUPPORTED_KEYS = {
    "num_experts": "a mixture of experts",
    "num_local_experts": "a mixture of experts",
    "n_routed_experts": "a mixture of experts",
    "linear_num_key_heads": "linear attention",
    "add_cross_attention": "cross-attention",
    "use_bidirectional_attention": "bidirectional attention",
    "rope_interleaved": "interleaved rotary positions",
    "per_layer_config": "layers of different shapes",
}
_DERIVED_SIZES = ("num_kv_heads", "head_size", "intermediate_size")  # if null, from the others
_LAYER_TYPES = ("full_attention", "sliding_attention")
# transformers' defaults: GPT-2's inner size over its hidden size, and the sliding layers.
_MLP_RATIO = 4
_SLIDING_WINDOW = 4096
_FIRST_SLIDING_LAYER = 28


def find_family(settings: Settings) -> Family:
    _refuse_quantized(settings)
    _refuse_other_layers(settings)
    _refuse_other_layers(settings.section("text_config"))  # a multimodal model's language part
    model_type = settings.text("model_type", _OLDEST_TYPE)
    if model_type not in FAMILIES:
        raise InputError(
            f"{settings.path} describes a {model_type!r:.60} model; "
            f"the supported types are {', '.join(FAMILIES)}"
        )
    return FAMILIES[model_type]


def read_config(settings: Settings, family: Family, vocab_size: int) -> ModelConfig:
    sizes = _read_sizes(settings, family)
    flags = {name: settings.flag(*key) for name, key in family.flags.items()}
    rotary = None
    if family.is_rotary:
        rotary, sizes["max_positions"] = read_rotary(
            settings, sizes["head_size"], sizes["max_positions"]
        )
    activation = settings.text(*family.activation)
    if activation not in _ACTIVATIONS:
        raise _unsupported(settings, f"the activation {activation!r:.60}")
    fields: dict[str, Any] = {**sizes, **flags, **family.constants}
    return ModelConfig(
        **fields,
        vocab_size=vocab_size,
        rotary=rotary,
        sliding_window=_read_sliding_window(settings, family, sizes["num_layers"]),
        activation=_ACTIVATIONS[activation],
        norm_epsilon=settings.number(*family.norm_epsilon),
    )


def config_values(config: ModelConfig, settings: Settings) -> dict[str, Any]:
    """The config.json of `config`: `settings`, with each key of the family's tables set to suit."""
    family = find_family(settings)
    overriding_keys = family.aliases.values()
    values = {key: value for key, value in settings.values.items() if key not in overriding_keys}
    values["model_type"] = settings.text("model_type", _OLDEST_TYPE)
    values["vocab_size"] = config.vocab_size
    for name, key in (family.sizes | family.flags).items():
        # Rotary scaling may have lengthened the positions, and is computed from the key as it was.
        if not (family.is_rotary and name == "max_positions"):
            values[key.name] = getattr(config, name)
    values[family.norm_epsilon.name] = config.norm_epsilon
    spellings = [settings.text(*family.activation), *_ACTIVATIONS]
    values[family.activation.name] = next(
        name for name in spellings if _ACTIVATIONS[name] == config.activation
    )
    return values


def _read_sizes(settings: Settings, family: Family) -> dict[str, int]:
    sizes = {}
    for name, key in family.sizes.items():
        alias = family.aliases.get(key.name)
        spelling = alias if alias and settings.get(alias) else key.name
        is_null = settings.values.get(spelling, key.default) is None
        if not (is_null and name in _DERIVED_SIZES):
            sizes[name] = settings.size(spelling, key.default)
    heads = sizes["num_heads"]
    sizes.setdefault("num_kv_heads", heads)
    sizes.setdefault("head_size", sizes["hidden_size"] // heads)
    sizes.setdefault("intermediate_size", _MLP_RATIO * sizes["hidden_size"])
    if heads % sizes["num_kv_heads"]:
        raise InputError(
            f"{settings.path} has {heads} attention heads, "
            f"which {sizes['num_kv_heads']} key-value heads cannot share equally"
        )
    return sizes


def _read_sliding_window(settings: Settings, family: Family, num_layers: int) -> int | None:
    """The window of the sliding layers, if any layer is one."""
    if family.sliding_layers == "none":
        return None
    if settings.values.get("sliding_window", _SLIDING_WINDOW) is None:
        return None
    if family.sliding_layers == "upper" and not _has_sliding_upper_layers(settings, num_layers):
        return None
    return settings.size("sliding_window", _SLIDING_WINDOW)


def _has_sliding_upper_layers(settings: Settings, num_layers: int) -> bool:
    if not settings.flag("use_sliding_window", False):
        return False
    layer_types = settings.items("layer_types", str)
    if layer_types:
        return "sliding_attention" in layer_types
    if settings.get("max_window_layers") == 0:
        return True
    return settings.size("max_window_layers", _FIRST_SLIDING_LAYER) < num_layers


def _refuse_quantized(settings: Settings) -> None:
    quantization = settings.section("quantization_config")
    if not quantization.values and not settings.get("quantization"):  # the second is MLX's key
        return
    method = quantization.text("quant_method", "")
    if quantization.get("load_in_4bit") or quantization.get("load_in_8bit"):
        method = "bitsandbytes"  # whose early configs name no method
    how = f" with {_QUANTIZATION_NAMES.get(method, method):.40}" if method else ""
    raise InputError(
        f"{settings.path.parent} is quantized{how}, which is not supported: "
        "give the original weights, with --precision int8 or int4"
    )


def _refuse_other_layers(settings: Settings) -> None:
    for key, feature in _UNSUPPORTED_KEYS.items():
        if settings.get(key):
            raise _unsupported(settings, f"{feature} ({key})")
    if not settings.flag("is_causal", True):
        raise _unsupported(settings, "bidirectional attention (is_causal)")
    for layer_type in settings.items("layer_types", str):
        if layer_type not in _LAYER_TYPES:
            words = " ".join(layer_type.replace("_", " ").split())
            raise _unsupported(settings, f"{words:.60} (layer_types)")


def _unsupported(settings: Settings, feature: str) -> InputError:
    return InputError(f"{settings.path} asks for {feature}, which is not supported")
