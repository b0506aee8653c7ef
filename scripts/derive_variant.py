"""The rules of one variant of a tune, learned from poems of one length.

Places are counted through the whole poem, since editors punctuate one variant in several ways.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from statistics import mean

from derive_corpus import Poem

from mpengine.lyrics.pattern import Echo
from mpengine.lyrics.rhyme import OBLIQUE, rhyme_book
from mpengine.lyrics.verse.metre import (
    FREE,
    OPPOSITE,
    PREFERRED,
    Phrase,
    rhyme_letter,
    settle_repeated_tones,
)

BOOK = rhyme_book("词林正韵")
EITHER = "?"  # the tone of a character that is often read both ways, or is unknown
CRY = re.compile(r"(?<=\W)(\w)\1\1。")  # as 错错错 in 钗头凤, which is three rhymes

# A rule is required if poets break it less often than this. A few examples prove little, so the
# rate starts from what is usual for that kind of place, which counts as this many examples.
MOST_BREACHES = {"on the beat": 0.05, "off the beat": 0.025}
USUAL_BREACHES = {"on the beat": 0.05, "off the beat": 0.3}
WEIGHT_OF_USUAL = 6
# A place that regulated lines leave free is free here too, unless this share agree on its tone.
FIXED_SHARE = 0.7
LEAST_AGAINST = 2  # examples of the other tone: one may be a slip
RHYMED_SHARE = 0.5
REQUIRED_RHYME_SHARE = 0.9
REPEATED_SHARE = 0.5
REPEATED_SHARE_OF_MANY, MANY = 0.3, 50  # chance is far below either, but one poet's habit is not
REQUIRED_REPEAT_SHARE = 0.85
FARTHEST_REPEAT = 9  # characters back


class Example:
    def __init__(self, poem: Poem) -> None:
        self.title = poem.title.partition("・")[0]
        phrases = re.findall(r"(\w+)(\W)", CRY.sub(r"\1。\1。\1。", poem.text))
        self.chars = "".join(text for text, _ in phrases)
        self.ends = tuple(accumulate(len(text) for text, _ in phrases))
        self.marks = {end: mark for end, (_, mark) in zip(self.ends, phrases, strict=True)}
        self.tones = "".join(BOOK.usual_tones.get(char, EITHER) for char in self.chars)

    def can_have(self, place: int, tone: str) -> bool:
        readings = BOOK.readings(self.chars[place])
        return not readings or any(reading.tone == tone for reading in readings)

    def rhymes(self, end: int, other_end: int) -> bool:
        """Leniently, as Song poets did."""
        classes = BOOK.classes_of(self.chars[end - 1])
        near = set(classes).union(*map(BOOK.neighbours, classes))
        return not near.isdisjoint(BOOK.classes_of(self.chars[other_end - 1]))


def commonest(values: Iterable[str], default: str) -> str:
    """A tie goes to the earliest poem, which later ones took as their model."""
    counts = Counter(value for value in values if EITHER not in value)
    return max(counts, key=counts.__getitem__, default=default)


def beats(length: int) -> list[int]:
    """The offsets whose tones make a phrase's metre: every second one, and the last."""
    return sorted({*range(1, length if length > 3 else 0, 2), length - 1})


def usual_tones(examples: Sequence[Example], start: int, end: int) -> tuple[str, list[Example]]:
    """The tones of a phrase, and the examples that share its beats.

    Where poets use two metres, a majority at each place could give a mixture that none used.
    """
    places = [start + offset for offset in beats(end - start)]
    metre = commonest(("".join(each.tones[place] for place in places) for each in examples), "")
    alike = [each for each in examples if all(map(each.can_have, places, metre))]
    tones = ""
    for place in range(start, end):
        fallback = next(iter(BOOK.readings(alike[0].chars[place])), (None, OBLIQUE))[1]
        tones += commonest((each.tones[place] for each in alike), fallback)
    return tones, alike


def free_offsets(tones: str) -> Iterable[int]:
    """Where regulated lines are free: before a beat, except at the last two beats of odd lines."""
    even_places = tones[1::2]
    if len(tones) < 4 or any(one == other for one, other in pairwise(even_places)):
        return ()  # an irregular phrase (拗句) is meant as it stands
    return range(0, len(tones) - 2 - len(tones) % 2, 2)


def learn_tones(
    same_shape: Sequence[Example], examples: Sequence[Example], start: int, end: int
) -> str:
    tones, alike = usual_tones(same_shape, start, end)
    signs = ""
    for offset, tone in enumerate(tones):
        place = start + offset
        counts = Counter(each.tones[place] for each in alike)
        against = counts[OPPOSITE[tone]]
        is_divided = against >= LEAST_AGAINST and counts[tone] < FIXED_SHARE * (
            counts[tone] + against
        )
        breaches = sum(not each.can_have(place, tone) for each in examples)
        kind = "on the beat" if offset in beats(len(tones)) else "off the beat"
        rate = (breaches + USUAL_BREACHES[kind] * WEIGHT_OF_USUAL) / (
            len(examples) + WEIGHT_OF_USUAL
        )
        is_required = rate < MOST_BREACHES[kind] and same_shape[0].can_have(place, tone)
        if is_divided and offset in free_offsets(tones):
            signs += FREE
        else:
            signs += tone if is_required else PREFERRED[tone]
    return signs


