"""Each row of docs/combinations.md is refused in the words that it gives."""

import re

import pytest

from mpengine import Engine, InputError, train
from mpengine.kernels.backends import BACK_ENDS
from mpengine.options import EngineOptions
from mpengine.runtime.setup import choose_back_end, describe_host
from tests.combinations.features import FORMS, REFUSALS, SEARCHES
from tests.combinations.interfaces import Interfaces
from tests.support import ROOT
from tests.training.runs import write_songs

MELODY = FORMS["melody"].options

# By each one's message: the interface that is asked, and the options of the call.
CALLS = {
    "cannot be combined with": ("http", {"num_beams": 2, "top_p": 0.5}),
    "writes nothing until it ends": ("batch", {"num_beams": 2, "max_new_tokens": -1}),
    "has one answer": ("command", SEARCHES["contrastive"] | {"num_samples": 2}),
    "line_candidates needs sampling": (
        "stream",
        {"tune": "五绝", "line_candidates": 2, "num_beams": 2},
    ),
    "do not go with": ("http stream", MELODY | {"tune": "五绝"}),
    "first line sets its tones": ("astream", {"couplet": "春风", "tune": "五绝"}),
    "not both": ("command", MELODY | {"structure": "pop"}),
    "needs a melody": ("http", {"tune": "五绝", "format": "midi"}),
    "needs the JSONL output": ("command", {"logprobs": True}),
    "so the form cannot repeat": ("command", MELODY | {"ignore_eos": True}),
    "new tokens in all": ("http stream", {"max_new_tokens": -1}),
    "gives whole files": ("http stream", {"format": "json"}),
}
ENGINES = {
    "attention heads": {"model_parallel": 5},
    "is for the numba kernels": {"kernels": "torch", "distributed_backend": "tcp"},
}
TRAININGS = {
    "adapts a trained model": {"lora_rank": 2, "random_weights": True},
    "not for LoRA": {"lora_rank": 2, "optimizer": "muon"},
    "which ZeRO cuts up": {"optimizer": "muon", "zero": 1},
}
WITH_A_GPU = "kernels have no int4"


def test_the_page_lists_what_is_tested_and_no_more():
    page = (ROOT / "docs/combinations.md").read_text()
    listed = re.findall(r"^\|[^|]+\| `([^`]+)` \|", page, re.MULTILINE)
    assert sorted(listed) == sorted([*REFUSALS, *CALLS, *ENGINES, *TRAININGS, WITH_A_GPU])


@pytest.mark.parametrize("message", CALLS)
def test_a_call_is_refused(tiny, tmp_path, message):
    interface, options = CALLS[message]
    interfaces = Interfaces({"model": tiny.folder}, tmp_path)
    with interfaces, pytest.raises(InputError, match=message):
        interfaces.ask(interface, "春", options)


@pytest.mark.parametrize("message", ENGINES)
def test_an_engine_is_refused(tiny, message):
    with pytest.raises(InputError, match=message):
        Engine(tiny.folder, **ENGINES[message])


def test_int4_is_refused_on_a_host_that_can_run_triton():
    host = describe_host()._replace(devices={name: {"cpu"} for name in BACK_ENDS})
    with pytest.raises(InputError, match=WITH_A_GPU):
        choose_back_end(EngineOptions(kernels="triton", precision="int4"), [host])


@pytest.mark.parametrize("message", TRAININGS)
def test_a_training_is_refused_before_it_writes(tiny, tmp_path, message):
    songs = write_songs(tmp_path / "songs")
    with pytest.raises(InputError, match=message):
        train(
            songs,
            tmp_path / "out",
            model=tiny.folder,
            **TRAININGS[message],
        )
    assert not list(tmp_path.glob("out/*"))
