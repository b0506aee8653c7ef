"""The model families, each a table of its keys in config.json and its tensors' names.

The defaults are those of transformers, which leaves a key out of some configs when it has its
default value. Tensors are named without the prefix (`model.`, `transformer.`) of their class.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple


class Key(NamedTuple):
    """A key of config.json. A size whose default is None follows from the other sizes."""

    name: str
    default: Any = None


@dataclass(frozen=True, kw_only=True)
class Family:
    # The first three are keyed by the fields of ModelConfig.
    sizes: dict[str, Key]
    flags: dict[str, Key]
    constants: dict[str, Any] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # for a size's key, one that overrides it
    activation: Key
    norm_epsilon: Key
    is_rotary: bool
    # Which layers the key `sliding_window` applies to. "upper" needs `use_sliding_window` too.
    sliding_layers: Literal["none", "all", "upper"] = "none"
    default_end_id: int | None
    dropout: dict[str, Key]  # by the fields of Dropout

    architecture: str  # transformers' class
    body: str  # what that class calls all of the model but its head
    layers: str  # what the files call the list of layers
    modules: dict[str, tuple[str, ...]]  # for each canonical module, the modules that it joins
    inputs_first: bool  # the layers' matrices are stored as [inputs, outputs]

    def weight_name(self, module: str) -> str:
        """The name of the weight of a module outside the layers."""
        return f"{self.modules[module][0]}.weight"


GPT2 = Family(
    sizes={
        "num_layers": Key("n_layer", 12),
        "hidden_size": Key("n_embd", 768),
        "num_heads": Key("n_head", 12),
        "intermediate_size": Key("n_inner"),
        "max_positions": Key("n_positions", 1024),
    },
    flags={
        "scale_by_head_size": Key("scale_attn_weights", True),
        "scale_by_depth": Key("scale_attn_by_inverse_layer_idx", False),
        "tied_head": Key("tie_word_embeddings", True),
    },
    aliases={
        "n_layer": "num_hidden_layers",
        "n_embd": "hidden_size",
        "n_head": "num_attention_heads",
    },
    activation=Key("activation_function", "gelu_new"),
    norm_epsilon=Key("layer_norm_epsilon", 1e-5),
    is_rotary=False,
    default_end_id=50256,
    dropout={
        "embedding": Key("embd_pdrop", 0.1),
        "attention": Key("attn_pdrop", 0.1),
        "residual": Key("resid_pdrop", 0.1),
    },
    architecture="GPT2LMHeadModel",
    body="transformer",
    layers="h",
    modules={
        "token_embedding": ("wte",),
        "position_embedding": ("wpe",),
        "attention_norm": ("ln_1",),
        "qkv_proj": ("attn.c_attn",),
        "out_proj": ("attn.c_proj",),
        "mlp_norm": ("ln_2",),
        "up_proj": ("mlp.c_fc",),
        "down_proj": ("mlp.c_proj",),
        "final_norm": ("ln_f",),
        "lm_head": ("lm_head",),
    },
    inputs_first=True,
)

_TIED_HEAD = {"tied_head": Key("tie_word_embeddings", False)}
_ATTENTION_BIAS = {
    "qkv_bias": Key("attention_bias", False),
    "out_bias": Key("attention_bias", False),
}

LLAMA = Family(
    sizes={
        "num_layers": Key("num_hidden_layers", 32),
        "hidden_size": Key("hidden_size", 4096),
        "num_heads": Key("num_attention_heads", 32),
        "num_kv_heads": Key("num_key_value_heads"),
        "head_size": Key("head_dim"),
        "intermediate_size": Key("intermediate_size", 11008),
        "max_positions": Key("max_position_embeddings", 2048),
    },
    flags=_TIED_HEAD | _ATTENTION_BIAS | {"mlp_bias": Key("mlp_bias", False)},
    constants={"norm": "rms", "gated_mlp": True},
    activation=Key("hidden_act", "silu"),
    norm_epsilon=Key("rms_norm_eps", 1e-6),
    is_rotary=True,
    default_end_id=2,
    dropout={"attention": Key("attention_dropout", 0.0)},
    architecture="LlamaForCausalLM",
    body="model",
    layers="layers",
    modules={
        "token_embedding": ("embed_tokens",),
        "attention_norm": ("input_layernorm",),
        "qkv_proj": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "out_proj": ("self_attn.o_proj",),
        "mlp_norm": ("post_attention_layernorm",),
        "gate_proj": ("mlp.gate_proj",),
        "up_proj": ("mlp.up_proj",),
        "down_proj": ("mlp.down_proj",),
        "final_norm": ("norm",),
        "lm_head": ("lm_head",),
    },
    inputs_first=False,
)

MISTRAL = replace(
    LLAMA,
    sizes=LLAMA.sizes
    | {
        "num_kv_heads": Key("num_key_value_heads", 8),
        "intermediate_size": Key("intermediate_size", 14336),
        "max_positions": Key("max_position_embeddings", 131072),
    },
    flags=_TIED_HEAD,
    constants=LLAMA.constants | {"qkv_bias": False, "out_bias": False, "mlp_bias": False},
    sliding_layers="all",
    architecture="MistralForCausalLM",
)

QWEN2 = replace(
    LLAMA,
    sizes=LLAMA.sizes
    | {
        "num_kv_heads": Key("num_key_value_heads", 32),
        "intermediate_size": Key("intermediate_size", 22016),
        "max_positions": Key("max_position_embeddings", 32768),
    },
    flags=_TIED_HEAD,
    constants=LLAMA.constants | {"qkv_bias": True, "out_bias": False, "mlp_bias": False},
    sliding_layers="upper",
    default_end_id=None,
    architecture="Qwen2ForCausalLM",
)

QWEN3 = replace(
    QWEN2,
    sizes=QWEN2.sizes | {"head_size": Key("head_dim", 128)},
    flags=_TIED_HEAD | _ATTENTION_BIAS,
    constants=LLAMA.constants | {"qk_norm": True, "mlp_bias": False},
    architecture="Qwen3ForCausalLM",
    modules=LLAMA.modules
    | {"query_norm": ("self_attn.q_norm",), "key_norm": ("self_attn.k_norm",)},
)

# By `model_type` in config.json.
FAMILIES = {"gpt2": GPT2, "llama": LLAMA, "mistral": MISTRAL, "qwen2": QWEN2, "qwen3": QWEN3}
