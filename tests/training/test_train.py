"""`mpengine.train` from end to end."""

import csv
import json
import math
import shutil
from xml.etree import ElementTree

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from mpengine import Engine, EngineError, InputError, SamplingParams, train
from mpengine.options.training import Recipe
from mpengine.training.base import Base
from mpengine.training.folder import RunFolder
from tests.checkpoint.models import SHAPE, all_weights, open_model
from tests.support import reference_scores
from tests.training.runs import HABIT, QUICK, WORDS, assert_same_model, train_until, write_songs

SONG = f"春眠不觉晓\n{HABIT}"


def scores(folder, **options):
    with Engine(folder, precision="fp32", **options) as engine:
        ids = [0, *engine.tokenizer.encode(SONG)]
        return ids, engine.score(ids)


def test_transformers_reads_the_output_and_agrees_with_the_engine(unbroken):
    ids, ours = scores(unbroken.output)
    tokenizer = AutoTokenizer.from_pretrained(unbroken.output)
    assert tokenizer.encode(SONG, add_special_tokens=False) == ids[1:]
    reference = AutoModelForCausalLM.from_pretrained(unbroken.output)
    assert ours == pytest.approx(reference_scores(reference, ids), abs=1e-4)


def test_the_output_has_a_card_and_a_curve_and_no_checkpoints(unbroken):
    assert unbroken.perplexity_after < unbroken.perplexity_before / 2
    assert f"{unbroken.perplexity_after:.1f}"[:-1] in (unbroken.output / "README.md").read_text()
    with (unbroken.output / "loss.csv").open() as file:
        losses = {int(row["step"]): float(row["held_out_loss"]) for row in csv.DictReader(file)}
    assert list(losses) == list(range(0, 21, 2))
    assert math.exp(min(losses.values())) == pytest.approx(unbroken.perplexity_after)
    curves = ElementTree.parse(unbroken.output / "loss.svg").findall("{*}polyline")
    assert [len(curve.get("points").split()) for curve in curves] == [10, 11]
    assert not (unbroken.output / "checkpoints").exists()
    assert str(unbroken.output.parent) not in (unbroken.output / "training.json").read_text()


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_adapter_learns_new_characters_and_leaves_the_old_ones(tiny, song_folder, tmp_path):
    result = train(song_folder, tmp_path, model=tiny.folder, lora_rank=4, **QUICK)
    assert result.perplexity_after < result.perplexity_before / 2

    old_rows = tiny.model.transformer.wte.weight.detach()
    rows = all_weights(open_model(tmp_path))["token_embedding.weight"]
    assert torch.equal(rows[: len(old_rows)], old_rows)
    base = AutoModelForCausalLM.from_pretrained(tiny.folder)
    base.resize_token_embeddings(len(rows), mean_resizing=False)
    ids, ours = scores(tmp_path)
    reference = PeftModel.from_pretrained(base, tmp_path).eval()
    assert ours == pytest.approx(reference_scores(reference, ids), abs=1e-4)


def test_an_adapter_trains_the_characters_that_the_bundled_model_never_saw():
    base = Base(Recipe(lora_rank=4))
    base.learn_to_spell(["她说春风吹了吗，啦啦啦"] * 3)
    unlearned = set(base.trained_rows) - set(base.growth.seeds)
    assert set(base.tokenizer.decode(unlearned)) == set("她吗啦")
    assert "token_embedding.weight" in base.trained


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_bare_config_learns_the_songs_habit(family, song_folder, tmp_path):
    shape = SHAPE if family == "llama" else {"n_embd": 48, "n_layer": 2, "n_head": 4}
    settings = shape | {"model_type": family, "vocab_size": 50257}
    (tmp_path / "shape.json").write_text(json.dumps(settings))
    options = QUICK | {"steps": 60, "max_length": 64, "random_weights": True, "precision": None}
    result = train(song_folder, tmp_path / "out", model=tmp_path / "shape.json", **options)
    with Engine(result.output) as engine:
        songs = engine.generate("", SamplingParams(num_samples=20, seed=0, temperature=0.5))
    assert sum(song.text.endswith(HABIT) for song in songs) >= 15


def test_the_weights_that_are_best_on_the_held_out_songs_are_kept(tiny, tmp_path):
    (tmp_path / "few.txt").write_text(WORDS[:10])
    (tmp_path / "other.txt").write_text(WORDS[9::-1])
    options = QUICK | {"model": tiny.folder, "held_out": tmp_path / "other.txt"}
    result = train(tmp_path / "few.txt", tmp_path / "out", **options)
    assert result.best_step < result.steps
    with Engine(result.output, precision="fp32") as engine:
        logprobs = engine.score([0, *engine.tokenizer.encode(WORDS[9::-1]), 0])
    assert math.exp(-sum(logprobs) / len(logprobs)) == pytest.approx(result.perplexity_after, 1e-4)


def test_a_song_that_is_held_out_is_not_trained_on_in_another_layout(tiny, tmp_path):
    (tmp_path / "plain.txt").write_text(f"{WORDS[:10]}\n{WORDS[10:]}")
    (tmp_path / "timed.lrc").write_text(f"[00:01.00]{WORDS[:5]}，\n[00:05.00]{WORDS[5:]}。")
    options = {"model": tiny.folder, "held_out": tmp_path / "timed.lrc"}
    with pytest.raises(InputError, match="also among those held out"):
        train(tmp_path / "plain.txt", tmp_path / "out", **options)


