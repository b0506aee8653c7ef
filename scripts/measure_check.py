"""Measures `check` on real poems: the 宋词 held out of the table, and 唐 regulated verse.

    python scripts/measure_check.py FOLDER

derive_corpus.py describes the folder.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from derive_corpus import corpus_folder, read_poems, split_ci

from mpengine import Form, Report, check
from mpengine.lyrics.characters import han_only
from mpengine.lyrics.rhyme import LEVEL, rhyme_book
from mpengine.lyrics.verse.regulated import REGULATED_FORMS
from mpengine.lyrics.verse.table import tune_rows

TANG_SAMPLE = 2000
# A poem of the right shape counts as meant to be regulated if this share of its lines alternate
# their tones at the even places. The corpus does not say, and has old-style verse (古体) too.
ALTERNATING_SHARE = 0.75


def show(what: str, outcomes: Sequence[bool]) -> None:
    print(f"{what}: {sum(outcomes)} of {len(outcomes)}, {sum(outcomes) / len(outcomes):.1%}")


def show_faults(reports: Sequence[Report]) -> None:
    kinds = Counter(kind for report in reports for kind in {each.kind for each in report.faults})
    print("  poems with each kind of fault:", dict(kinds.most_common()))


def measure_ci(folder: Path) -> None:
    _, held_out = split_ci(folder)
    poems = [(tune, poem.text) for tune in tune_rows() for poem in held_out[tune]]
    named = [(tune, check(text).tune) for tune, text in poems]
    show("held-out 宋词 whose tune is named rightly", [tune == found for tune, found in named])
    print("  mistakes:", Counter(pair for pair in named if pair[0] != pair[1]).most_common(12))
    bare = [check(han_only(text)).tune == tune for tune, text in poems[::4]]
    show("the same for every fourth, with no punctuation", bare)
    reports = [check(text, Form(tune=tune)) for tune, text in poems]
    show("held-out 宋词 with no fault", [report.passed for report in reports])
    show("with at most one", [len(report.faults) <= 1 for report in reports])
    show_faults(reports)


def regulated_poems(folder: Path) -> Iterator[tuple[str, str, bool]]:
    """Those with the shape of a form and a level last rhyme, and whether their tones alternate."""
    tones = rhyme_book("平水韵").usual_tones
    names = {(length, count): name for name, (length, count, _) in REGULATED_FORMS.items()}
    for poem in read_poems(folder, "tang-shi"):
        lines = re.findall(r"\w+", poem.text)
        name = names.get((len(lines[0]), len(lines))) if len(set(map(len, lines))) == 1 else None
        if name and tones.get(lines[-1][-1]) == LEVEL:
            alternating = sum(tones.get(line[1]) != tones.get(line[3]) for line in lines)
            yield name, poem.text, alternating >= ALTERNATING_SHARE * len(lines)


def measure_tang(folder: Path) -> None:
    poems = random.Random(0).sample(list(regulated_poems(folder)), TANG_SAMPLE)
    reports = [check(text, Form(tune=name)) for name, text, _ in poems]
    show("唐 poems of a regulated shape with no fault", [report.passed for report in reports])
    meant = [
        report for report, (_, _, alternates) in zip(reports, poems, strict=True) if alternates
    ]
    show("of those whose tones alternate", [report.passed for report in meant])
    show_faults(meant)


if __name__ == "__main__":
    corpus = corpus_folder(__doc__)
    measure_ci(corpus)
    measure_tang(corpus)
