"""Random weights in the shapes of real models, for what cannot be downloaded or need not be."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models

from benchmarks.workloads import CACHE

# Layers, hidden size, heads, vocabulary.
SHAPES = {
    "toy": (2, 64, 4, 500),
    "124M": (12, 768, 12, 50257),
    "774M": (36, 1280, 20, 50257),
    "XL": (48, 1600, 25, 50257),
    "CPM": (32, 2560, 32, 30000),
}
_POSITIONS = 1024
_OUTLIERS = {7: 180.0, 30: 69.0, 45: 53.0, 58: 12.0}  # as in GPT-2's last hidden state


def _random(*shape: int) -> torch.Tensor:
    """Cut from one pool, since drawing billions takes minutes."""
    pool = (torch.randn(1_000_003) * 0.02).half()
    count = torch.Size(shape).numel()
    return pool.repeat(-(-count // len(pool)))[:count].view(shape).clone()


def _norm(name: str, hidden: int) -> dict[str, torch.Tensor]:
    return {f"{name}.weight": torch.ones(hidden).half(), f"{name}.bias": _random(hidden)}


def _finish(folder: Path, vocab_size: int) -> Path:
    vocab = {chr(0x20000 + index): index for index in range(vocab_size)}
    tokenizer = Tokenizer(models.BPE(vocab, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))  # last, so that it marks the folder as whole
    return folder


def huggingface(name: str) -> Path:
    (layers, hidden, heads, vocab_size), folder = SHAPES[name], CACHE / f"random-{name}"
    if (folder / "tokenizer.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    weights = {
        "wte.weight": _random(vocab_size, hidden) * 4,
        "wpe.weight": _random(_POSITIONS, hidden),
    }
    weights |= _norm("ln_f", hidden)
    for channel, size in _OUTLIERS.items():
        weights["ln_f.bias"][channel] = size
        weights["wte.weight"][:, channel] = weights["wte.weight"][:, channel] / 20 - 0.25
    matrices = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    for layer in range(layers):
        weights |= _norm(f"h.{layer}.ln_1", hidden) | _norm(f"h.{layer}.ln_2", hidden)
        for module, (inputs, outputs) in matrices.items():
            weights[f"h.{layer}.{module}.weight"] = _random(inputs * hidden, outputs * hidden)
            weights[f"h.{layer}.{module}.bias"] = _random(outputs * hidden)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = {
        "model_type": "gpt2",
        "n_layer": layers,
        "n_embd": hidden,
        "n_head": heads,
        "vocab_size": vocab_size,
    }
    (folder / "config.json").write_text(
        json.dumps(config | {"eos_token_id": None, "bos_token_id": None})
    )
    return _finish(folder, vocab_size)


def cpm_in_two_shards() -> Path:
    (layers, hidden, _, vocab_size), folder = SHAPES["CPM"], CACHE / "random-CPM-shards"
    if (folder / "tokenizer.json").exists():
        return folder
    (folder / "80000").mkdir(parents=True, exist_ok=True)
    (folder / "latest_checkpointed_iteration.txt").write_text("80000")
    matrices = {
        "attention.query_key_value": (3 * hidden // 2, hidden),
        "attention.dense": (hidden, hidden // 2),
        "mlp.dense_h_to_4h": (2 * hidden, hidden),
        "mlp.dense_4h_to_h": (hidden, 2 * hidden),
    }
    for shard in range(2):
        weights = {
            "word_embeddings.weight": _random(vocab_size // 2, hidden),
            "position_embeddings.weight": _random(_POSITIONS, hidden),
        }
        weights |= _norm("transformer.final_layernorm", hidden)
        for layer in (f"transformer.layers.{index}" for index in range(layers)):
            weights |= _norm(f"{layer}.input_layernorm", hidden) | _norm(
                f"{layer}.post_attention_layernorm", hidden
            )
            for module, shape in matrices.items():
                weights |= {
                    f"{layer}.{module}.weight": _random(*shape),
                    f"{layer}.{module}.bias": _random(shape[0]),
                }
        torch.save({"module": weights}, folder / "80000" / f"mp_rank_{shard:02}_model_states.pt")
    return _finish(folder, vocab_size)
