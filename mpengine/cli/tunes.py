"""`mpengine tunes`: the list of tunes, or the patterns of one."""

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

from mpengine.cli import streams
from mpengine.cli.commands import introduction
from mpengine.lyrics.verse import describe_tune, list_tunes

_LEGEND = """\
平 仄  required     ○ ●  preferred level and oblique     中  free
韵  a rhyme, with its letter     宜韵  a preferred rhyme     叠  repeats the phrase before"""
_NAME_COLUMN = 8  # characters


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "mpengine tunes",
        description=introduction("tunes"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("name", nargs="?", help="of a tune to show (default: list them all)")
    parser.add_argument("--format", choices=["text", "json"], default="text", help="of the output")
    given = parser.parse_args(arguments)
    streams.require_stdout()
    if given.format == "json":
        value = list_tunes() if given.name is None else describe_tune(given.name)
        print(json.dumps(value, ensure_ascii=False))
    elif given.name is None:
        print(*map(_listed, list_tunes()), sep="\n")
    else:
        print(*_shown(describe_tune(given.name)), _LEGEND, sep="\n\n")
    return 0


def _listed(tune: dict[str, Any]) -> str:
    name = tune["name"].ljust(_NAME_COLUMN, "　")
    return f"{name}{tune['characters']:4}字  {' '.join(tune['other_names'])}".rstrip()


def _shown(tune: dict[str, Any]) -> Iterator[str]:
    others = "、".join(tune["other_names"])
    yield f"{tune['name']}{others and f'（{others}）'} · {tune['rhyme_book']}"
    for variant in tune["variants"]:
        facts = [f"{variant['tune']} {variant['variant']}: {variant['characters']} characters"]
        if variant["examples"]:
            facts.append(f"{variant['examples']} in the corpus")
        if variant["oblique_rhymes"]:
            facts.append(f"rhymes in {variant['oblique_rhymes']} by custom")
        yield f"{', '.join(facts)}\n{variant['pattern']}"
