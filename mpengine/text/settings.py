"""What transformers saves beside a vocabulary: its options, added tokens and chat template."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from mpengine.errors import InputError

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Our own key of tokenizer_config.json, for the roles that a model was given when it was trained.
ROLES_KEY = "mpengine_token_roles"


@dataclass(frozen=True)
class TokenizerSettings:
    options: dict[str, Any]  # tokenizer_config.json
    role_tokens: dict[str, str]  # such as {"eos_token": "</s>"}
    special_tokens: list[str]  # those with a role, and the others that are called special
    added_tokens: dict[int, AddedToken]  # matched whole, before the text is split
    chat_template: str | None
    model_type: str  # of the config.json in the same folder, if there is one

    @property
    def recorded_roles(self) -> dict[str, str]:
        """Keywords of `Tokenizer.assign_roles`."""
        return dict(self.options.get(ROLES_KEY) or {})

    @property
    def tokenizer_class(self) -> str:
        """Its name in transformers, which implies what the vocabulary's files do not say."""
        return str(self.options.get("tokenizer_class") or "").removesuffix("Fast")


def read_settings(folder: Path) -> TokenizerSettings:
    """Every file is optional."""
    options = _read_object(folder / "tokenizer_config.json")
    try:
        if "added_tokens_decoder" not in options:  # older versions kept these in other files
            options |= _read_object(folder / "special_tokens_map.json")
        keys = [f"{role}_token" for role in _ROLES]
        role_tokens = {key: _content(options[key]) for key in keys if options.get(key)}
        special_tokens = [*role_tokens.values(), *_other_special_tokens(options)]
        added_tokens = _added_tokens(folder, options, special_tokens)
        chat_template = _chat_template(folder, options)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"the tokenizer's settings in {folder} are malformed: {error}") from None
    model_type = str(_read_object(folder / "config.json").get("model_type"))
    return TokenizerSettings(
        options, role_tokens, special_tokens, added_tokens, chat_template, model_type
    )


def _content(token: Any) -> str:
    """A token is saved as its text, or as an object with flags."""
    return token if isinstance(token, str) else token["content"]


def _other_special_tokens(options: dict[str, Any]) -> list[str]:
    tokens = options.get("extra_special_tokens") or options.get("additional_special_tokens") or []
    if isinstance(tokens, dict):  # by names of the model's own
        tokens = tokens.values()
    return [_content(token) for token in tokens]


def _added_tokens(
    folder: Path, options: dict[str, Any], special_tokens: list[str]
) -> dict[int, AddedToken]:
    entries = options.get("added_tokens_decoder")
    if entries is None:
        ids = _read_object(folder / "added_tokens.json")
        entries = {token_id: {"content": content} for content, token_id in ids.items()}
    tokens = {}
    for token_id, entry in entries.items():
        flags = {flag: entry[flag] for flag in TOKEN_FLAGS if flag in entry}
        if entry["content"] in special_tokens:
            flags["special"] = True
        tokens[int(token_id)] = AddedToken(entry["content"], **flags)
    return dict(sorted(tokens.items()))


def _chat_template(folder: Path, options: dict[str, Any]) -> str | None:
    path = folder / "chat_template.jinja"
    if path.exists():
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read {path}: {error}") from None
    template = options.get("chat_template")
    if not template or isinstance(template, str):
        return template or None
    by_name = {named["name"]: named["template"] for named in template}
    return by_name.get("default")


def _read_object(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is truncated or not a JSON object ({error})") from None
