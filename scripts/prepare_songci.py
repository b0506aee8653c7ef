"""Prepare the bundled model's data and its untrained base, for `mpengine train`.

    python scripts/prepare_songci.py POEMS build/songci

POEMS holds song-ci.jsonl.xz, tang-shi.jsonl.xz and song-shi.jsonl.xz, with a "title" and a "text"
in each row. The model's card has the rest of the recipe.
"""

import argparse
import json
import lzma
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from tokenizers import Tokenizer, decoders, models, processors

from mpengine.lyrics.characters import HAN, han_only
from mpengine.text.layout import GAP, MARKS

type Row = dict[str, Any]

END = "<|endoftext|>"
UNKNOWN = "<unk>"
VOCAB_SIZE = 7040
WINDOW = 640  # 40 lines of 16 tokens
CONFIG = {
    "model_type": "gpt2",
    "n_layer": 8,
    "n_embd": 384,
    "n_head": 8,
    "n_positions": WINDOW,
    "vocab_size": VOCAB_SIZE,
    "activation_function": "gelu",
    "bos_token_id": 0,
    "eos_token_id": 0,
}
SAMPLING = {"do_sample": True, "temperature": 0.9, "top_p": 0.95}

HELD_OUT_SHARE = 0.02
VOCABULARY_CI_WEIGHT = 20  # a character of a 词 counts as this many of a 诗
# In each stage: how often a 词 is shown in an epoch, and the 诗 that are most like 词.
REPEATS = {"broad": (1.2, 1.6), "final": (8, 1.6)}
LEAST_SHI_SHARE = 0.5  # of those repeats, for the 诗 that are least like 词
COUPLET_SHARE = 0.15  # of 律诗, whose parallel lines also serve as a couplet
SONG_COUNT = 3000
SONG_REPEATS = 0.5
STRUCTURES = [
    "主歌 副歌",
    "主歌 主歌 副歌",
    "主歌 副歌 主歌 副歌",
    "主歌 副歌 主歌 桥段 副歌",
    "主歌 主歌 副歌 主歌 桥段 尾声",
]
REGULATED_KINDS = {(4, 5): "五绝", (4, 7): "七绝", (8, 5): "五律", (8, 7): "七律"}


def read_poems(path: Path) -> list[Row]:
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def as_ci(poem: Row) -> Row:
    """The title of a 词 is its tune, perhaps with another name after a dot."""
    tune = poem["title"].partition("・")[0]
    return {"text": poem["text"], "tune": "" if tune == "失调名" else tune}


def as_shi(poem: Row) -> Row:
    lengths = [len(phrase) for phrase in re.findall(f"[{HAN}]+", poem["text"])]
    is_even = len(set(lengths)) == 1
    kind = REGULATED_KINDS.get((len(lengths), lengths[0]), "古诗") if is_even else "古诗"
    # The last part of a title names the poem itself, once its number in a set is gone.
    parts = re.sub(r"\s其?[一二三四五六七八九十百○〇]+$", "", poem["title"]).split()
    title = re.sub("[一二三四五六七八九十]+首$", "", parts[-1]) if parts else ""
    return {"text": poem["text"], "tune": kind, "title": han_only(title)}


def likeness_ranks(shi: list[Row], ci: list[Row]) -> list[float]:
    """From 0 to 1, by how much likelier a poem's characters are in 词 than in 诗."""
    in_shi = Counter(han_only("".join(row["text"] for row in shi)))
    in_ci = Counter(han_only("".join(row["text"] for row in ci)))
    odds = {char: math.log((in_ci[char] + 1) / (count + 10)) for char, count in in_shi.items()}
    texts = [han_only(row["text"]) for row in shi]
    scores = [sum(map(odds.__getitem__, text)) / len(text) for text in texts]
    ranks = [0.0] * len(shi)
    for rank, index in enumerate(sorted(range(len(shi)), key=scores.__getitem__)):
        ranks[index] = rank / len(shi)
    return ranks


def label_themes(rows: list[Row]) -> None:
    table = yaml.safe_load(Path(__file__).with_name("songci_themes.yaml").read_text("utf-8"))
    themes_of_cue = defaultdict(list)
    for theme, cues in table.items():
        for cue in cues.split():
            themes_of_cue[cue].append(theme)
    any_cue = re.compile("|".join(themes_of_cue))
    for row in rows:
        themes = {theme for cue in any_cue.findall(row["text"]) for theme in themes_of_cue[cue]}
        if themes:
            row["themes"] = sorted(themes)


