"""What other servers' clients send, and what they are told of it."""

import pytest

from mpengine import SamplingParams
from tests.server.clients import call, complete
from tests.server.conftest import serving_here

BASE = {"prompt": "春", "seed": 1, "max_tokens": 30}


def text_of(server, **fields):
    return complete(server, **BASE | fields)["choices"][0]["text"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"top_k": -1}, {}),
        ({"stop": ""}, {}),
        ({"stop": []}, {}),
        ({"stop": ["", "山"]}, {"stop": "山"}),
        ({"min_tokens": 30}, {"min_new_tokens": 30}),
        ({"repeat_penalty": 3}, {"repetition_penalty": 3}),
        ({"logit_bias": {"20": 3}}, {"logit_bias": {20: 3}}),
        ({"frequency_penalty": 2, "min_p": 0.1}, {"frequency_penalty": 2, "min_p": 0.1}),
        ({"user": "李", "priority": 0, "skip_special_tokens": True, "do_sample": True}, {}),
        ({"stop_token_ids": [], "mirostat": 0, "suffix": None, "use_beam_search": False}, {}),
    ],
    ids=str,
)
def test_other_servers_fields_mean_what_ours_do(tiny_server, theirs, ours):
    params = SamplingParams(seed=1, max_new_tokens=30, **ours)
    answer = complete(tiny_server, **BASE | theirs)
    assert answer["choices"][0]["text"] == tiny_server.engine.generate(["春"], params)[0].text
    assert "warnings" not in answer


def test_minus_one_overrides_the_servers_seed_and_top_k(exact):
    with serving_here(exact, "tiny", seed=1, top_k=1, ignore_eos=True) as server:
        assert len({text_of(server, seed=-1, top_k=-1) for _ in range(3)}) == 3


def test_unknown_fields_are_ignored_and_named(tiny_server):
    extra = {"trace_id": "a", "stream_options": {"continuous_usage_stats": True}}
    answer = complete(tiny_server, **BASE | extra)
    assert answer["choices"][0]["text"] == text_of(tiny_server)
    [warning] = answer["warnings"]
    assert warning["code"] == "ignored_fields"
    assert warning["fields"] == ["trace_id", "continuous_usage_stats"]


@pytest.mark.parametrize(
    ("fields", "cause", "param"),
    [
        ({"guided_regex": "a+"}, "not supported", "guided_regex"),
        ({"stop_token_ids": [5]}, "not supported", "stop_token_ids"),
        ({"do_sample": False}, "not supported", "do_sample"),
        ({"precision": "int4"}, "not supported", "precision"),
        ({"messages": []}, "not supported", "messages"),
        ({"maxTokens": 5}, "did you mean max_tokens", "maxTokens"),
        ({"line_length": 5}, "did you mean line_lengths", "line_length"),
        ({"form": {"colour": 5}}, "unknown option", "colour"),
        ({"max_tokens": -5}, "greater than", "max_tokens"),
        ({"top_k": -2}, "greater than", "top_k"),
        ({"logit_bias": {"999": 1}}, "outside the vocabulary", "logit_bias"),
        ({"form": {"rhyme_scheme": "12"}}, "letters", "rhyme_scheme"),
        ({f"x{index}": 1 for index in range(100)}, "64 unknown fields", None),
    ],
)
def test_a_field_that_matters_is_refused_and_pointed_at(tiny_server, fields, cause, param):
    status, body = call(tiny_server, "/v1/completions", BASE | fields)
    assert (status, body["error"]["param"]) == (400, param)
    assert cause in body["error"]["message"]


def test_a_client_is_told_what_the_model_did_not_see_of_each_prompt(tiny_server):
    answer = complete(tiny_server, prompt=["春", "春XYX", "风" * 100], max_tokens=1)
    warnings = [warning | {"message": None} for warning in answer["warnings"]]
    assert warnings == [
        {"code": "unknown_characters", "message": None, "prompt": 1, "characters": "XY"},
        {"code": "prompt_cut", "message": None, "prompt": 2, "tokens": 100 - 96 // 2},
    ]
