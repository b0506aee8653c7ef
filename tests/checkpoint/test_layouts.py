import enum
import json
import os
import sys

import pytest
import torch

from mpengine import Engine, InputError
from tests.checkpoint.models import IDS, assert_same_weights, open_model, save
from tests.checkpoint.writers import save_cpm, save_megatron, shard_of
from tests.support import (
    byte_tokenizer,
    character_tokenizer,
    environment,
    random_model,
    reference_scores,
    run,
)


@pytest.fixture
def model(tmp_path):
    character_tokenizer().save(str(tmp_path / "tokenizer.json"))
    return random_model(64)


def assert_loads(folder, model, **options):
    with Engine(folder, precision="fp32", **options) as engine:
        assert engine.score(IDS) == pytest.approx(reference_scores(model, IDS), abs=2e-5)


@pytest.mark.parametrize(
    ("shards", "ranks", "zipped"), [(1, 1, True), (2, 1, False), (4, 3, True), (1, 2, False)]
)
def test_cpm_loads_at_any_shard_and_rank_count(tmp_path, model, shards, ranks, zipped):
    save_cpm(model, tmp_path, shards, zipped)
    assert_loads(tmp_path, model, num_attention_heads=4, model_parallel=ranks)


@pytest.mark.parametrize("version", [0, 1, 2, 3])
def test_each_megatron_version_loads(tmp_path, model, version):
    save_megatron(
        model, tmp_path, 2, version, "release" if version == 2 else "1200", bias_gelu_fusion=True
    )
    assert_loads(tmp_path, model, num_attention_heads=None if version else 4)


def test_megatron_uses_the_exact_gelu_unless_its_arguments_say_otherwise(tmp_path, model):
    exact = random_model(64, activation_function="gelu")
    save_megatron(exact, tmp_path, 1, 3, openai_gelu=False)
    assert_loads(tmp_path, exact)