def couplets(shi: list[Row], rng: random.Random) -> Iterator[Row]:
    for row in shi:
        lines = row["text"].split("\n")
        if row["tune"] in ("五律", "七律") and len(lines) == 4 and rng.random() < COUPLET_SHARE:
            yield {"text": rng.choice(lines[1:3]), "tune": "对联", "repeats": row["repeats"]}


def songs(poems: list[Row], rng: random.Random) -> Iterator[Row]:
    """Stand-ins for modern songs: short poems as stanzas, one phrase a line, and a chorus."""
    stanzas = [re.findall(f"[{HAN}]+", row["text"]) for row in poems]
    stanzas = [phrases for phrases in stanzas if 4 <= len(phrases) <= 10]
    for _ in range(SONG_COUNT):
        chorus = rng.choice(stanzas)
        has_headings = rng.random() < 0.7
        parts = []
        for heading in rng.choice(STRUCTURES).split():
            lines = chorus if heading == "副歌" else rng.choice(stanzas)
            parts.append("\n".join([f"[{heading}]"] * has_headings + lines))
        yield {"text": "\n\n".join(parts), "tune": "歌词", "repeats": SONG_REPEATS}


def build_tokenizer(ci: list[Row], shi: list[Row]) -> Tokenizer:
    counts = Counter("".join(row["text"] for row in shi))
    counts.update("".join(row["tune"] + row["text"] for row in ci) * VOCABULARY_CI_WEIGHT)
    # Prompts are typed in today's Chinese, so GB 2312's 3,755 common characters always have ids.
    codes = [bytes([row, cell]) for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF)]
    common = [code.decode("gb2312") for code in codes[:3755]]
    by_count = [char for char, _ in counts.most_common()]
    ranked = dict.fromkeys([END, UNKNOWN, *"\n，。、？！[]", *MARKS, *common, *by_count])
    vocab = {token: index for index, token in enumerate(list(ranked)[:VOCAB_SIZE])}
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token=UNKNOWN))
    tokenizer.add_special_tokens([END, UNKNOWN])
    tokenizer.decoder = decoders.Fuse()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{END} $A", special_tokens=[(END, vocab[END])]
    )
    return tokenizer


def write_base(folder: Path, tokenizer: Tokenizer) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": END, "eos_token": END, "unk_token": UNKNOWN}
    files = {
        "config.json": CONFIG,
        "generation_config.json": SAMPLING,
        "tokenizer_config.json": roles | {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings, indent=2) + "\n", "utf-8")


def write_rows(path: Path, rows: list[Row]) -> None:
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    path.write_text("".join(lines), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("poems", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()

    ci = [as_ci(poem) for poem in read_poems(args.poems / "song-ci.jsonl.xz")]
    random.Random(0).shuffle(ci)
    held_out = ci[: int(len(ci) * HELD_OUT_SHARE)]
    ci = ci[len(held_out) :]
    poems = [p for era in ("tang", "song") for p in read_poems(args.poems / f"{era}-shi.jsonl.xz")]
    shi = [as_shi(poem) for poem in poems if han_only(poem["text"])]

    tokenizer = build_tokenizer(ci, shi)
    write_base(args.output / "base", tokenizer)
    write_rows(args.output / "held-out.jsonl", held_out)

    # A poem that the vocabulary cannot spell is left out, and so is one with lost characters.
    known = set(tokenizer.get_vocab()) - {GAP}
    ci = [row for row in ci if known.issuperset(row["text"] + row["tune"])]
    shi = [row for row in shi if known.issuperset(row["text"] + row["title"])]
    label_themes(ci + shi)
    ranks = likeness_ranks(shi, ci)
    for stage, (ci_repeats, shi_repeats) in REPEATS.items():
        rng = random.Random(stage)
        for row in ci:
            row["repeats"] = ci_repeats
        for row, rank in zip(shi, ranks, strict=True):
            row["repeats"] = round(shi_repeats * max(rank, LEAST_SHI_SHARE), 2)
        rows = [*ci, *shi, *couplets(shi, rng), *songs(ci + shi[::20], rng)]
        write_rows(args.output / f"{stage}.jsonl", rows)


if __name__ == "__main__":
    main()
