"""Flags and YAML keys, made from the options' own declarations."""

import argparse
import shlex
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from mpengine.errors import InputError
from mpengine.options import MOST_SONG_CHARACTERS, Form, Options, SamplingParams
from mpengine.text.files import read_text

Group = TypeVar("Group", bound=Options)
_FILE_OPTIONS = {"template", "like"}
_MOST_CONFIG_CHARACTERS = 4_000_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


class Settings:
    """What the flags and the config file say. Flags win."""

    def __init__(
        self,
        command: str,
        groups: Sequence[type[Options]],
        arguments: Sequence[str],
        positional: str | None = None,
    ) -> None:
        names = [name for group in groups for name in _fields(group)]
        parsed, unknown = _parser(command, groups, positional).parse_known_args(arguments)
        if unknown:
            _refuse_unknown(
                unknown[0].partition("=")[0], [_flag(name) for name in names], "argument"
            )
        self.flags: dict[str, Any] = vars(parsed)
        self.config = _read_config(self.flags["config"], names) if "config" in self.flags else {}

    def sampling(self, defaults: dict[str, Any]) -> SamplingParams:
        """The flags over the config over the defaults. Here a template or a song is a file."""
        for layer in (self.config, self.flags):
            values = select(layer, SamplingParams) | select(layer, Form)
            for name in values.keys() & _FILE_OPTIONS:
                values[name] = read_text(
                    values[name], self.flags.get("encoding"), MOST_SONG_CHARACTERS
                )
            params = SamplingParams.from_flat(values).over(defaults)
            defaults = params.given()
        return params

    def of(self, group: type[Group]) -> Group:
        return group(**select(self.config | self.flags, group))


def select(values: dict[str, Any], group: type[Options]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in group.model_fields}


def parse_changes(line: str, params: SamplingParams) -> SamplingParams:
    """`params`, with the flags in `line` applied."""
    try:
        settings = Settings("/set", [SamplingParams, Form], shlex.split(line))
    except ValueError as error:
        raise InputError(str(error)) from None
    except SystemExit as exit:
        if exit.code:
            raise
        return params  # --help has been shown
    return settings.sampling(params.given())


def _fields(group: type[Options]) -> dict[str, FieldInfo]:
    return {name: field for name, field in group.model_fields.items() if name != "form"}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _refuse_unknown(name: str, known: Sequence[str], what: str) -> NoReturn:
    hints = (f"; did you mean {similar}?" for similar in get_close_matches(name, known, n=1))
    raise InputError(f"unknown {what} {name}{''.join(hints)}")


def _parser(command: str, groups: Sequence[type[Options]], positional: str | None) -> _Parser:
    parser = _Parser(
        prog=f"mpengine {command}",
        usage="%(prog)s [options]",
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    if positional:
        parser.add_argument(positional)
    parser.add_argument(
        "--config", metavar="FILE", help="YAML with any of these options; flags win"
    )
    for group in groups:
        section = parser.add_argument_group((group.__doc__ or "").partition(".")[0])
        for name, field in _fields(group).items():
            flag, description = _flag(name), (field.description or "").replace("%", "%%")
            kind: dict[str, Any]
            if field.annotation is bool:
                kind = {"action": argparse.BooleanOptionalAction if field.default else "store_true"}
            else:
                kind = {"action": "append" if get_origin(field.annotation) is tuple else "store"}
                kind["metavar"] = "FILE" if name in _FILE_OPTIONS else _metavar(field.annotation)
                description += f" (default: {field.default})" if field.default else ""
            section.add_argument(flag, help=description, **kind)
            if "_" in name:  # the original script has --top_k
                section.add_argument(f"--{name}", help=argparse.SUPPRESS, **kind)
    return parser


def _metavar(annotation: Any) -> str:
    for kind in (annotation, *get_args(annotation)):
        if get_origin(kind) is Literal:
            return "|".join(get_args(kind))
        if kind in (int, float):
            return "N" if kind is int else "X"
    return "TEXT"


def _read_config(path: str, names: Sequence[str]) -> dict[str, Any]:
    try:
        # As strings, like flags: YAML's own typing would read `stop: no` as false, `010` as 8.
        text = read_text(path, limit=_MOST_CONFIG_CHARACTERS).replace("\N{NO-BREAK SPACE}", " ")
        contents = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(contents, dict):
        raise InputError(f"{path} must hold lines of `name: value`, with a plain colon and a space")
    config = {}
    for key, value in contents.items():
        if (name := key.strip().lstrip("-").replace("-", "_")) not in names:
            _refuse_unknown(name, names, f"option in {path}:")
        if value not in ("", "~", "null"):
            config[name] = value
    return config