def test_deepspeeds_own_checkpoint_loads(tmp_path, model):
    torch.save(shard_of(model, 0, 1), tmp_path / "weights.pt")
    (tmp_path / "train.py").write_text("""
import deepspeed, torch
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would take minutes to build
root = torch.nn.Module()
for name, tensor in torch.load("weights.pt").items():
    *path, leaf = name.split(".")
    module = root
    for step in path:
        if not hasattr(module, step):
            module.add_module(step, torch.nn.Module())
        module = getattr(module, step)
    module.register_parameter(leaf, torch.nn.Parameter(tensor))
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
optimizer = torch.optim.Adam(root.parameters())
engine, *_ = deepspeed.initialize(model=root, optimizer=optimizer, config={"train_batch_size": 1})
engine.save_checkpoint(".")
""")
    env = environment(LOCAL_RANK="0", GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu")
    done = run([sys.executable, "train.py"], cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert_loads(tmp_path, model, num_attention_heads=4)


def test_sharded_safetensors_load(tmp_path, model):
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    assert_loads(tmp_path, model)
    (shard := next(tmp_path.glob("model-00002*"))).unlink()
    with pytest.raises(InputError, match=shard.name):
        Engine(tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
def test_bin_files_load_whole_or_sharded_with_extra_tensors(tmp_path, model, zipped):
    model.config.save_pretrained(tmp_path)
    weights = model.state_dict() | {
        "transformer.h.0.attn.bias": torch.ones(4, dtype=torch.bool),
        "multiple_choice_head.summary.weight": torch.ones(3),
    }
    torch.save(weights, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    assert_loads(tmp_path, model)
    (tmp_path / "pytorch_model.bin").unlink()
    files = {name: f"pytorch_model-{i % 2}.bin" for i, name in enumerate(weights)}
    for file in set(files.values()):
        torch.save({name: weights[name] for name in files if files[name] == file}, tmp_path / file)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    assert_loads(tmp_path, model)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_cannot_run_code(tmp_path, model, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model.config.save_pretrained(tmp_path)
    torch.save(
        model.state_dict() | {"trap": Trap()},
        tmp_path / "pytorch_model.bin",
        _use_new_zipfile_serialization=zipped,
    )
    assert_loads(tmp_path, model)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])
def test_a_truncated_file_is_named(tmp_path, model, kind):
    if kind == "safetensors":
        model.save_pretrained(tmp_path)
    else:
        save_cpm(model, tmp_path, 1, zipped=kind == "zip")
    [path] = [*tmp_path.glob("*.safetensors"), *tmp_path.glob("*/*.pt")]
    whole = path.read_bytes()
    for size in (0, 5, 300, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"{path.name} is truncated"):
            open_model(tmp_path, num_attention_heads=4)


@pytest.mark.parametrize("shard", [0, 1, 3])
def test_a_missing_shard_is_named(tmp_path, model, shard):
    save_cpm(model, tmp_path, 4)
    (tmp_path / "80000" / f"mp_rank_0{shard}_model_states.pt").unlink()
    with pytest.raises(InputError, match=f"lacks the shard mp_rank_0{shard}"):
        Engine(tmp_path, num_attention_heads=4)


def test_a_missing_or_misshapen_tensor_is_named(tmp_path, model):
    model.config.save_pretrained(tmp_path)
    weights = model.state_dict()
    for change, cause in [
        ({"transformer.h.1.mlp.c_fc.bias": torch.ones(3)}, "has the shape"),
        ({}, ""),
    ]:
        weights.pop("transformer.h.1.mlp.c_fc.bias", None)
        torch.save(weights | change, tmp_path / "pytorch_model.bin")
        with pytest.raises(InputError, match=rf"h\.1\.mlp\.c_fc\.bias.*{cause}"):
            Engine(tmp_path)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("mp_rank_00_000", "pipeline-parallel"),
        ("layer_03-model_00-model_states.pt", "pipeline-parallel"),
        ("zero_pp_rank_0_mp_rank_00_model_states.pt", "ZeRO-3"),
        ("__0_0.distcp", "torch_dist"),
    ],
)
def test_other_layouts_are_refused_by_name(tmp_path, file, cause):
    (tmp_path / "latest").write_text("global_step5")
    (tmp_path / "global_step5").mkdir()
    (tmp_path / "global_step5" / file).touch()
    for folder in (tmp_path, tmp_path / "global_step5"):
        with pytest.raises(InputError, match=cause):
            open_model(folder)


class PositionEmbeddingType(enum.Enum):
    absolute = 2


@pytest.mark.parametrize(
    "arguments",
    [
        {"normalization": "layernorm", "num_experts": [1], "num_key_value_heads": 4},
        {"normalization": "LayerNorm", "position_embedding_type": "learned_absolute"},
        {"position_embedding_type": PositionEmbeddingType.absolute},
    ],
)
def test_the_arguments_of_megatron_and_its_deepspeed_forks_load(tmp_path, model, arguments):
    save_megatron(model, tmp_path, 2, 3, bias_gelu_fusion=True, **arguments)
    assert_same_weights(open_model(tmp_path), open_model(save(model, tmp_path / "exported")))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("swiglu", True),
        ("normalization", "rmsnorm"),
        ("num_experts", [8]),
        ("num_key_value_heads", 2),
        ("position_embedding_type", "rope"),
    ],
)
def test_the_arguments_of_another_architecture_are_refused_by_name(tmp_path, model, name, value):
    save_megatron(model, tmp_path, 1, 3, **{name: value})
    with pytest.raises(InputError, match=name):
        open_model(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("transformer.block_position_embeddings.weight", "block_position_embeddings"),  # GLM
        ("tokentype_embeddings.weight", "tokentype_embeddings"),  # BERT
        ("transformer.layers.1.third_layernorm.weight", "third_layernorm"),  # CogView
        ("decoder.layers.0.self_attention.linear_qkv.weight", "Megatron Core"),
    ],
)
def test_the_tensors_of_another_architecture_are_refused_by_name(tmp_path, model, name, cause):
    weights = shard_of(model, 0, 1) | {name: torch.ones(4, 48)}
    torch.save({"module": weights}, tmp_path / "mp_rank_00_model_states.pt")
    with pytest.raises(InputError, match=cause):
        open_model(tmp_path, num_attention_heads=4)


def test_an_unknown_head_count_is_asked_for(tmp_path, model):
    save_cpm(model, tmp_path, 2)
    with pytest.raises(InputError, match="--num-attention-heads"):
        Engine(tmp_path)


def test_a_tokenizer_that_does_not_fit_is_refused(tmp_path, tiny):
    byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(InputError, match="does not fit"):
        Engine(tiny.folder, tokenizer=tmp_path)