def learn_rhymes(examples: Sequence[Example], ends: Sequence[int]) -> dict[int, tuple[str, bool]]:
    """For the end of each rhyming phrase, its letter and whether it is required.

    The corpus mostly has 。 after a rhyme. The rhyme book tells where one rhyme changes to another.
    """

    def share(end: int, others: Iterable[int]) -> float:
        return mean(
            each.rhymes(end, other) for each in examples for other in others if other != end
        )

    def stopped(end: int) -> float:
        return mean(each.marks.get(end) == "。" for each in examples)

    groups: list[list[int]] = []
    for end in ends:
        best = max(groups, key=lambda group: share(end, group), default=None)
        agreement = share(end, best) if best else 0
        if best and agreement > RHYMED_SHARE and stopped(end) + agreement > 1:
            best.append(end)
        elif stopped(end) > RHYMED_SHARE:
            groups.append([end])
    rhymes = {}
    for number, group in enumerate(group for group in groups if len(group) > 1):
        for end in group:
            closest = max(share(end, [other]) for other in group if other != end)
            is_required = min(closest, stopped(end)) >= REQUIRED_RHYME_SHARE
            rhymes[end] = (rhyme_letter(number), is_required)
    return rhymes


def learn_echoes(
    examples: Sequence[Example], starts: Sequence[int], index: int
) -> tuple[tuple[Echo, ...], bool]:
    """The characters of one phrase that repeat earlier ones, and whether that is required."""
    least = REPEATED_SHARE_OF_MANY if len(examples) >= MANY else REPEATED_SHARE
    echoes: list[Echo] = []
    shares = []
    for offset, place in enumerate(range(starts[index], starts[index + 1])):
        for earlier in range(max(0, place - FARTHEST_REPEAT), starts[index]):
            share = sum(each.chars[place] == each.chars[earlier] for each in examples) / len(
                examples
            )
            if share > least:
                source = max(number for number, start in enumerate(starts) if start <= earlier)
                echoes.append(Echo(offset, 1, source, earlier - starts[source]))
                shares.append(share)
                break
    if not echoes or starts[index] + echoes[-1].offset + 1 != starts[index + 1]:
        return (), True  # a tune's repeats run to the end of a phrase
    return joined(echoes), min(shares, default=1) >= REQUIRED_REPEAT_SHARE


def joined(echoes: Sequence[Echo]) -> tuple[Echo, ...]:
    runs = list(echoes[:1])
    for echo in echoes[1:]:
        last = runs[-1]
        if echo == Echo(
            last.offset + last.length, 1, last.source, last.source_offset + last.length
        ):
            runs[-1] = last._replace(length=last.length + 1)
        else:
            runs.append(echo)
    return tuple(runs)


def learn_phrases(
    same_shape: Sequence[Example], examples: Sequence[Example], has_repeats: bool
) -> tuple[Phrase, ...]:
    """`same_shape` are those of the examples that have the commonest breaks.

    The earliest of those set the tune, so what it does is no fault, however few followed it.
    """
    starts = (0, *same_shape[0].ends)
    rhymes = learn_rhymes(examples, starts[1:])
    phrases = []
    for index, (start, end) in enumerate(pairwise(starts)):
        letter, is_required = rhymes.get(end, (None, True))
        is_required &= not letter or same_shape[0].marks[end] == "。"
        is_pause = commonest((each.marks[end] for each in same_shape), "") == "、"
        is_cry = end - start == 1 and end + 1 in starts
        mark = "、" if is_pause or is_cry else "。" if letter or end == starts[-1] else "，"
        echoes, must_echo = learn_echoes(examples, starts, index) if has_repeats else ((), True)
        tones = learn_tones(same_shape, examples, start, end)
        phrases.append(
            Phrase(tones, mark, letter, is_required, echoes=echoes, echoes_are_required=must_echo)
        )
    return settle_repeated_tones(phrases)


def likeliest_stanza_end(phrases: Sequence[Phrase]) -> int:
    """The count of characters after which the two halves of a tune match best."""
    shapes = [(phrase.length, phrase.last_tone, bool(phrase.letter)) for phrase in phrases]
    ends = list(accumulate(phrase.length for phrase in phrases))

    def match(count: int) -> float:
        first, second = shapes[:count], shapes[count:]
        shared = SequenceMatcher(None, first, second, autojunk=False).ratio()
        imbalance = abs(2 * ends[count - 1] - ends[-1]) / ends[-1]
        return shared + (first[-1] == second[-1]) / 2 - 2 * imbalance

    counts = [count for count in range(1, len(phrases)) if phrases[count - 1].letter]
    return ends[max(counts, key=match) - 1] if counts else ends[-1]
