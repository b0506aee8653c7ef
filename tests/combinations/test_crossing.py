"""Any two features work together, or are refused before any text, as docs/combinations.md says.

MPENGINE_TEST_SEED draws other cases.
"""

import os
import re
from functools import cache

import pytest
import torch

from mpengine import InputError, SamplingParams, check
from tests.combinations.features import (
    BANNED,
    CHOICES,
    FORMS,
    REFUSALS,
    SEARCHES,
    Call,
    Setup,
    draw_cases,
)
from tests.combinations.interfaces import Interfaces
from tests.combinations.models import save_family
from tests.lyrics import checker
from tests.support import reference_scores

SEED = int(os.environ.get("MPENGINE_TEST_SEED", 0))
CASES = draw_cases(SEED)
PROMPT = "春风明月"
# Of a log-probability, on average. These narrow random models round far worse than real ones.
MOST_ERROR = {"fp32": 1e-4, "fp16": 0.04, "int8": 0.12, "int4": 0.9}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    models_of = cache(lambda family: save_family(family, tmp_path_factory.mktemp(family)))
    return lambda setup: models_of(setup.family)[setup.adapter]


def open_interfaces(model, setup, folder):
    options = {"precision": setup.precision, "model_parallel": setup.ranks, "threads": 1}
    return Interfaces(model.options | options, folder)


def options_of(call):
    options = SEARCHES[call.search] | FORMS[call.form].options
    return options | {"prompt_format": call.prompt_format, "seed": SEED}


def assert_meets_form(result, name, form):
    expected = FORMS[name].expected
    if expected is None:
        assert name == "none" or not any(word in result.text for word in BANNED)
    elif name in ("lines", "template"):
        checker.check(result.text, **expected)
    else:
        assert list(map(len, re.findall(r"[\u3400-\u9fff]+", result.text))) == expected["lengths"]
        assert check(result.text, form).passed


def error_of(result, prompt_ids, reference, window):
    """How far the log-probabilities are from transformers', until the window is first cut."""
    ids = (prompt_ids + result.token_ids)[:window]
    expected = torch.tensor(reference_scores(reference, ids)[len(prompt_ids) - 1 :])
    return torch.tensor(result.logprobs[: len(expected)]) - expected


@pytest.mark.parametrize("setup", CASES, ids=lambda setup: "-".join(map(str, setup)))
def test_each_interface_gives_the_models_own_text_in_its_form(model_of, tmp_path, subtests, setup):
    model = model_of(setup)
    errors = []
    with open_interfaces(model, setup, tmp_path) as interfaces:
        engine = interfaces.engine
        for call in CASES[setup]:
            with subtests.test(" / ".join(call)):
                params = SamplingParams.from_flat(options_of(call))
                request = engine.submit(PROMPT, params.replace(logprobs=True))
                results = request.results()
                texts = interfaces.ask(call.interface, PROMPT, options_of(call))
                assert texts == [result.text for result in results]
                for result in results:
                    assert result.finish_reason != "dead_end"
                    assert_meets_form(result, call.form, params.form)
                    prompt_ids = request.prompt_ids
                    errors.append(error_of(result, prompt_ids, model.reference, engine.window))
        assert engine.cache_blocks_used == 0
    assert torch.cat(errors).abs().mean() < MOST_ERROR[setup.precision]


@pytest.mark.parametrize(
    ("message", "interface"),
    [
        (message, interface)
        for message, causes in REFUSALS.items()
        for interface in CHOICES["interface"]
        if interface in causes.get("interface", [interface])
    ],
)
def test_a_refused_pair_is_refused_by_each_interface(model_of, tmp_path, message, interface):
    features = {name: min(values) for name, values in REFUSALS[message].items()}
    features = {name: values[0] for name, values in CHOICES.items()} | features
    setup = Setup(*map(features.get, Setup._fields))
    options = options_of(Call(*map(features.get, Call._fields)))
    interfaces = open_interfaces(model_of(setup), setup, tmp_path)
    with interfaces, pytest.raises(InputError, match=message):
        interfaces.ask(interface, PROMPT, options)
