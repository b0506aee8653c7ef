"""A transformers model, saved as CPM, DeepSpeed and Megatron-LM would save it."""

import argparse
import enum
import random

import numpy as np
import torch

MODULES = {
    "ln_1": "input_layernorm",
    "ln_2": "post_attention_layernorm",
    "attn.c_attn": "attention.query_key_value",
    "attn.c_proj": "attention.dense",
    "mlp.c_fc": "mlp.dense_h_to_4h",
    "mlp.c_proj": "mlp.dense_4h_to_h",
}
# From [3, heads, head size], as Megatron's fix_query_key_value_ordering describes each version.
QKV_ORDER = {0: (0, 1, 2, 3), 1: (1, 2, 0, 3), 2: (1, 0, 2, 3), 3: (1, 0, 2, 3)}


class LossScaler:
    scale = 4096


class ModelType(enum.Enum):
    decoder = 1


def shard_of(model, rank, ranks, version=0):
    """One shard's weights under CPM's flat names."""
    body, heads = model.transformer, model.config.n_head
    weights = {
        "word_embeddings.weight": body.wte.weight.chunk(ranks)[rank],
        "position_embeddings.weight": body.wpe.weight,
        "transformer.final_layernorm.weight": body.ln_f.weight,
        "transformer.final_layernorm.bias": body.ln_f.bias,
    }
    for name, tensor in body.h.named_parameters():
        layer, _, rest = name.partition(".")
        module, _, part = rest.rpartition(".")
        tensor = tensor.t()
        if module == "attn.c_attn":
            own = tensor.reshape(3, heads, model.config.n_embd // heads, -1).chunk(ranks, 1)[rank]
            tensor = own.permute(QKV_ORDER[version]).reshape(-1, *tensor.shape[1:])
        elif module == "mlp.c_fc":
            tensor = tensor.chunk(ranks)[rank]
        elif module.endswith("c_proj") and part == "weight":
            tensor = tensor.chunk(ranks, 1)[rank]
        weights[f"transformer.layers.{layer}.{MODULES[module]}.{part}"] = tensor
    return {name: tensor.detach().contiguous().clone() for name, tensor in weights.items()}


def training_state():
    return {
        "np_rng_state": np.random.get_state(),
        "random_rng_state": random.getstate(),
        "optimizer": {"loss_scaler": LossScaler()},
    }


def save_cpm(model, folder, ranks, zipped=True):
    (folder / "80000").mkdir()
    (folder / "latest_checkpointed_iteration.txt").write_text("80000\n")
    for rank in range(ranks):
        contents = {"module": shard_of(model, rank, ranks), **training_state()}
        path = folder / "80000" / f"mp_rank_{rank:02}_model_states.pt"
        torch.save(contents, path, _use_new_zipfile_serialization=zipped)


def save_megatron(model, folder, ranks, version, tag="1200", **arguments):
    (folder / "latest_checkpointed_iteration.txt").write_text(tag)
    for rank in range(ranks):
        flat = shard_of(model, rank, ranks, version)
        embedding = {
            name: {"weight": flat.pop(f"{name}.weight")}
            for name in ("word_embeddings", "position_embeddings")
        }
        body = {name.removeprefix("transformer."): tensor for name, tensor in flat.items()}
        if version == 3:
            body = {name.replace(".attention.", ".self_attention."): t for name, t in body.items()}
        language_model = {
            "embedding": embedding,
            "encoder" if version == 3 else "transformer": body,
        }
        contents = {"model": {"language_model": language_model}, **training_state()}
        if version:
            contents["checkpoint_version"] = float(version)
            contents["args"] = argparse.Namespace(
                num_attention_heads=model.config.n_head,
                params_dtype=torch.half,
                model_type=ModelType.decoder,
                **arguments,
            )
        path = folder / (tag if tag == "release" else f"iter_{tag:0>7}") / f"mp_rank_{rank:02}"
        path.mkdir(parents=True)
        torch.save(
            contents, path / "model_optim_rng.pt", _use_new_zipfile_serialization=version > 1
        )
