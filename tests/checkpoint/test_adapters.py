import random
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file

from mpengine import Engine, InputError
from mpengine.checkpoint.families import FAMILIES
from mpengine.checkpoint.weights import WeightName
from tests.checkpoint.models import (
    IDS,
    VOCAB_SIZE,
    all_weights,
    assert_same_weights,
    edit_json,
    family_model,
    open_model,
    save,
    train_adapter,
)
from tests.support import CHARACTERS, character_tokenizer, reference_scores


def write_back(checkpoint, family, **settings):
    """A transformers model with the checkpoint's merged weights, by undoing each arrangement."""
    config = checkpoint.config
    model = family_model(family, **settings | {"tie_word_embeddings": config.tied_head})
    model.resize_token_embeddings(config.vocab_size, mean_resizing=False)
    parameters = model.state_dict()
    for name, weight in checkpoint.weights.items():
        lengths = [piece.shape[weight.axis] for piece in weight.pieces]
        parts = checkpoint.read(name, slice(None)).split(lengths, weight.axis)
        for piece, part, source in zip(weight.pieces, parts, sources(name, family), strict=True):
            piece.arrangement.apply(parameters[source]).copy_(part)
    return model


def sources(name, family):
    table, parts = FAMILIES[family], WeightName.parse(name)
    body = "transformer." if family == "gpt2" else "model."
    prefix = "" if parts.module == "lm_head" else body
    return [prefix + parts.spell(table.layers, module) for module in table.modules[parts.module]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train_adapter(family_model("gpt2"), folder)
    return folder


@pytest.fixture
def adapter(trained, tmp_path):
    return shutil.copytree(trained / "adapter", tmp_path / "adapter")


TIED = {"tie_word_embeddings": True}
PATTERNS = {
    "rank_pattern": {"c_attn": 2, "layers.1.mlp.up_proj": 7, "proj": 3},
    "alpha_pattern": {r"^transformer.h.0.mlp.c_fc": 20, "[kv]_proj": 1.5},
}


@pytest.mark.parametrize(
    ("family", "base_settings", "settings"),
    [
        ("gpt2", {}, {}),
        ("gpt2", {}, {"target_modules": ["c_proj"], "use_rslora": True, "fan_in_fan_out": True}),
        ("gpt2", {}, PATTERNS),
        ("gpt2", {}, {"use_dora": True}),
        ("gpt2", {}, {"bias": "all", "modules_to_save": ["ln_f", "wpe"]}),
        ("gpt2", {}, {"target_modules": ["wte", "wpe", "lm_head"]}),
        ("gpt2", {}, {"vocab_size": VOCAB_SIZE + 3, "target_modules": ["wte", "c_attn"]}),
        ("llama", {}, PATTERNS | {"use_rslora": True}),
        ("llama", {}, {"use_dora": True}),
        ("llama", {}, {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}),
        ("llama", {}, {"target_modules": ["v_proj"], "layers_to_transform": [1]}),
        ("llama", {}, {"init_lora_weights": "orthogonal", "vocab_size": VOCAB_SIZE + 3}),
        ("llama", TIED, {"target_modules": ["embed_tokens"], "vocab_size": VOCAB_SIZE + 3}),
        ("llama", TIED, {"target_modules": ["lm_head"], "vocab_size": VOCAB_SIZE + 3}),
        ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("qwen2", TIED, {"bias": "lora_only", "modules_to_save": ["embed_tokens"]}),
        ("qwen3", TIED, {"modules_to_save": ["lm_head"], "vocab_size": VOCAB_SIZE + 3}),
    ],
)
def test_merged_weights_compute_what_peft_computes(tmp_path, family, base_settings, settings):
    base = family_model(family, **base_settings)
    theirs = train_adapter(base, tmp_path, **settings)
    checkpoint = open_model(tmp_path / "adapter")
    ours = write_back(checkpoint, family, **base_settings)
    expected = reference_scores(theirs, IDS)
    assert reference_scores(ours, IDS) == pytest.approx(expected, abs=1e-4)
    assert reference_scores(base, IDS) != pytest.approx(expected, abs=1e-2)
    rng = random.Random(0)
    for name, whole in all_weights(checkpoint).items():
        part = slice(*sorted(rng.sample(range(len(whole) + 1), 2)))
        torch.testing.assert_close(checkpoint.read(name, part), whole[part])


@pytest.mark.parametrize(("family", "ranks"), [("gpt2", 3), ("qwen2", 2)])
def test_an_engine_scores_as_peft_does(tmp_path, family, ranks):
    base = family_model(family)
    train_adapter(base, tmp_path, use_dora=True)
    expected = reference_scores(PeftModel.from_pretrained(base, tmp_path / "adapter"), IDS)
    with Engine(tmp_path / "adapter", precision="fp32", model_parallel=ranks) as engine:
        assert engine.score(IDS) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_an_adapter_is_merged_before_it_is_quantized(tmp_path, precision):
    theirs = train_adapter(family_model("gpt2"), tmp_path).merge_and_unload()
    ours = write_back(open_model(tmp_path / "adapter"), "gpt2")
    # The last bit of PEFT's sum may differ, and that can round to another integer.
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=2e-7)
    save(ours, tmp_path / "merged")
    scores = []
    for name in ("adapter", "merged"):
        with Engine(tmp_path / name, precision=precision) as engine:
            scores.append(engine.score(IDS))
    assert scores[0] == scores[1]


