"""What training writes, read back by transformers, by PEFT and by us."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from transformers import AutoModelForCausalLM

from mpengine import Engine, InputError
from mpengine.checkpoint import open_checkpoint
from mpengine.checkpoint.blueprint import Dropout, open_blueprint
from mpengine.checkpoint.layout import DataLayout
from mpengine.checkpoint.writing import Lora
from mpengine.options import EngineOptions
from mpengine.text.families import open_tokenizer
from mpengine.training.export import export_adapter, export_model
from mpengine.training.export_card import ModelFacts
from mpengine.training.vocabulary import character_vocabulary, grow_vocabulary
from tests.checkpoint.models import (
    IDS,
    all_weights,
    assert_same_weights,
    edit_json,
    family_model,
    open_model,
    save,
    train_adapter,
)
from tests.checkpoint.writers import save_cpm, save_megatron
from tests.model.test_families import MODELS, save_llama
from tests.support import character_tokenizer, random_model, reference_logprobs, reference_scores

KINDS = ["gpt2", "untied gpt2", *MODELS, "cpm", "megatron"]
LAYOUT = DataLayout(tunes=("歌词",))
RANK = 3
ALPHA = 5


def make_base(kind, folder):
    """A model in transformers, and the checkpoint that holds it."""
    folder.mkdir()
    if kind in MODELS:
        return save_llama(folder, kind), open_model(folder)
    if "gpt2" in kind:
        model = family_model("gpt2", tie_word_embeddings=kind == "gpt2", n_inner=50)
        return model, open_model(save(model, folder))
    character_tokenizer().save(str(folder / "tokenizer.json"))
    model = random_model(36, activation_function="gelu_new" if kind == "cpm" else "gelu")
    if kind == "cpm":
        save_cpm(model, folder, ranks=2)
    else:
        save_megatron(model, folder, ranks=4, version=1, hidden_dropout=0.2)
    return model, open_model(folder, num_attention_heads=4)


def common_arguments(base, **changes):
    facts = ModelFacts(base, 190, 10, 12345, 60, 81.26, 20.5)
    tokenizer = open_tokenizer(base, EngineOptions())
    arguments = {"tokenizer": tokenizer, "layout": LAYOUT, "facts": facts, "dtype": torch.float32}
    return arguments | changes


def export_whole(base, folder, **changes):
    weights = all_weights(base)
    export_model(folder, base.blueprint, weights.pop, **common_arguments(base, **changes))
    assert not weights
    return folder


def random_lora(base):
    """Factors, and the canonical weights with their update, worked out from their description."""
    torch.manual_seed(1)
    config = base.config
    factors = {}
    weights = {name: weight.float() for name, weight in all_weights(base).items()}
    for name, shape in config.weight_shapes().items():
        module = name.removesuffix(".weight")
        if module.endswith(("out_proj", "down_proj")):
            a, b = torch.randn(*shape[:-1], RANK) / 9, torch.randn(shape[-1], RANK) / 9
            update = a @ b.T
        elif module.endswith("_proj"):
            a, b = torch.randn(RANK, shape[-1]) / 9, torch.randn(*shape[:-1], RANK) / 9
            update = b @ a
        else:
            continue
        if module.endswith("qkv_proj") and config.rotary:
            a = torch.randn(3, *a.shape) / 9
            update = torch.cat([b[:, :-2] @ a[0], b[:, -2:-1] @ a[1], b[:, -1:] @ a[2]], dim=1)
        elif module.endswith("qkv_proj"):
            a = a[None]
        factors |= {f"{module}.lora_a": a, f"{module}.lora_b": b}
        weights[name] = weights[name] + ALPHA / RANK * update
    return factors, weights


def export_lora(base, folder, new_text=""):
    """Returns the weights that the adapter should give."""
    factors, weights = random_lora(base)
    arguments = common_arguments(base)
    if new_text:
        growth = grow_vocabulary(arguments["tokenizer"], [new_text])
        arguments["tokenizer"] = growth.tokenizer
        for name in weights.keys() & {"token_embedding.weight", "lm_head.weight"}:
            factors[name] = weights[name] = growth.extend(weights[name]) + 0.01
    export_adapter(folder, base, Lora(RANK, ALPHA, bool(new_text)), factors.pop, **arguments)
    assert not factors
    return weights


def load_whole(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_model_comes_back_the_same_here_and_in_transformers(tmp_path, kind):
    original, base = make_base(kind, tmp_path / "base")
    output = export_whole(base, tmp_path / "output")
    assert_same_weights(open_model(output), base)
    assert open_model(output).layout == LAYOUT
    loaded = load_whole(output)
    assert loaded.config.architectures == [type(original).__name__]
    assert torch.equal(reference_logprobs(loaded, IDS), reference_logprobs(original, IDS))


def test_a_large_model_is_sharded_in_the_dtype_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr("mpengine.checkpoint.writing._SHARD_BYTES", 20_000)
    original, base = make_base("qwen2", tmp_path / "base")
    output = export_whole(base, tmp_path / "output", dtype=torch.bfloat16)
    shards = list(output.glob("model-*-of-*.safetensors"))
    assert len(shards) > 3
    assert {shard.stat().st_mode for shard in shards} == {(output / "config.json").stat().st_mode}
    expected = {name: weight.bfloat16() for name, weight in original.state_dict().items()}
    torch.testing.assert_close(load_whole(output).state_dict(), expected, rtol=0, atol=0)
    assert open_model(output).config == base.config


@pytest.mark.parametrize("new_text", ["", "XYZ 風"], ids=["same vocabulary", "grown"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_gives_the_trained_weights_here_and_in_peft(tmp_path, kind, new_text):
    original, base = make_base(kind, tmp_path / "base")
    expected = export_lora(base, tmp_path / "adapter", new_text)
    adapted = open_model(tmp_path / "adapter")
    torch.testing.assert_close(all_weights(adapted), expected)
    torch.testing.assert_close(
        adapted.read("1.qkv_proj.weight", slice(1, 3)), expected["1.qkv_proj.weight"][1:3]
    )

    if kind in ("cpm", "megatron"):  # PEFT needs these in Hugging Face's layout
        original.resize_token_embeddings(adapted.config.vocab_size, mean_resizing=False)
        theirs = PeftModel.from_pretrained(original, tmp_path / "adapter")
    else:
        theirs = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    merged = load_whole(export_whole(adapted, tmp_path / "merged"))
    ids = [*IDS, adapted.config.vocab_size - 1]
    torch.testing.assert_close(
        reference_logprobs(theirs, ids), reference_logprobs(merged, ids), atol=1e-4, rtol=0
    )


def test_the_engine_runs_a_grown_adapter_on_a_cpm_checkpoint_as_peft_does(tmp_path):
    original, base = make_base("cpm", tmp_path / "base")
    rows = len(export_lora(base, tmp_path / "adapter", "XYZ")["token_embedding.weight"])
    original.resize_token_embeddings(rows, mean_resizing=False)
    theirs = PeftModel.from_pretrained(original, tmp_path / "adapter")
    with Engine(tmp_path / "adapter", precision="fp32") as engine:
        ids = engine.tokenizer.encode("春风X花YZ月")
        assert engine.tokenizer.decode(ids) == "春风X花YZ月"
        assert engine.score(ids) == pytest.approx(reference_scores(theirs, ids), abs=1e-4)


@pytest.mark.parametrize("settings", [{"use_dora": True}, {"modules_to_save": ["wte"]}])
def test_what_cannot_be_merged_into_shards_is_refused(tmp_path, settings):
    original, _ = make_base("cpm", tmp_path / "cpm")
    train_adapter(original, tmp_path, **settings)
    with pytest.raises(InputError, match="needs a Hugging Face base"):
        open_model(tmp_path / "adapter", base_model=tmp_path / "cpm", num_attention_heads=4)


def test_an_adapter_finds_the_bundled_model_of_another_install(tmp_path):
    base = open_checkpoint(EngineOptions())
    export_lora(base, tmp_path)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path="/old/mpengine/songci")
    assert open_model(tmp_path).config == base.config
    edit_json(tmp_path / "mpengine_base.json", fingerprint="0" * 16)
    with pytest.raises(InputError, match="other weights than those of the bundled model"):
        open_model(tmp_path)


def test_an_adapter_finds_a_base_that_was_moved_with_it(tmp_path):
    (tmp_path / "old").mkdir()
    _, base = make_base("gpt2", tmp_path / "old" / "base")
    expected = export_lora(base, tmp_path / "old" / "adapter")
    shutil.move(tmp_path / "old", tmp_path / "new")
    torch.testing.assert_close(all_weights(open_model(tmp_path / "new" / "adapter")), expected)


def test_a_base_that_has_changed_is_refused_unless_it_is_chosen(tmp_path, caplog):
    _, base = make_base("gpt2", tmp_path / "base")
    export_lora(base, tmp_path / "adapter")
    save(family_model("gpt2", seed=1, n_inner=50), tmp_path / "base")
    with pytest.raises(InputError, match=r"trained on other weights.*--base-model"):
        open_model(tmp_path / "adapter")
    open_model(tmp_path / "adapter", base_model=tmp_path / "base")
    assert "trained on other weights" in caplog.text


def test_an_adapter_is_not_added_to_a_model_beside_it_that_is_not_its_base(tmp_path):
    _, base = make_base("gpt2", tmp_path / "base")
    expected = export_lora(base, tmp_path / "adapter")
    shutil.copytree(tmp_path / "base", tmp_path / "adapter", dirs_exist_ok=True)
    torch.testing.assert_close(all_weights(open_model(tmp_path / "adapter")), expected)
    save(family_model("gpt2", seed=1, n_inner=50), tmp_path / "adapter")
    with pytest.raises(InputError, match="if that is already merged"):
        open_model(tmp_path / "adapter")


def test_an_adapter_on_a_hub_model_names_its_commit(tmp_path):
    _, base = make_base("gpt2", tmp_path / "base")
    base = replace(base, hub_name="poet/verses", pinned_options={"revision": "a" * 40})
    export_lora(base, tmp_path / "adapter")
    settings = json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())
    assert (settings["base_model_name_or_path"], settings["revision"]) == ("poet/verses", "a" * 40)
    assert 'base_model: "poet/verses"' in (tmp_path / "adapter" / "README.md").read_text()


def test_an_adapter_is_never_the_base_of_another(tmp_path):
    train_adapter(family_model("gpt2"), tmp_path)
    with pytest.raises(InputError, match="is an adapter, and so cannot be the base"):
        export_lora(open_model(tmp_path / "adapter"), tmp_path / "second")
    with pytest.raises(InputError, match="is itself an adapter"):
        open_model(tmp_path / "adapter", base_model=tmp_path / "adapter")


def test_a_published_model_has_its_facts_and_settings_and_no_local_path(tmp_path):
    make_base("gpt2", tmp_path / "base")
    edit_json(tmp_path / "base" / "config.json", _name_or_path=str(tmp_path), eos_token_id=50256)
    edit_json(tmp_path / "base" / "tokenizer_config.json", tokenizer_file=str(tmp_path))
    edit_json(tmp_path / "base" / "generation_config.json", do_sample=True, top_p=0.8)
    output = export_whole(open_model(tmp_path / "base"), tmp_path / "output")
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in output.iterdir())
    card = (output / "README.md").read_text()
    assert all(fact in card for fact in ("190", "12,345", "60", "81.3", "20.5"))
    assert open_model(output).generation.defaults == {"top_p": 0.8}
    assert load_whole(output).config.eos_token_id == 0


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    _, base = make_base("gpt2", tmp_path / "base")
    with pytest.raises(InputError, match=r"cannot write the model in .*config.json"):
        export_whole(base, tmp_path / "base" / "config.json" / "output")


def test_a_config_alone_becomes_a_model_with_a_vocabulary_from_the_data(tmp_path):
    edit_json(tmp_path / "small.json", n_layer=1, hidden_size=8, n_head=2, resid_pdrop=0)
    blueprint = open_blueprint(tmp_path / "small.json")
    assert (blueprint.tokenizer_folder, blueprint.dropout) == (None, Dropout(0.1, 0.1, 0))
    tokenizer = character_vocabulary(["春风 OK"])
    config = replace(blueprint.config, vocab_size=tokenizer.size, max_positions=32)
    export_model(
        tmp_path / "output",
        blueprint._replace(config=config),
        lambda name: torch.randn(config.weight_shapes()[name]),
        tokenizer=tokenizer,
        layout=None,
        facts=ModelFacts(None, 1, 0, 5, 1),
        dtype=torch.float16,
    )
    assert open_model(tmp_path / "output").config == config
    assert load_whole(tmp_path / "output").config.n_embd == 8
    assert open_blueprint(tmp_path / "output").tokenizer_folder == tmp_path / "output"


def test_dropout_is_the_bases_own(tmp_path):
    assert make_base("megatron", tmp_path / "a")[1].blueprint.dropout == Dropout(0.2, 0.1, 0.2)
    assert make_base("qwen2", tmp_path / "b")[1].blueprint.dropout == Dropout(0, 0, 0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "cannot read .*config.json"),
        ({"temperature": 1}, "not a model's config"),
        ({"n_embd": 10, "n_head": 4}, "4 heads, which do not divide"),
        ({"model_type": "bert"}, "supported types"),
    ],
)
def test_what_is_no_config_is_refused(tmp_path, values, message):
    if values:
        edit_json(tmp_path / "config.json", **values)
    with pytest.raises(InputError, match=message):
        open_blueprint(tmp_path)
