"""Derives mpengine/lyrics/verse/tunes.json, the table of tunes (词牌), from a corpus of 宋词.

    python scripts/derive_tunes.py FOLDER

derive_corpus.py describes the folder, and derive_variant.py learns the rules of each variant.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from derive_corpus import FACTS, Poem, corpus_folder, split_ci
from derive_variant import (
    BOOK,
    EITHER,
    Example,
    beats,
    learn_phrases,
    likeliest_stanza_end,
    usual_tones,
)

from mpengine.lyrics.rhyme import OBLIQUE
from mpengine.lyrics.verse.metre import ENTERING, NOT_ENTERING, Phrase
from mpengine.lyrics.verse.table import TABLE_FILE, spell_phrase

CREDIT = "Derived by scripts/derive_tunes.py from the 宋词 of chinese-poetry (MIT)."

LEAST_EXAMPLES_OF_TUNE = 4
LEAST_EXAMPLES = 3  # of a further variant
LEAST_EXAMPLES_BESIDE_MODEL = 2
SHARE_OF_OTHER_LENGTH = 0.018
LEAST_EXAMPLES_OF_NAME = 2
LEAST_SHARE_OF_LENGTH = 0.4  # shorter poems are fragments, which anthologies quoted
MOST_VARIANTS = 6
# A poem belongs to a variant if it keeps this much of its beats, and of its sentence ends.
SHARED_BEATS = 0.8
SHARED_STOPS = 0.8
LONGEST_SINGLE_STANZA = 35
ENTERING_SHARE = 0.6  # a fifth of all oblique rhymes are 入
NOT_ENTERING_SHARE, NOT_ENTERING_EXAMPLES = 0.05, 30


class Variant(NamedTuple):
    phrases: tuple[Phrase, ...]
    examples: list[Example]
    is_first: bool  # by the manuals

    @property
    def length(self) -> int:
        return len(self.examples[0].chars)


def belonging(same_shape: Sequence[Example], candidates: Sequence[Example]) -> list[Example]:
    """The poems that have the metre of those with one shape, however they are punctuated."""
    model = same_shape[0]
    wanted: dict[int, str] = {}
    for start, end in pairwise((0, *model.ends)):
        tones, _ = usual_tones(same_shape, start, end)
        wanted |= {start + offset: tones[offset] for offset in beats(end - start)}
    stops = [
        end
        for end in model.ends
        if 2 * sum(each.marks[end] == "。" for each in same_shape) > len(same_shape)
    ]
    last = len(model.chars) - 1
    return [
        each
        for each in candidates
        if len(each.chars) == len(model.chars)
        and each.can_have(last, wanted[last])
        and sum(map(each.can_have, wanted, wanted.values())) >= SHARED_BEATS * len(wanted)
        and sum(end in each.marks for end in stops) >= SHARED_STOPS * len(stops)
    ]


def find_variants(name: str, poems: Sequence[Poem]) -> Iterator[Variant]:
    """Takes the commonest shape with all that belong to it, and so on with the rest."""
    rest = list(map(Example, poems))
    models = [each for each in rest if each.chars.startswith(FACTS["models"].get(name, "。"))]
    lengths: list[int] = []
    while rest:
        shapes = defaultdict(list)
        for each in rest:
            shapes[each.ends, each.tones[-1]].append(each)
        seed = max(shapes.values(), key=lambda same: (same[0].tones[-1] != EITHER, len(same)))
        is_model = bool(models) and not lengths
        if is_model:
            seed = shapes[models[0].ends, models[0].tones[-1]]
        members = belonging(seed, rest)
        same_shape = [each for each in members if each.ends == seed[0].ends]
        length = len(seed[0].chars)
        if models:
            is_attested = len(members) >= LEAST_EXAMPLES_BESIDE_MODEL
        elif lengths and length != lengths[0]:
            # Characters that the corpus has lost make poems of other lengths, in many shapes.
            is_attested = len(same_shape) >= max(LEAST_EXAMPLES, SHARE_OF_OTHER_LENGTH * len(poems))
        else:
            is_attested = len(members) >= (LEAST_EXAMPLES if lengths else LEAST_EXAMPLES_OF_TUNE)
        is_fragment = bool(lengths) and length < LEAST_SHARE_OF_LENGTH * lengths[0]
        if same_shape and (is_attested or is_model) and not is_fragment:
            lengths.append(length)
            phrases = learn_phrases(same_shape, members, name in FACTS["repeats"].split())
            yield Variant(phrases, members, is_model or length == FACTS["first_variant"].get(name))
        taken = set(members or seed)
        rest = [each for each in rest if each not in taken]


def stanza_ends(name: str, variant: Variant) -> list[int]:
    listed = FACTS["stanzas"].get(f"{name} {variant.length}")
    if listed is not None:
        return list(accumulate(listed))
    if variant.length <= LONGEST_SINGLE_STANZA:
        return []
    return [likeliest_stanza_end(variant.phrases)]


def oblique_custom(name: str, variant: Variant) -> str | None:
    """Whether a tune with one oblique rhyme takes 入 for it, or avoids 入."""
    rhymes = {(phrase.letter, phrase.last_tone) for phrase in variant.phrases if phrase.letter}
    if rhymes != {("A", OBLIQUE)}:
        return None
    entering = sum(
        BOOK.class_of_ending(each.chars) in BOOK.entering_classes for each in variant.examples
    )
    share = entering / len(variant.examples)
    if share >= ENTERING_SHARE or name in FACTS["entering_rhymes"].split():
        return ENTERING
    is_avoided = share <= NOT_ENTERING_SHARE and len(variant.examples) >= NOT_ENTERING_EXAMPLES
    return NOT_ENTERING if is_avoided else None


def variant_row(name: str, variant: Variant) -> dict[str, Any]:
    breaks = stanza_ends(name, variant)
    ends = list(accumulate(phrase.length for phrase in variant.phrases))
    if not set(breaks) <= set(ends):
        raise ValueError(f"{name} {variant.length} has no phrase that ends at each of {breaks}")
    stanzas = [""]
    for phrase, end in zip(variant.phrases, ends, strict=True):
        stanzas[-1] += spell_phrase(phrase)
        if end in breaks and end != ends[-1]:
            stanzas.append("")
    row = {"examples": len(variant.examples), "pattern": " / ".join(stanzas)}
    if custom := oblique_custom(name, variant):
        row["oblique_rhymes"] = custom
    return row


def tune_row(name: str, poems: Sequence[Poem]) -> dict[str, Any] | None:
    variants = sorted(
        find_variants(name, poems), key=lambda each: (not each.is_first, -len(each.examples))
    )[:MOST_VARIANTS]
    if not variants:
        return None
    rows = [variant_row(name, variant) for variant in variants]
    if name in FACTS["single_stanzas"].split():
        rows.append({"examples": 0, "pattern": rows[0]["pattern"].partition(" / ")[0]})
    titles = Counter(each.title for variant in variants for each in variant.examples)
    names = [title for title, count in titles.most_common() if count >= LEAST_EXAMPLES_OF_NAME]
    return {"name": name, "other_names": names, "variants": rows}


def settle_other_names(rows: Sequence[dict[str, Any]]) -> None:
    """A title that is a tune's usual name names another tune too only if the manuals say so."""
    taken = {row["name"] for row in rows} | set(FACTS["not_names"].split())
    for row in rows:
        names = [name for name in row["other_names"] if name not in taken]
        names += FACTS["other_names"].get(row["name"], "").split()
        row["other_names"] = " ".join(dict.fromkeys(names))


def main() -> None:
    poems, _ = split_ci(corpus_folder(__doc__))
    by_count = sorted(poems, key=lambda name: -len(poems[name]))
    rows = [row for name in by_count if (row := tune_row(name, poems[name]))]
    settle_other_names(rows)
    text = json.dumps({"credit": CREDIT, "tunes": rows}, ensure_ascii=False, indent=1)
    TABLE_FILE.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