def test_a_resized_tied_embedding_stays_one_matrix(tmp_path):
    train_adapter(family_model("llama", **TIED), tmp_path, vocab_size=VOCAB_SIZE + 3)
    config = open_model(tmp_path / "adapter").config
    assert (config.tied_head, config.vocab_size) == (True, VOCAB_SIZE + 3)


def test_an_adapter_beside_its_base_is_used(trained, adapter, caplog):
    shutil.copytree(trained / "base", adapter, dirs_exist_ok=True)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/gone/base")
    assert_same_weights(open_model(adapter), open_model(trained / "adapter"))
    assert open_model(adapter).fingerprint != open_model(trained / "base").fingerprint
    assert "if that is already merged" in caplog.text


def test_a_base_that_has_moved_is_named_by_base_model(trained, adapter):
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/gone/base")
    with pytest.raises(InputError, match=r"--base-model.*/gone/base"):
        open_model(adapter)
    moved = open_model(adapter, base_model=trained / "base")
    assert moved.fingerprint == open_model(trained / "adapter").fingerprint
    with pytest.raises(InputError, match="base_model is for an adapter"):
        open_model(trained / "base", base_model=trained / "base")


def test_an_adapter_in_a_bin_file_loads(trained, adapter):
    torch.save(load_file(adapter / "adapter_model.safetensors"), adapter / "adapter_model.bin")
    (adapter / "adapter_model.safetensors").unlink()
    assert_same_weights(open_model(adapter), open_model(trained / "adapter"))


def test_an_adapters_own_tokenizer_and_settings_come_first(trained, adapter):
    assert open_model(adapter).tokenizer_folder == trained / "base"
    character_tokenizer(CHARACTERS[::-1]).save(str(adapter / "tokenizer.json"))
    edit_json(adapter / "generation_config.json", top_p=0.5, eos_token_id=7)
    checkpoint = open_model(adapter)
    assert checkpoint.tokenizer_folder == adapter
    assert (checkpoint.generation_defaults, checkpoint.end_ids) == ({"top_p": 0.5}, [7, 0])


def test_the_fingerprint_follows_an_adapters_scale(trained, adapter):
    edit_json(adapter / "adapter_config.json", lora_alpha=7)
    assert open_model(adapter).fingerprint != open_model(trained / "adapter").fingerprint


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"init_lora_weights": "olora"}, "olora"),
        ({"init_lora_weights": "loftq"}, "loftq"),
        ({"trainable_token_indices": [0]}, "trainable_token_indices"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"alora_invocation_tokens": [4]}, "alora_invocation_tokens"),
        ({"lora_bias": True}, "lora_bias"),
        ({"use_next_years_variant": True}, "use_next_years_variant"),
        ({"use_dora": True}, "needs .*magnitude_vector"),
        ({"r": 5}, "does not fit its base or its config"),
        ({"rank_pattern": {"(": 2}}, "rank_pattern"),
        ({"base_model_name_or_path": None}, "names no base model"),
    ],
)
def test_what_merging_would_get_wrong_is_refused_by_name(adapter, changes, cause):
    edit_json(adapter / "adapter_config.json", **changes)
    with pytest.raises(InputError, match=cause):
        open_model(adapter)


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("gpt2", {"n_embd": 32}, "does not fit its base"),
        ("gpt2", {"n_layer": 1}, r"has the tensor base_model\.model\.transformer\.h\.1\."),
        ("llama", {}, r"has the tensor .*lora_A"),
    ],
)
def test_the_wrong_base_is_refused(adapter, tmp_path, family, settings, cause):
    other = save(family_model(family, **settings), tmp_path / "other")
    with pytest.raises(InputError, match=cause):
        open_model(adapter, base_model=other)


def test_half_an_adapter_is_never_passed_over(trained, adapter):
    save_file({}, adapter / "adapter_model.safetensors")
    with pytest.raises(InputError, match="no lora_A and lora_B"):
        open_model(adapter)
    shutil.copytree(trained / "base", adapter, dirs_exist_ok=True)
    (adapter / "adapter_config.json").unlink()
    with pytest.raises(InputError, match=r"adapter_config\.json is missing"):
        open_model(adapter)
