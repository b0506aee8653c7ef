"""Parallel lines (对仗), as in a couplet: those whose parts of speech match place by place."""

from typing import NamedTuple

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import han_only
from mpengine.lyrics.script import to_simplified

# jieba's tags by their first letter, in the broad kinds that a couplet matches.
_KIND_OF_TAG = {
    **dict.fromkeys("nstjr", "noun"),
    **dict.fromkeys("abz", "adjective"),
    **dict.fromkeys("mq", "number"),
    **dict.fromkeys("dpcuyeo", "particle"),
    "v": "verb",
    "f": "direction",
}


class _Tagged(NamedTuple):
    word_kind: str | None
    own_kind: str | None  # of the character alone, as classical Chinese mostly uses it
    ends_word: bool


@build_once
def _kinds_of_words() -> dict[str, str | None]:
    from mpengine.text.words import jieba

    with jieba.get_dict_file() as dictionary:
        rows = map(str.split, dictionary.read().decode().splitlines())
        return {word: _KIND_OF_TAG.get(tag[0]) for word, _, tag in rows}


def _tag(line: str) -> list[_Tagged]:
    from mpengine.text.words import dictionary_words

    kinds = _kinds_of_words()
    return [
        _Tagged(kinds.get(word), kinds.get(char), ends_word=place == len(word))
        for word, _ in dictionary_words(to_simplified(line))
        for place, char in enumerate(han_only(word), 1)
    ]


def parallelism(first: str, second: str) -> float:
    """From 0 to 1: how well two lines match in parts of speech and in the breaks between words.

    Either may be only the start of a line. The first call loads jieba's dictionary.
    """
    matches = [
        one is not None and one == other
        for places in zip(_tag(first), _tag(second), strict=False)
        for one, other in zip(*places, strict=True)
    ]
    return sum(matches) / len(matches) if matches else 0.0