def test_a_cpm_checkpoint_trains_into_a_hugging_face_folder(data, song_folder, tmp_path):
    model = {"tokenizer": data / "cpm-tokenizer", "num_attention_heads": 4}
    result = train(song_folder, tmp_path, model=data / "cpm-tiny", **model, **QUICK | {"steps": 4})
    assert result.perplexity_after < result.perplexity_before
    ids, ours = scores(tmp_path)
    reference = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert ours == pytest.approx(reference_scores(reference, ids), abs=1e-4)


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tiny, song_folder, unbroken, tmp_path):
    options = QUICK | {"model": tiny.folder, "dropout": 0.1}
    train(song_folder, tmp_path / "whole", **options)
    train_until(6, song_folder, tmp_path / "broken", **options)
    assert open_model(tmp_path / "broken").layout  # the best so far can be used meanwhile
    train(output=tmp_path / "broken", resume=True, precision="fp32", threads=1)
    assert_same_model(tmp_path / "broken", tmp_path / "whole", tolerance=0)
    with pytest.raises(AssertionError):  # dropout had an effect
        assert_same_model(tmp_path / "whole", unbroken.output, tolerance=1e-3)


def test_muon_and_dropout_resume_on_another_number_of_ranks(tiny, song_folder, tmp_path):
    options = QUICK | {"model": tiny.folder, "optimizer": "muon", "dropout": 0.1, "steps": 10}
    train(song_folder, tmp_path / "whole", **options)
    train_until(4, song_folder, tmp_path / "broken", **options)
    ranks = {"model_parallel": 3, "shared_memory": False, "recompute": True}
    train(song_folder, tmp_path / "broken", resume=True, **ranks, **options)
    assert_same_model(tmp_path / "broken", tmp_path / "whole", tolerance=1e-4)


def test_a_loss_of_nan_stops_the_run_and_keeps_the_last_good_weights(
    tiny, song_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "mpengine.training.plan.TrainingPlan.rate_at", lambda _, n: 1e30 if n > 6 else 0.01
    )
    with pytest.raises(EngineError, match=r"NaN or infinite at step 8.*weights of step 6"):
        train(song_folder, tmp_path, model=tiny.folder, **QUICK)
    assert all(map(math.isfinite, scores(tmp_path)[1]))


def test_a_full_disk_leaves_the_last_checkpoint_whole(
    tiny, song_folder, unbroken, tmp_path, monkeypatch
):
    def save_part(folder, step, states):
        save(folder, step, [next(states)] if step == 8 else states)
        if step == 8:
            raise OSError("No space left on device")

    save = RunFolder.save
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save", save_part)
        with pytest.raises(OSError, match="No space"):
            train(song_folder, tmp_path, model=tiny.folder, **QUICK)
    train(song_folder, tmp_path, model=tiny.folder, resume=True, **QUICK)
    assert_same_model(tmp_path, unbroken.output, tolerance=0)


def test_no_model_is_replaced_unasked_and_the_base_never(tiny, song_folder, unbroken, tmp_path):
    output = shutil.copytree(unbroken.output, tmp_path / "model")
    (output / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        train(song_folder, output, model=tiny.folder, **QUICK)
    with pytest.raises(InputError, match="holds the base"):
        train(song_folder, output, model=output, overwrite=True, **QUICK)
    with pytest.raises(InputError, match="holds songs"):
        train(output / "notes.txt", output, model=tiny.folder, overwrite=True, **QUICK)
    assert train(output=output, resume=True) == unbroken._replace(output=output)
    assert_same_model(output, unbroken.output, tolerance=0)

    train(song_folder, output, model=tiny.folder, overwrite=True, lora_rank=2, **QUICK)
    assert open_model(output).is_adapter
    assert not (output / "model.safetensors").exists()
    assert (output / "notes.txt").read_text() == "mine"


def test_a_run_resumes_only_as_it_was_started(tiny, tmp_path):
    songs = write_songs(tmp_path / "songs")
    output = songs / "model"  # which must not be read as songs
    train_until(2, songs, output, model=tiny.folder, **QUICK)
    with pytest.raises(InputError, match="unfinished run: add --resume"):
        train(songs, output, model=tiny.folder, **QUICK)
    with pytest.raises(InputError, match="started with steps 20, not 30"):
        train(output=output, resume=True, steps=30)
    with pytest.raises(InputError, match="base is not the model"):
        train(output=output, resume=True, model=shutil.copytree(output, tmp_path / "other"))
    (songs / "new.txt").write_text(WORDS)
    with pytest.raises(InputError, match="songs have changed"):
        train(output=output, resume=True)
    (songs / "new.txt").unlink()
    assert train(output=output, resume=True).steps == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "--data"),
        ({"output": None}, "--output"),
        ({"epochs": 2}, "steps or epochs"),
        ({"max_length": 97}, "window is 96"),
        ({"lora_rnk": 4}, "did you mean lora_rank"),
        ({"random_weights": True, "model": None}, "needs a config.json"),
        ({"optimizer": "muon", "zero": 2}, "muon optimizer needs whole matrices"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(
    tiny, song_folder, tmp_path, options, message
):
    usual = QUICK | {"data": song_folder, "output": tmp_path / "out", "model": tiny.folder}
    with pytest.raises(InputError, match=message):
        train(**usual | options)
    assert not (tmp_path / "out").exists()


def test_a_model_too_large_for_memory_is_refused_up_front(song_folder, tmp_path):
    (tmp_path / "config.json").write_text('{"n_embd": 65536, "n_layer": 400, "n_head": 64}')
    with pytest.raises(InputError, match=r"needs about [\d.]+ GiB"):
        train(song_folder, tmp_path / "out", model=tmp_path, random_weights=True)
    assert not (tmp_path / "out").exists()
