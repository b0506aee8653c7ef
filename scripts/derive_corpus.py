"""The poems that the tables are derived from, and those that are held out to measure them.

The corpus is a folder with tang-shi.jsonl.xz, song-shi.jsonl.xz and song-ci.jsonl.xz. A row has a
poem's `title`, and its `text` in simplified characters, with a line for each sentence.
"""

import argparse
import json
import lzma
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import yaml

from mpengine.lyrics.characters import han_only

FACTS = yaml.safe_load(Path(__file__).with_name("derive_tunes.yaml").read_text(encoding="utf-8"))
HELD_OUT_EVERY = 10  # of each tune's poems, so a tune with fewer keeps them all


class Poem(NamedTuple):
    title: str
    text: str


def corpus_folder(description: str) -> Path:
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="of the corpus; see derive_corpus.py")
    return parser.parse_args().folder


def read_poems(folder: Path, name: str) -> list[Poem]:
    with lzma.open(folder / f"{name}.jsonl.xz", "rt", encoding="utf-8") as rows:
        return [Poem(row["title"], row["text"]) for row in map(json.loads, rows)]


def tune_of(poem: Poem) -> str | None:
    titles = FACTS["titles"]
    usual_name = poem.title.rpartition("・")[2]
    for key in (f"{poem.title} {len(han_only(poem.text))}", poem.title, usual_name):
        if key in titles:
            return titles[key]
    return usual_name


def split_ci(folder: Path) -> tuple[dict[str, list[Poem]], dict[str, list[Poem]]]:
    """By tune, the 宋词 to learn from and those held out. The earliest come first."""
    learned: dict[str, list[Poem]] = defaultdict(list)
    held_out: dict[str, list[Poem]] = defaultdict(list)
    for poem in read_poems(folder, "song-ci"):
        if tune := tune_of(poem):
            number = len(learned[tune]) + len(held_out[tune]) + 1
            (learned if number % HELD_OUT_EVERY else held_out)[tune].append(poem)
    return learned, held_out
