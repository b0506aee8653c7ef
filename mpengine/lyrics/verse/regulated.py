"""Regulated verse (近体诗): 绝句 of four lines and 律诗 of eight, with five or seven characters."""

from functools import cache

from mpengine.lyrics.rhyme import LEVEL
from mpengine.lyrics.verse.metre import FREE, OPPOSITE, Licence, Metre, Phrase, laid_out

# The length and count of the lines, and the other names.
REGULATED_FORMS = {
    "七绝": (7, 4, ("七言绝句", "绝句")),
    "七律": (7, 8, ("七言律诗", "律诗")),
    "五绝": (5, 4, ("五言绝句", "绝句")),
    "五律": (5, 8, ("五言律诗", "律诗")),
}
# Each line opposes the one before it in a couplet (对), and agrees with it across couplets (粘).
_CYCLE = ("中仄○平仄", "中平中仄平", "中平○仄仄", "中仄仄平平")
_LICENCES = {
    "中仄○平仄": (Licence("中仄中仄仄", "拗救", rescue=2),),
    "中平○仄仄": (Licence("○平仄平仄", "特拗"),),
}
# Where a poem starts in the cycle and whether its first line rhymes, the commonest first.
_OPENINGS = {
    5: ((0, False), (2, False), (0, True), (2, True)),
    7: ((0, True), (2, True), (2, False), (0, False)),
}


@cache
def regulated_metres(name: str) -> tuple[Metre, ...]:
    length, line_count, other_names = REGULATED_FORMS[name]
    return _metres(length, line_count, (name, *other_names))


def extended_metres(length: int, line_count: int) -> tuple[Metre, ...]:
    """Those of a 排律, which goes on past eight lines. Empty if these are not its counts."""
    if length not in _OPENINGS or line_count <= REGULATED_FORMS["五律"][1] or line_count % 2:
        return ()
    return _metres(length, line_count, ("排律",))


def _metres(length: int, line_count: int, names: tuple[str, ...]) -> tuple[Metre, ...]:
    metres = []
    for start, first_rhymes in _OPENINGS[length]:
        lines = [_CYCLE[(start + index) % len(_CYCLE)] for index in range(line_count)]
        if first_rhymes:
            lines[0] = _CYCLE[start - 1]  # the level line with the same second tone
        phrases = [_phrase(line, length, index) for index, line in enumerate(lines)]
        for index in range(3, line_count - 2, 2):  # the middle couplets of a 律诗
            phrases[index] = phrases[index]._replace(parallel_to=index - 1)
        variant = f"{phrases[0].tones[1]}起首句{'入韵' if first_rhymes else '不入韵'}"
        metres.append(Metre(laid_out(phrases), "平水韵", names, variant, is_regulated=True))
    return tuple(metres)


def _phrase(line: str, length: int, index: int) -> Phrase:
    """A line of seven has two more places in front: a free one, and the opposite tone."""
    front = (FREE + OPPOSITE[line[1]])[: length - len(line)]
    licences = tuple(
        Licence(front + tones, name, None if rescue is None else rescue + len(front))
        for tones, name, rescue in _LICENCES.get(line, ())
    )
    return Phrase(
        front + line,
        separator="。" if index % 2 else "，",
        letter="A" if line[-1] == LEVEL else None,
        may_borrow_rhyme=index == 0,
        licences=licences,
    )
