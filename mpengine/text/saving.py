"""A tokenizer written as files from which both transformers and `load_tokenizer` rebuild it."""

import json
import shutil
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from mpengine.checkpoint.jsonfile import write_json
from mpengine.text.bert import BertTokenizer, read_vocabulary_lines
from mpengine.text.families import is_bare_vocabulary
from mpengine.text.library import LibraryTokenizer
from mpengine.text.pieces import LlamaTokenizer
from mpengine.text.pipelines import has_llama_spaces, is_qwen
from mpengine.text.settings import ROLES_KEY, TOKEN_FLAGS
from mpengine.text.tokenizer import Tokenizer

# With this class, transformers 4 and 5 both take tokenizer.json as it is.
_GENERIC_CLASS = "PreTrainedTokenizerFast"
# The ends of keys that name the base's paths, or its code, which is not copied.
_STALE_KEY_ENDINGS = ("_file", "_path", "auto_map", "backend")


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Its vocabulary, added tokens, token roles and chat template."""
    settings = tokenizer.settings
    options = {
        key: value
        for key, value in settings.options.items()
        if not key.endswith(_STALE_KEY_ENDINGS)
    }
    options |= _save_vocabulary(tokenizer, folder)
    options |= _special_tokens(tokenizer)
    options["added_tokens_decoder"] = {
        str(token_id): _described(token)
        for token_id, token in sorted(tokenizer.added_tokens.items())
    }
    if tokenizer.assigned_roles:
        options[ROLES_KEY] = dict(tokenizer.assigned_roles)
    # A list of named templates stays where it is.
    if settings.chat_template and not isinstance(options.get("chat_template"), list):
        options.pop("chat_template", None)
        (folder / "chat_template.jinja").write_bytes(settings.chat_template.encode())
    write_json(folder / "tokenizer_config.json", options)


def _save_vocabulary(tokenizer: Tokenizer, folder: Path) -> dict[str, Any]:
    """Writes it under its usual name, and returns the options that say how to read it."""
    source = tokenizer.source
    if isinstance(tokenizer, LibraryTokenizer):
        return {"tokenizer_class": _save_library(tokenizer, folder)}
    assert source is not None
    if isinstance(tokenizer, LlamaTokenizer):
        shutil.copyfile(source, folder / "tokenizer.model")
        return {
            "tokenizer_class": "LlamaTokenizer",
            "add_prefix_space": tokenizer.adds_prefix_space,
            "add_bos_token": tokenizer.settings.options.get("add_bos_token", True),
            "legacy": bool(tokenizer.settings.options.get("legacy")),
        }
    shutil.copyfile(source, folder / "spiece.model")
    # The class would add a <cls>, which newer copies of the vocabulary lack, beyond the last row.
    return {"tokenizer_class": "CpmTokenizer", "cls_token": "<sep>"}


def _save_library(tokenizer: LibraryTokenizer, folder: Path) -> str:
    """Returns the class in transformers that reads the files as we do."""
    source = tokenizer.source
    settings = tokenizer.settings
    if source and source.suffix != ".json":
        lines = read_vocabulary_lines(source)
        (folder / "vocab.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
        return "BertTokenizer"
    if source and is_bare_vocabulary(source):
        shutil.copyfile(source, folder / "vocab.json")
        shutil.copyfile(source.with_name("merges.txt"), folder / "merges.txt")
        return "Qwen2Tokenizer" if is_qwen(settings) else "GPT2Tokenizer"

    pipeline = json.loads(source.read_bytes() if source else tokenizer.to_json())
    pipeline["added_tokens"] = [
        {"id": token_id, **_described(token)}
        for token_id, token in sorted(tokenizer.added_tokens.items())
    ]
    pipeline["truncation"] = pipeline["padding"] = None
    (folder / "tokenizer.json").write_text(json.dumps(pipeline, ensure_ascii=False), "utf-8")
    if has_llama_spaces(settings, pipeline["model"].get("byte_fallback", False)):
        return "LlamaTokenizer"
    is_bert = isinstance(tokenizer, BertTokenizer) and settings.tokenizer_class == "BertTokenizer"
    return "BertTokenizer" if is_bert else _GENERIC_CLASS


def _special_tokens(tokenizer: Tokenizer) -> dict[str, Any]:
    """By their text alone. Those that the base left to its class or its config are spelled out."""
    settings = tokenizer.settings
    found = {"eos_token": min(tokenizer.end_ids, default=None), "unk_token": tokenizer.unknown_id}
    roles = {
        key: tokenizer.added_tokens[token_id].content
        for key, token_id in found.items()
        if token_id in tokenizer.added_tokens
    }
    others = [name for name in settings.special_tokens if name not in settings.role_tokens.values()]
    return roles | settings.role_tokens | {"additional_special_tokens": others}


def _described(token: AddedToken) -> dict[str, Any]:
    return {"content": token.content} | {flag: getattr(token, flag) for flag in TOKEN_FLAGS}
