import shutil
import time
from unittest.mock import Mock

import pytest
from huggingface_hub import constants, hf_api, scan_cache_dir, snapshot_download

from mpengine import InputError
from mpengine.checkpoint import open_checkpoint
from mpengine.checkpoint.base_record import BaseRecord
from mpengine.checkpoint.layout import DataLayout, write_layout
from mpengine.checkpoint.locate import locate_tokenizer
from mpengine.options import EngineOptions
from tests.checkpoint.mock_hub import MockHub
from tests.checkpoint.models import edit_json, family_model, open_model, save, train_adapter
from tests.support import command, environment, run

NAME = "poet/verses"
EXTRA_FILES = {
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock hub and an empty cache. The library read HF_ENDPOINT and HF_HOME at its import."""
    server = MockHub()
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home" / "hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "home" / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.close()


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Two sharded models with different weights, each with files that are not needed."""
    folders = []
    for seed in (0, 1):
        folder = tmp_path_factory.mktemp("version")
        folders.append(save(family_model("gpt2", seed), folder, max_shard_size="150KB"))
        for name in (*EXTRA_FILES, "pytorch_model.bin", "model.fp16.safetensors"):
            (folder / name).write_text("{}")
        write_layout(folder, DataLayout())
    return folders


def files_in(folder):
    return {path.name for path in folder.iterdir()}


def test_a_download_brings_what_is_needed_and_then_opens_without_the_hub(hub, versions, tmp_path):
    hub.push(NAME, versions[0])
    first = open_model(NAME)
    unneeded = {"pytorch_model.bin", "model.fp16.safetensors"}
    assert files_in(first.folder) == files_in(versions[0]) - unneeded
    assert files_in(tmp_path / "home") == {"hub"}
    assert not scan_cache_dir(tmp_path / "home" / "hub").warnings
    hub.requests.clear()
    assert open_model(NAME).fingerprint == open_model(versions[0]).fingerprint
    assert locate_tokenizer(NAME) == first.folder
    assert not hub.requests


def test_revision_picks_a_commit_and_refreshes_a_branch(hub, versions):
    old = hub.push(NAME, versions[0], "v1")
    open_model(NAME)
    new = hub.push(NAME, versions[1])
    steps = [(None, old), (new, new), (None, old), ("main", new), ("v1", old), (None, new)]
    for revision, commit in steps:
        assert open_model(NAME, revision=revision).folder.name == commit
    assert open_model(f"{NAME}@v1").folder.name == old


def test_an_interrupted_refresh_leaves_the_whole_copy_in_use(hub, versions):
    old = hub.push(NAME, versions[0])
    open_model(NAME)
    hub.push(NAME, versions[1])
    hub.lost_files = {path.name for path in versions[1].glob("model-00002*")}
    assert open_model(NAME, revision="main").folder.name == old
    hub.requests.clear()
    assert open_model(NAME).folder.name == old
    assert not hub.requests


@pytest.mark.parametrize("patterns", [["config.json"], ["config.json", "tokenizer.json", "model*"]])
def test_another_programs_partial_download_is_completed(hub, versions, patterns):
    old = hub.push(NAME, versions[0])
    snapshot_download(NAME, allow_patterns=patterns)
    new = hub.push(NAME, versions[1])
    folder = open_model(NAME).folder
    assert files_in(folder) >= EXTRA_FILES
    assert folder.name == (old if "model*" in patterns else new)


def test_pinned_options_give_every_rank_the_same_commits(hub, versions, tmp_path, monkeypatch):
    train_adapter(family_model("gpt2"), tmp_path)
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=NAME)
    hub.push(NAME, tmp_path / "base")
    hub.push("poet/style", tmp_path / "adapter")
    options = EngineOptions(model="poet/style")
    first = open_checkpoint(options)

    edit_json(tmp_path / "adapter" / "adapter_config.json", lora_alpha=1)
    hub.push(NAME, versions[1])
    hub.push("poet/style", tmp_path / "adapter")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another host"))
    assert open_checkpoint(first.pin(options)).fingerprint == first.fingerprint
    assert open_checkpoint(options).fingerprint != first.fingerprint


def test_an_adapter_from_the_hub_notices_that_its_base_has_other_weights(hub, versions, tmp_path):
    train_adapter(family_model("gpt2"), tmp_path)
    hub.push(NAME, tmp_path / "base", "v1")
    base = open_model(f"{NAME}@v1")
    assert base.hub_name == NAME
    BaseRecord.of(base).write(tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=NAME)
    hub.push("poet/style", tmp_path / "adapter")
    hub.push(NAME, versions[1])
    assert open_model("poet/style", base_model=f"{NAME}@v1").is_adapter
    with pytest.raises(InputError, match="trained on other weights"):
        open_model("poet/style")


@pytest.mark.parametrize("route", ["info", "tree"])
def test_a_silent_hub_is_given_up_on(hub, versions, monkeypatch, route):
    monkeypatch.setattr("mpengine.checkpoint.hub.TIMEOUT_SECONDS", 0.2)
    # The library pauses between its retries for 23 s in all.
    monkeypatch.setattr("huggingface_hub.utils._http.time", Mock(wraps=time, sleep=Mock()))
    hub.push(NAME, versions[0])
    hub.silent_routes = {route}
    with pytest.raises(InputError, match=r"timed out.*HF_ENDPOINT"):
        open_model(NAME)


def test_a_timeout_of_years_is_no_error(hub, versions, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10**9)
    commit = hub.push(NAME, versions[0])
    assert open_model(NAME).folder.name == commit


def test_a_tag_that_was_downloaded_opens_offline_with_a_warning(hub, versions, caplog):
    commit = hub.push(NAME, versions[0], "v1")
    open_model(NAME, revision="v1")
    hub.close()
    assert open_model(NAME, revision="v1").folder.name == commit
    assert f"using {NAME} as it was downloaded" in caplog.text


def test_each_refusal_names_its_cause(hub, versions):
    hub.push(NAME, versions[0])
    with pytest.raises(InputError, match="no such model"):
        open_model("poet/nothing")
    with pytest.raises(InputError, match="no revision 'v9'"):
        open_model(NAME, revision="v9")
    with pytest.raises(InputError, match="revision is for a model on the hub"):
        open_model(versions[0], revision="main")


def test_weights_that_could_not_run_are_not_downloaded(hub, versions, tmp_path):
    folder = shutil.copytree(versions[0], tmp_path / "quantized")
    edit_json(folder / "config.json", quantization_config={"quant_method": "awq"})
    hub.push("poet/awq", folder)
    (tmp_path / "gguf").mkdir()
    (tmp_path / "gguf" / "verses-q4_0.gguf").write_bytes(b"GGUF")
    hub.push("poet/gguf", tmp_path / "gguf")
    for name in ("AWQ", "GGUF"):
        with pytest.raises(InputError, match=name):
            open_model(f"poet/{name.lower()}")
    assert not [path for path in hub.requests if path.endswith((".safetensors", ".gguf"))]


def test_a_gated_model_gives_one_line_that_says_what_to_do(hub, versions, tmp_path):
    hub.push(NAME, versions[0])
    hub.gated = {NAME}
    env = environment(
        HF_ENDPOINT=hub.url,
        HF_HOME=str(tmp_path / "home"),
        HF_HUB_CACHE=str(tmp_path / "home" / "hub"),
        HF_HUB_OFFLINE="0",
        HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
    )
    done = run(command("generate", "--model", NAME, "--prompt", "春"), env=env)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert f"gated model: accept its terms at {hub.url}/{NAME}, then set HF_TOKEN" in line
