"""A vocabulary that can spell the data: a base's with characters added, or one made from it."""

import random
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import tokenizers
import torch
from tokenizers import AddedToken, decoders, models, processors
from torch import Tensor

from mpengine.errors import InputError
from mpengine.lyrics.characters import is_han
from mpengine.lyrics.script import variants
from mpengine.text.layout import MARKS
from mpengine.text.library import LibraryTokenizer
from mpengine.text.settings import TokenizerSettings
from mpengine.text.tokenizer import Tokenizer

_END_TOKEN = "<|endoftext|>"
_UNKNOWN_TOKEN = "<unk>"
_ALWAYS_SPELLED = "\n" + MARKS
_PAUSES = "\n，。、,."  # what a space, a line break or a new mark is most like
# The mean of a few rows stays among the old rows, and still differs from the other new ones.
_SEEDS_EACH = 3


class Growth(NamedTuple):
    """A tokenizer with what it lacked, and how to start the rows that a model needs for that."""

    tokenizer: Tokenizer
    characters: str  # those that were added
    seeds: dict[int, tuple[int, ...]]  # for each new id, old ids whose rows' mean is a good start

    def vocab_size(self, rows: int) -> int:
        """For a model that has `rows` now. Its spare rows are used first."""
        return max(rows, self.tokenizer.size)

    def extend(self, matrix: Tensor) -> Tensor:
        """A copy of a whole embedding or head, with a row for each new id."""
        extended = torch.zeros(self.vocab_size(len(matrix)), matrix.shape[1], dtype=matrix.dtype)
        extended[: len(matrix)] = matrix
        for token, seeds in self.seeds.items():
            extended[token] = matrix[list(seeds)].float().mean(0)
        return extended


def grow_vocabulary(tokenizer: Tokenizer, texts: Iterable[str]) -> Growth:
    """Adds each character of the texts and of the layout that would be unknown or be dropped.

    A character that the tokenizer turns into another, as BERT does A into a, is left to it.
    The same texts give the same ids, in any order.
    """
    texts = list(texts)
    counts = _count_characters(texts)
    if isinstance(tokenizer, LibraryTokenizer) and tokenizer.has_whole_words:
        tokens = _lacking_words(tokenizer, texts)
    else:
        tokens = _lacking_characters(tokenizer, counts)
    added = "".join(token.content for token in tokens)
    if not tokenizer.end_ids:  # a song must be able to end
        tokens.append(AddedToken(_END_TOKEN, special=True))
    if not tokens:
        return Growth(tokenizer, "", {})

    grown = tokenizer.with_tokens(tokens)
    if not grown.end_ids:
        grown.assign_roles(end=_END_TOKEN)
    kin = _Kin(tokenizer, counts)
    # This range also holds any tokens that the base's tokenizer had and its model had no rows for.
    new_ids = range(tokenizer.size, grown.size)
    seeds = {token: kin.seeds_for(grown.label(token)) for token in new_ids}
    return Growth(grown, added, seeds)


def character_vocabulary(texts: Iterable[str]) -> Tokenizer:
    """One token for each character of the texts and of the layout, for a model that starts anew."""
    names = [_END_TOKEN, _UNKNOWN_TOKEN, *sorted(_count_characters(texts))]
    ids = {name: token for token, name in enumerate(names)}
    library = tokenizers.Tokenizer(models.BPE(ids, merges=[], unk_token=_UNKNOWN_TOKEN))
    library.decoder = decoders.Fuse()
    # A text starts where another has ended.
    library.post_processor = processors.TemplateProcessing(
        single=f"{_END_TOKEN} $A", special_tokens=[(_END_TOKEN, ids[_END_TOKEN])]
    )
    roles = {"bos_token": _END_TOKEN, "eos_token": _END_TOKEN, "unk_token": _UNKNOWN_TOKEN}
    settings = TokenizerSettings({}, roles, [_END_TOKEN, _UNKNOWN_TOKEN], {}, None, "")
    return LibraryTokenizer(library, settings, [])


def _count_characters(texts: Iterable[str]) -> Counter[str]:
    counts = Counter(_ALWAYS_SPELLED)
    for text in texts:
        counts.update(text)
    return counts


def _ids_of(tokenizer: Tokenizer, text: str) -> tuple[int, ...]:
    """The tokens that spell a text, or none if the vocabulary lacks some of it."""
    try:
        ids, unknown = tokenizer.encode_piece(text)
    except InputError:  # it has no unknown token either
        return ()
    if unknown:
        return ()
    return tuple(token for token in ids if tokenizer.piece(token))


def _lacking_characters(tokenizer: Tokenizer, characters: Iterable[str]) -> list[AddedToken]:
    lacking = [char for char in sorted(characters) if _is_lacking(tokenizer, char)]
    return [AddedToken(char, normalized=False) for char in lacking]


def _lacking_words(tokenizer: LibraryTokenizer, texts: list[str]) -> list[AddedToken]:
    """For a vocabulary of whole words, whose words an added character would cut in two."""
    marks = _lacking_characters(tokenizer, _ALWAYS_SPELLED)
    with_marks = tokenizer.with_tokens(marks) if marks else tokenizer
    words = sorted({word for text in texts for word in with_marks.unknown_words(text)})
    known = "\n".join(map(tokenizer.label, range(tokenizer.size)))
    return marks + [AddedToken(word, normalized=False, single_word=word in known) for word in words]


def _is_lacking(tokenizer: Tokenizer, char: str) -> bool:
    """Word pieces may have a letter for the start of a word only, which a pair of them shows."""
    return not _ids_of(tokenizer, char) or not (is_han(char) or _ids_of(tokenizer, char * 2))


class _Kin:
    """Finds the tokens of a vocabulary that are most like a character that it lacks."""

    def __init__(self, tokenizer: Tokenizer, counts: Counter[str]) -> None:
        self._tokenizer = tokenizer
        self._pauses = [token for mark in _PAUSES for token in _ids_of(tokenizer, mark)]
        # A new character is seldom a common one, so the rarer half is more like it.
        rarest_first = sorted(filter(str.isalnum, counts), key=lambda char: (counts[char], char))
        known = [token for char in rarest_first for token in _ids_of(tokenizer, char)]
        self._rare = known[: len(known) // 2]
        if len(self._rare) < _SEEDS_EACH**2:  # too few to tell the new rows apart
            self._rare = list(range(tokenizer.size))

    def seeds_for(self, text: str) -> tuple[int, ...]:
        """Its other form if there is one, or else a few tokens of its kind."""
        plain = unicodedata.normalize("NFKC", text)
        for other in (*variants(text), plain, plain.swapcase()):
            if other != text and (ids := _ids_of(self._tokenizer, other)):
                return ids
        chooser = random.Random(text)
        seeds = chooser.sample(self._rare, min(_SEEDS_EACH, len(self._rare)))
        if self._pauses and not text.isalnum():
            seeds[0] = chooser.choice(self._pauses)
        return tuple(seeds)
