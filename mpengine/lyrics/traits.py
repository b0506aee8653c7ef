"""What the characters of a vocabulary's words are like: their tones, rhymes and rarity."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpengine.kernels.interface import Flags
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.rhyme import RhymeBook
from mpengine.lyrics.script import simplified_forms, to_traditional, variants
from mpengine.lyrics.vocabulary import HanVocabulary, Indices

# Of a book's ranking. The rest make up under 1% of the characters of 宋词.
_COMMON_CHARACTERS = 4000
_NO_WORDS: Indices = np.empty(0, np.intp)

Counts = NDArray[np.uint8]  # one for each word


class Diction(NamedTuple):
    """What decides which characters are fit to write."""

    book: RhymeBook  # which ranks them, and reads them
    is_traditional: bool = False  # the output is converted to that script


class Labelling(NamedTuple):
    """A label, such as a tone, for each character of each word."""

    labels: list[Hashable]  # the first is None, for a character that has none
    ids: NDArray[np.uint8]  # [offset in the word, word]: an index into the labels

    def having(self, wanted: Iterable[Hashable], offset: int = 0) -> Flags:
        """The words whose character at this offset has one of these labels."""
        wanted = set(wanted)
        return np.array([label in wanted for label in self.labels]).take(self.ids[offset])


class WordTraits:
    """Each table is built when it is first needed. The two scripts count as one."""

    def __init__(self, vocabulary: HanVocabulary) -> None:
        self._vocabulary = vocabulary
        self._labellings: dict[int, tuple[object, Labelling]] = {}
        self._containing = build_once(self._index_characters)
        self.distinct_characters = build_once(self._find_distinct_characters)
        self.inner_repeats = build_once(self._count_inner_repeats)
        self.common = cache(self._find_common)

    def load(self, diction: Diction) -> None:
        """Builds now what rhymes and tones would first need on the scheduler's thread."""
        self._containing()
        self.inner_repeats()
        self.common(diction)

    def labelled(self, label_of: Mapping[str, Hashable]) -> Labelling:
        """A mapping has no hash, so it is kept by its identity. There are a few for each book."""
        if id(label_of) not in self._labellings:
            self._labellings[id(label_of)] = (label_of, self._label(label_of))
        return self._labellings[id(label_of)][1]

    def _label(self, label_of: Mapping[str, Hashable]) -> Labelling:
        labels = [None, *dict.fromkeys(label_of.values())]
        id_of = {label: number for number, label in enumerate(labels)}
        code_points = self._vocabulary.code_points
        distinct, places = np.unique(code_points, return_inverse=True)
        ids = np.array([id_of[label_of.get(chr(code))] for code in distinct.tolist()], np.uint8)
        return Labelling(labels, ids[places].reshape(code_points.shape))

    def containing(self, char: str) -> Indices:
        return self._containing().get(simplified_forms().get(char, char), _NO_WORDS)

    def _folded_words(self) -> list[str]:
        folding = str.maketrans(simplified_forms())
        return [word.translate(folding) for word in self._vocabulary.words]

    def _index_characters(self) -> dict[str, Indices]:
        found = defaultdict(list)
        for index, word in enumerate(self._folded_words()):
            for char in set(word):
                found[char].append(index)
        return {char: np.array(indices, np.intp) for char, indices in found.items()}

    def _find_distinct_characters(self) -> Flags:
        """The words of one character, with only one of those that spell the same character."""
        chosen: dict[str, int] = {}
        for index, word in enumerate(self._folded_words()):
            if len(word) == 1:
                chosen.setdefault(word, self._vocabulary.index_of.get(word, index))
        flags = np.zeros(len(self._vocabulary.words), bool)
        flags[list(chosen.values())] = True
        return flags

    def _count_inner_repeats(self) -> Counts:
        return np.array([len(word) - len(set(word)) for word in self._vocabulary.words], np.uint8)

    def _find_common(self, diction: Diction) -> Flags:
        """The words with no rare character, nor one that a change of script would read anew."""
        book, is_traditional = diction
        common = [0]  # which pads a short word
        for char in book.ranked_characters()[:_COMMON_CHARACTERS]:
            readings = set(book.usual_readings(char))
            others = variants(char).replace(char, "")
            common += (
                ord(other) for other in others if set(book.usual_readings(other)) == readings
            )
            shown = to_traditional(char) if is_traditional and others else char
            if set(book.usual_readings(char)[:1]) <= set(book.readings(shown)):
                common.append(ord(char))
        return np.logical_and.reduce(np.isin(self._vocabulary.code_points, common))
