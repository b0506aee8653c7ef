import os

import pytest
import torch
from safetensors.torch import load_file, save_file

from mpengine import Engine, SamplingParams
from mpengine.kernels.cpu import operators
from tests.model.test_families import MODELS, save_llama
from tests.support import save_model

PARAMS = SamplingParams(seed=0, max_new_tokens=30, ignore_eos=True, logprobs=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Of a cache that takes small models too."""
    monkeypatch.setenv("MPENGINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("mpengine.runtime.weight_cache.LEAST_CACHED_WEIGHTS", 0)
    monkeypatch.setattr("mpengine.runtime.setup.LEAST_DRAFT_WEIGHTS", 0)
    monkeypatch.setattr(operators, "SCREENED_WEIGHTS", 0)
    return tmp_path / "cache"


@pytest.fixture
def model(tmp_path):
    save_model(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def open_and_write(monkeypatch):
    """Gives the results, and whether any weights had to be packed."""
    pack, calls = operators.pack, []
    monkeypatch.setattr(operators, "pack", lambda *given: calls.append(1) or pack(*given))

    def run(model, **options):
        calls.clear()
        with Engine(model, **options) as engine:
            return engine.generate([[5, 6, 7]], PARAMS), bool(calls)

    return run


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int4"])
@pytest.mark.parametrize("family", ["gpt2", *MODELS])
def test_a_second_start_packs_nothing_and_writes_the_same(
    folder, tmp_path, open_and_write, family, precision
):
    model = tmp_path / "model"
    save_model(model) if family == "gpt2" else save_llama(model, family)
    first, has_packed = open_and_write(model, precision=precision)
    assert has_packed
    assert open_and_write(model, precision=precision) == (first, False)
    [entry] = folder.iterdir()
    assert entry.stat().st_mode & 0o077 == 0


def test_one_rank_may_have_its_slice_while_another_packs(folder, model, open_and_write):
    """Only rank 0, which is this process, caches so small a model."""
    first, _ = open_and_write(model, model_parallel=2)
    assert open_and_write(model, model_parallel=2) == (first, False)


@pytest.mark.parametrize(
    "options", [{"precision": "int8"}, {"speculate": False}, {"model_parallel": 2}, {"window": 8}]
)
def test_other_options_get_an_entry_of_their_own(folder, model, open_and_write, options):
    open_and_write(model)
    assert open_and_write(model, **options) == open_and_write(model, weight_cache=0, **options)
    assert len(list(folder.iterdir())) == 2


def test_weights_changed_in_place_are_seen_though_size_and_date_stay(folder, model, open_and_write):
    before, _ = open_and_write(model)
    path = model / "model.safetensors"
    state = path.stat()
    weights = {name: x + 0.1 * torch.randn_like(x) for name, x in load_file(path).items()}
    save_file(weights, model / "new", {"format": "pt"})
    path.write_bytes((model / "new").read_bytes())
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert path.stat().st_size == state.st_size
    after = open_and_write(model)
    assert after == open_and_write(model, weight_cache=0)
    assert after[0] != before


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_an_entry_that_was_cut_short_is_made_again(folder, model, open_and_write, share):
    first, _ = open_and_write(model)
    [entry] = folder.iterdir()
    os.truncate(entry, int(share * entry.stat().st_size))
    assert open_and_write(model) == (first, True)
    assert open_and_write(model) == (first, False)


def test_the_least_recently_used_entry_makes_room(folder, tmp_path, open_and_write):
    models = [tmp_path / name for name in "abc"]
    for each in models:
        save_model(each)
    open_and_write(models[0])
    room = 2.5 * next(folder.iterdir()).stat().st_size / 2**30
    packed = [open_and_write(models[i], weight_cache=room)[1] for i in (1, 0, 2, 0, 1)]
    assert packed == [True, False, True, False, True]
    assert len(list(folder.iterdir())) == 2


def test_a_folder_that_cannot_be_made_is_done_without(folder, model, open_and_write):
    folder.write_text("a file")
    assert open_and_write(model) == open_and_write(model, weight_cache=0)
