"""Flags and config keys, made from the options' own declarations."""

import argparse
import textwrap
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from mpengine.cli.commands import COMMANDS, introduction
from mpengine.cli.config_file import read_config
from mpengine.cli.form_files import FILE_OPTIONS, FormFiles
from mpengine.cli.typed import from_typed
from mpengine.errors import InputError
from mpengine.options import Form, Options, SamplingParams

# What --help shows after a flag, where the option's type says too little.
_PLACEHOLDERS = {
    "FILE": [*FILE_OPTIONS, "input_file", "input_text", "output"],
    "PATH": [
        "model", "base_model", "tokenizer", "load", "tokenizer_path", "cache_dir", "data",
        "held_out", "avoid_copying",
    ],
    "NAME": ["prompt_field", "encoding", "revision", "text_field", "structure", "melody_track"],
    "TOKEN": ["start_token", "end_token", "newline_token"],
    "N,N": ["line_lengths", "bad_words_ids"],
    "WORD,WORD": ["include_words", "ban_words"],
    "ID:X": ["logit_bias"],
}  # fmt: skip
_FLAG_FOR_BARE_WORDS = {"generate": "--prompt", "train": "--data"}  # what was most likely meant


class Settings:
    """What the flags and the config file say, as two layers of values. The flags win."""

    def __init__(
        self,
        command: str,
        groups: Sequence[type[Options]],
        arguments: Sequence[str],
        positional: str | None = None,
    ) -> None:
        names = [name for group in groups for name in _fields(group)]
        parsed, unknown = _build_parser(command, groups, positional).parse_known_args(arguments)
        if unknown and not unknown[0].startswith("-") and command in _FLAG_FOR_BARE_WORDS:
            raise InputError(
                f"{unknown[0]!r:.40} follows no flag: "
                f"put {_FLAG_FOR_BARE_WORDS[command]} before it, and quote a value that has spaces"
            )
        if unknown:
            flag = unknown[0].partition("=")[0]
            _refuse_unknown("argument", flag, [flag_of(name) for name in names])
        self.flags = _typed_layer(vars(parsed))
        self.config: dict[str, Any] = {}
        if "config" in self.flags:
            self.config = _typed_layer(read_config(self.flags["config"]))
        for name in self.config:
            if name not in names:
                _refuse_unknown(f"option in {self.flags['config']}:", name, names)

    def of[Group: Options](self, group: type[Group]) -> Group:
        return group(**_select(self.config | self.flags, group))

    def sampling(self, defaults: dict[str, Any]) -> SamplingParams:
        """The flags over the config over `defaults`, with the form's files read."""
        for layer, files in zip((self.config, self.flags), self._form_files, strict=True):
            values = _select(layer, SamplingParams) | _select(layer, Form) | files.contents
            params = SamplingParams.from_flat(values).over(defaults)
            defaults = params.given()
        return params

    def form(self) -> Form:
        """For a command that takes a form and no sampling options."""
        return self.sampling({}).form or Form()

    @property
    def files(self) -> list[str | Path]:
        """The files that these settings are read from: the config, and those of the form."""
        paths = [path for files in self._form_files for path in files.paths]
        if "config" in self.flags:
            paths.append(self.flags["config"])
        return paths

    @cached_property
    def _form_files(self) -> list[FormFiles]:
        encoding = (self.config | self.flags).get("encoding")
        return [FormFiles(layer, encoding) for layer in (self.config, self.flags)]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _typed_layer(values: dict[str, Any]) -> dict[str, Any]:
    return {name: from_typed(name, value) for name, value in values.items()}


def _select(values: dict[str, Any], group: type[Options]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in group.model_fields}


def _fields(group: type[Options]) -> dict[str, FieldInfo]:
    """A group's options. A form is no flag: its own options are."""
    return {name: field for name, field in group.model_fields.items() if name != "form"}


def _refuse_unknown(what: str, name: str, known: Sequence[str]) -> NoReturn:
    similar = get_close_matches(name, known, n=1)
    hint = f"; did you mean {similar[0]}?" if similar else ""
    raise InputError(f"unknown {what} {name}{hint}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _build_parser(command: str, groups: Sequence[type[Options]], positional: str | None) -> _Parser:
    """A parser that leaves values as strings, for the options to check, and sets no defaults."""
    parser = _Parser(
        prog=f"mpengine {command}" if command in COMMANDS else command,  # or the terminal's /set
        description=introduction(command) if command in COMMANDS else None,
        usage=f"%(prog)s [options] {(positional or '').upper()}".rstrip(),
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=32),
    )
    if positional:
        parser.add_argument(positional, metavar=positional.upper(), help="a path, or - for stdin")
    parser.add_argument(
        "--config", metavar="FILE", help="YAML with any of these options; flags win"
    )
    for group in groups:
        title, _, description = " ".join((group.__doc__ or "").split()).partition(".")
        section = parser.add_argument_group(title, textwrap.fill(description.strip()) or None)
        for name, field in _fields(group).items():
            if name in group.HEADINGS:
                section = parser.add_argument_group(group.HEADINGS[name])
            if field.annotation in (bool, bool | None):
                _add_switch(section, name, field)
            else:
                _add_value(section, name, field)
    return parser


def _add_switch(section: argparse._ArgumentGroup, name: str, field: FieldInfo) -> None:
    """Every switch has a --no- form, to undo a config. It is listed only where it is needed."""
    both_forms = argparse.BooleanOptionalAction
    if field.default is False:
        section.add_argument(flag_of(name), action="store_true", help=_help(name, field))
        negation = flag_of(f"no_{name}")
        section.add_argument(negation, dest=name, action="store_false", help=argparse.SUPPRESS)
    else:
        section.add_argument(flag_of(name), action=both_forms, help=_help(name, field))
    if "_" in name:
        section.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)
        section.add_argument(
            f"--no-{name}", dest=name, action="store_false", help=argparse.SUPPRESS
        )


def _add_value(section: argparse._ArgumentGroup, name: str, field: FieldInfo) -> None:
    """A field's `json_schema_extra` may hold argparse's `nargs` and `const`."""
    extra = field.json_schema_extra
    parsing: dict[str, Any] = dict(extra) if isinstance(extra, dict) else {}
    if name == "avoid_copying":  # whose flag takes paths, though its value is one text
        parsing["nargs"] = "+"
    if parsing.get("nargs") == "+":
        parsing["action"] = "extend"
    elif get_origin(field.annotation) is tuple:
        parsing["action"] = "append"
    metavar = _placeholder(name, field.annotation)
    section.add_argument(flag_of(name), metavar=metavar, help=_help(name, field), **parsing)
    if "_" in name:  # the original script has --top_k
        section.add_argument(f"--{name}", help=argparse.SUPPRESS, **parsing)


def _help(name: str, field: FieldInfo) -> str:
    text = (field.description or "").replace("%", "%%")
    if name == "stop":
        text += r"; \n is a line break"
    if field.default is True:
        return f"{text} (default: on)"
    return f"{text} (default: {field.default})" if field.default else text


def _placeholder(name: str, annotation: Any) -> str:
    for placeholder, names in _PLACEHOLDERS.items():
        if name in names:
            return placeholder
    for kind in (annotation, *get_args(annotation)):
        if get_origin(kind) is Literal:
            return "|".join(map(str, get_args(kind)))
        if kind is int:
            return "N"
        if kind is float:
            return "X"
    return "TEXT"
