"""Downloads from the Hugging Face hub, into huggingface_hub's own cache.

A snapshot is the cache's folder for one commit of a repository, and is named by that commit.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import tqdm

from mpengine.checkpoint.adapter import read_adapter_config
from mpengine.checkpoint.architecture import find_family, read_config
from mpengine.checkpoint.files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    BASE_RECORD,
    CONFIG,
    GENERATION_CONFIG,
    LAYOUT_FILE,
    MODEL_WEIGHTS,
    VOCABULARIES,
    first_present,
    has_vocabulary,
    refuse_gguf,
    shard_paths,
)
from mpengine.checkpoint.jsonfile import Settings
from mpengine.errors import InputError

_log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0  # for the calls that the library would wait for without end
# HF_HUB_ETAG_TIMEOUT may be huge, to mean "never". Past 24 days, that overflows the client's epoll.
_LONGEST_TIMEOUT_SECONDS = 24 * 3600
_COMMIT = re.compile("[0-9a-f]{40}")
_REFUSALS = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError)  # gating is one too
_SMALL_FILES = [
    CONFIG,
    GENERATION_CONFIG,
    ADAPTER_CONFIG,
    BASE_RECORD,
    LAYOUT_FILE,
    *VOCABULARIES,
    "merges.txt",
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
]


class _HiddenBar(tqdm):
    """The progress of small files is not shown, so that an error about them stands alone."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords | {"disable": True})


def fetch(name: str, revision: str | None, needs_weights: bool, needs_vocabulary: bool) -> Path:
    """A repository's snapshot. The hub is asked only for a branch or tag, or for missing files."""
    cached = _cached_snapshot(name, revision)
    is_usable = _has_weights if needs_weights else has_vocabulary
    if cached and not is_usable(cached):
        cached = None
    may_have_moved = revision is not None and not _COMMIT.fullmatch(revision)
    if cached and not may_have_moved:
        if _has_small_files(name, cached, needs_vocabulary):
            return cached
        revision = cached.name  # complete this commit, rather than move to a newer one

    try:
        with _bounded_requests():
            return _download(name, revision, needs_weights)
    except InputError:
        raise
    except Exception as error:  # the library passes on those of its HTTP client
        # A refusal of the revision that was asked for must not be hidden by an older copy.
        is_refused = may_have_moved and isinstance(error, _REFUSALS)
        if cached and not is_refused:
            _log.warning("using %s as it was downloaded: %s", name, _describe(error, revision))
            return cached
        raise InputError(_explain(error, name, revision)) from None


def _cached_snapshot(name: str, revision: str | None) -> Path | None:
    try:
        folder = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=[], local_files_only=True
        )
    except (OSError, ValueError):  # not cached, or not a valid name, which `_download` will report
        return None
    return Path(folder)


def _has_weights(snapshot: Path) -> bool:
    if (snapshot / ADAPTER_CONFIG).exists():
        return _has_whole_file(snapshot, ADAPTER_WEIGHTS)
    return (snapshot / CONFIG).exists() and _has_whole_file(snapshot, MODEL_WEIGHTS)


def _has_whole_file(snapshot: Path, choices: tuple[str, ...]) -> bool:
    path = first_present(snapshot, choices)
    return path is not None and all(shard.exists() for shard in shard_paths(path))


def _has_small_files(name: str, snapshot: Path, needs_vocabulary: bool) -> bool:
    """Another program may have downloaded only the files that it reads."""
    try:  # the library checks against its list of the commit's files, if it has kept one
        huggingface_hub.snapshot_download(
            name, revision=snapshot.name, allow_patterns=_SMALL_FILES, local_files_only=True
        )
    except OSError:
        return False
    is_adapter = (snapshot / ADAPTER_CONFIG).exists()  # which can use its base's vocabulary
    return has_vocabulary(snapshot) or is_adapter or not needs_vocabulary


def _download(name: str, revision: str | None, needs_weights: bool) -> Path:
    # snapshot_download would answer from the cache, without a word, if this call failed inside it.
    info = huggingface_hub.model_info(name, revision=revision, timeout=TIMEOUT_SECONDS)
    snapshot = _download_quietly(name, info.sha, _SMALL_FILES)
    if needs_weights:
        listing = [sibling.rfilename for sibling in info.siblings or []]
        files = _choose_weights(name, snapshot, listing)
        huggingface_hub.snapshot_download(name, revision=info.sha, allow_patterns=files)
    # This call records where the branch is. It comes last, so that an interrupted download leaves
    # the branch at the commit that is whole.
    _download_quietly(name, revision, _SMALL_FILES)
    return snapshot


def _download_quietly(name: str, revision: str | None, patterns: list[str]) -> Path:
    folder = huggingface_hub.snapshot_download(
        name, revision=revision, allow_patterns=patterns, tqdm_class=_HiddenBar
    )
    return Path(folder)


def _choose_weights(name: str, snapshot: Path, listing: list[str]) -> list[str]:
    """The files of one copy of the weights, unless the configs show that they could not be run."""
    adapter_file = next((file for file in ADAPTER_WEIGHTS if file in listing), None)
    model_file = next((file for file in MODEL_WEIGHTS if file in listing), None)
    files = []
    if adapter_file and ADAPTER_CONFIG in listing:
        read_adapter_config(snapshot)
        files.append(adapter_file)
    if model_file and CONFIG in listing:
        settings = Settings.read(snapshot / CONFIG)
        read_config(settings, find_family(settings), vocab_size=1)
        if model_file.endswith(".json"):  # an index, which names the shards
            _download_quietly(name, snapshot.name, [model_file])
        shards = shard_paths(snapshot / model_file)
        files += [Path(os.path.relpath(shard, snapshot)).as_posix() for shard in shards]
    if not files:
        refuse_gguf(name, listing)
        raise InputError(f"{name} on the hub is not a model: it lacks {CONFIG} or the weights")
    return files


@contextmanager
def _bounded_requests() -> Iterator[None]:
    """Give a timeout to the requests that the library sends with none, such as a file listing."""

    def bound(request: Any) -> None:
        timeouts = request.extensions["timeout"]
        request.extensions["timeout"] = {
            phase: min(seconds or TIMEOUT_SECONDS, _LONGEST_TIMEOUT_SECONDS)
            for phase, seconds in timeouts.items()
        }

    hooks = huggingface_hub.get_session().event_hooks["request"]
    hooks.append(bound)
    library_log = logging.getLogger("huggingface_hub")
    level = library_log.level
    library_log.setLevel(logging.ERROR)  # its retries would bury the one line that names the cause
    try:
        yield
    finally:
        library_log.setLevel(level)
        hooks.remove(bound)


def _explain(error: Exception, name: str, revision: str | None) -> str:
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{name} is a gated model: accept its terms at {constants.ENDPOINT}/{name}, "
            "then set HF_TOKEN or run hf auth login"
        )
    return f"{name} is not a folder, and the hub did not supply it: {_describe(error, revision)}"


def _describe(error: Exception, revision: str | None) -> str:
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision!r:.60}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model, or it is private and HF_TOKEN gives no access"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    if isinstance(error, ValueError) or getattr(error, "errno", None):  # a bad name, a full disk
        return reason
    return f"{constants.ENDPOINT} failed ({reason}); HF_ENDPOINT can name a mirror"
