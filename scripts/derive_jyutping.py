"""Derives mpengine/lyrics/rhyme/jyutping.json: how much each reading of a character is used.

    python scripts/derive_jyutping.py

Reading all the common words takes seconds, which every command would otherwise spend.
"""

import json
import math
from collections import Counter, defaultdict

from mpengine.lyrics.characters import is_han
from mpengine.lyrics.rhyme.jyutping import USES_FILE, listed_spellings, spell_as_written
from mpengine.lyrics.script import simplified_forms, to_traditional
from mpengine.text.words import word_counts

CREDIT = (
    "Derived by scripts/derive_jyutping.py from ToJyutping's readings "
    "(BSD-2-Clause, (c) 2024 Cantonese Computational Linguistics Infrastructure Development "
    "Workgroup) and jieba's word counts (MIT, (c) 2013 Sun Junyi)."
)

_LEAST_WORD_COUNT = 20  # in jieba's dictionary, which leaves about 60,000 words


def derive_uses() -> dict[str, dict[str, int]]:
    """The commonest reading first. A character that only ever has one is left out."""
    uses = _uses_in_words()
    for char, simplified in simplified_forms().items():
        if char not in uses and simplified in uses:
            uses[char] = uses[simplified]
    table = {}
    for char, counts in sorted(uses.items()):
        listed = listed_spellings(char)
        if listed and len({*listed, *counts}) > 1:
            table[char] = dict(counts.most_common())
    return table


def _uses_in_words() -> dict[str, Counter[str]]:
    """For the characters of both scripts. The root of a word's count keeps any one from ruling."""
    uses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, count in word_counts().items():
        if count < _LEAST_WORD_COUNT or len(word) == 1 or not is_han(word):
            continue
        traditional = to_traditional(word)
        weight = round(math.sqrt(count))
        for *forms, spelling in zip(word, traditional, spell_as_written(traditional), strict=True):
            for char in set(forms) if spelling else ():
                uses[char][spelling] += weight
    return dict(uses)


def main() -> None:
    rows = ",\n".join(f'"{char}": {json.dumps(counts)}' for char, counts in derive_uses().items())
    text = f'{{"credit": {json.dumps(CREDIT)},\n"uses": {{\n{rows}\n}}}}\n'
    USES_FILE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
