"""The tokens that can write the next Han characters of a form, as packed bits."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mpengine.kernels.interface import Flags
from mpengine.kernels.masks import TokenMask, pack_mask
from mpengine.lyrics.bans import BannedWords
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.layout import fits
from mpengine.lyrics.pattern import ToneRule
from mpengine.lyrics.rhyme import RhymeBook
from mpengine.lyrics.tones import States, ToneProgress, Tones
from mpengine.lyrics.traits import Diction, WordTraits
from mpengine.lyrics.vocabulary import HanVocabulary, Straddler

MOST_MASKS_KEPT = 256  # by each cache: 5 MB at Qwen's vocabulary
_MOST_WORD_SETS_KEPT = 128  # by each cache: 5 MB too


def with_tokens(mask: TokenMask, tokens: Collection[int]) -> TokenMask:
    """A mask that also holds a few more tokens."""
    if not tokens:
        return mask
    mask = mask.copy()
    for token in tokens:
        mask[token >> 3] |= 1 << (token & 7)
    return mask


def without_tokens(mask: TokenMask, tokens: list[int]) -> TokenMask:
    if not tokens:
        return mask
    flags = np.zeros(8 * len(mask), bool)
    flags[tokens] = True
    return mask & ~pack_mask(flags)


def only_token(mask: TokenMask) -> int | None:
    """The token of a mask that holds just one."""
    if np.count_nonzero(mask) != 1:
        return None
    byte = int(mask.argmax())
    bits = int(mask[byte])
    return 8 * byte + bits.bit_length() - 1 if bits.bit_count() == 1 else None


class Rhyme(NamedTuple):
    """What may fill a slot that rhymes."""

    book: RhymeBook
    classes: tuple[str, ...]
    used: frozenset[str]  # characters that end other lines of the stanza


class Place(NamedTuple):
    """All that the next Han token must depend on. Places that are equal share one mask."""

    slots: str  # the next ones, as far as a token may reach
    rhymes: tuple[tuple[int, Rhyme], ...]  # each with the offset of its slot among those
    tones: ToneProgress | None
    begun: bytes  # of a character that is partly written
    partial_ban: bytes  # the start of a banned word, which the text ends with
    ruled_out: tuple[frozenset[str], ...]  # words that lead to a ban, a copy or a spent line
    only_safe: bool  # a character that no banned word has
    may_straddle: bool  # nothing but bans restricts the characters after the first


class HanMasks:
    """The masks for one list of banned words. They are shared, so nobody may change them.

    A character is "safe" if no banned word has it, so that no ban can rule it out anywhere. A form
    is only accepted if safe characters alone can complete it.
    """

    def __init__(
        self, vocabulary: HanVocabulary, traits: WordTraits, ban_words: tuple[str, ...]
    ) -> None:
        self.vocabulary = vocabulary
        self.traits = traits
        self.bans = BannedWords(ban_words)
        self.no_tokens = pack_mask(np.zeros(len(vocabulary.spellings), bool))

        self._unbanned = np.ones(len(vocabulary.words), bool)
        if self.bans:
            self._unbanned[self.bans.found_in(vocabulary.word_index())] = False
        self._safe = vocabulary.lengths == 1
        for char in self.bans.characters():
            self._safe[vocabulary.ending_with(char)] = False

        self.at = lru_cache(MOST_MASKS_KEPT)(self._mask_at)
        self.words_before_ban = lru_cache(MOST_MASKS_KEPT)(self._find_words_before_ban)
        self.available_tones = lru_cache(MOST_MASKS_KEPT)(self._find_available_tones)
        self.count_by_class = lru_cache(MOST_MASKS_KEPT)(self._count_by_class)
        self._words_at = lru_cache(_MOST_WORD_SETS_KEPT)(self._find_words_at)
        self._rhyming = lru_cache(_MOST_WORD_SETS_KEPT)(self._find_rhyming)
        self._in_tune = lru_cache(_MOST_WORD_SETS_KEPT)(self._find_in_tune)

    def _mask_at(self, place: Place, lead: int | None, diction: Diction | None) -> TokenMask:
        """With a `lead`, the mask holds the tokens that spell it and then a word."""
        return self.preferring(place, lead, diction, None)

    def preferring(
        self, place: Place, lead: int | None, diction: Diction | None, fresh: Flags | None
    ) -> TokenMask:
        """The mask, narrowed to the words that are common and then to the fresh ones.

        A preference that would leave no token is passed over.
        """
        vocabulary = self.vocabulary
        slot = place.slots[0]
        if slot != BLANK and slot not in vocabulary.index_of:  # a rare character, spelled in bytes
            tokens = vocabulary.tokens_towards(slot, place.begun) if lead is None else []
            return with_tokens(self.no_tokens, tokens)

        words = self._words_at(place)
        for preferred in (self.traits.common(diction) if diction else None, fresh):
            if preferred is not None:
                narrowed = words & preferred
                if slot != BLANK:
                    narrowed[vocabulary.index_of[slot]] = True
                if vocabulary.can_go_on(narrowed, place.begun):
                    words = narrowed
        return self._tokens_for(words, place, lead)

    def _tokens_for(self, words: Flags, place: Place, lead: int | None) -> TokenMask:
        vocabulary = self.vocabulary
        flags = np.zeros(len(vocabulary.spellings), bool)
        if not place.begun:
            word_tokens = vocabulary.word_tokens[lead]
            flags[word_tokens.tokens] = words.take(word_tokens.words)
        if vocabulary.spells_bytes and lead is None:
            flags[vocabulary.fragments_towards(words, place.begun)] = True
            for straddler in vocabulary.straddlers_after(place.begun) if place.may_straddle else ():
                if self._may_straddle(straddler, place, words):
                    flags[straddler.token] = True
        return pack_mask(flags)

    def _find_words_at(self, place: Place) -> Flags:
        vocabulary = self.vocabulary
        words = vocabulary.fitting(place.slots) & (
            self._safe if place.only_safe else self._unbanned
        )
        for offset, rhyme in place.rhymes:
            if offset < vocabulary.longest_word:
                words &= (vocabulary.lengths <= offset) | self._rhyming(rhyme, offset)
        if place.tones:
            words &= self._in_tune(place.tones, min(len(place.slots), vocabulary.longest_word))
        for completion in self.bans.completions(place.partial_ban):
            words[vocabulary.starting_with(completion)] = False
        for texts in place.ruled_out:
            known = (text for text in texts if text in vocabulary.index_of)
            words[[vocabulary.index_of[text] for text in known]] = False
        if place.slots[0] != BLANK:  # a fixed character always stands
            words[vocabulary.index_of[place.slots[0]]] = True
        return words

    def _find_in_tune(self, progress: ToneProgress, most_characters: int) -> Flags:
        """The words whose first characters leave the line a path. They all move together."""
        paths, start, first_states = progress
        tones = self.traits.labelled(paths.rule.tones)
        lengths = self.vocabulary.lengths
        fitting = np.ones(len(lengths), bool)
        moving = np.arange(len(lengths))  # the words that have a path, and more characters
        states = [first_states]
        state_ids = np.zeros(len(lengths), np.intp)  # of each of those, in `states`
        for step in range(most_characters):
            id_of: dict[States, int] = {frozenset(): 0}
            moves = [
                id_of.setdefault(paths.after(before, start + step, tone), len(id_of))
                for before in states
                for tone in tones.labels
            ]
            states = list(id_of)
            state_ids = np.take(moves, state_ids * len(tones.labels) + tones.ids[step, moving])
            fitting[moving[state_ids == 0]] = False
            goes_on = (state_ids > 0) & (lengths[moving] > step + 1)
            moving = moving[goes_on]
            state_ids = state_ids[goes_on]
        return fitting

    def _may_straddle(self, straddler: Straddler, place: Place, words: Flags) -> bool:
        """Its first character must be among the `words`, and each later one fixed or safe.

        None of the later ones may be a rhyme. That is stricter than need be, but what it refuses
        can still be written by other tokens.
        """
        text = (place.begun + straddler.head).decode() + straddler.characters
        first = self.vocabulary.index_of.get(text[0])
        if first is None or not words[first] or not fits(text, place.slots):
            return False

        later = [char.encode() for char in text[1:]]
        if straddler.tail:
            later.append(straddler.tail)
        first_rhyme = min(
            (offset for offset, _ in place.rhymes if offset), default=len(place.slots)
        )
        return len(later) < first_rhyme and all(
            self._is_fixed_or_safe(start, offset, place) for offset, start in enumerate(later, 1)
        )

    def _is_fixed_or_safe(self, start: bytes, offset: int, place: Place) -> bool:
        """Some such character for the slot at `offset` starts with these bytes."""
        if place.slots[offset] != BLANK:
            return place.slots[offset].encode().startswith(start)
        return bool(self._safe[self.vocabulary.starting_with(start)].any())

    def _find_rhyming(self, rhyme: Rhyme, offset: int) -> Flags:
        """The words whose character at this offset may fill the slot."""
        words = self.traits.labelled(rhyme.book.usual_classes).having(rhyme.classes, offset)
        for char in rhyme.used:
            words[self.traits.containing(char)] = False
        return words

    def rhymes(self, char: str, rhyme: Rhyme) -> bool:
        index = self.vocabulary.index_of.get(char)
        return index is not None and bool(self._rhyming(rhyme, 0)[index])

    def _safe_choices(self, rhyme: Rhyme | None) -> Flags:
        return self._safe if rhyme is None else self._safe & self._rhyming(rhyme, 0)

    def _find_available_tones(self, rule: ToneRule, rhyme: Rhyme | None = None) -> Tones:
        """Those of the safe characters that can fill a blank."""
        labels, ids = self.traits.labelled(rule.tones)
        counts = np.bincount(ids[0][self._safe_choices(rhyme)])
        return frozenset(labels[label_id] for label_id in np.flatnonzero(counts))

    def _count_by_class(
        self, book: RhymeBook, rule: ToneRule | None, tones: Tones | None, only_common: bool
    ) -> dict[object, int]:
        """The different safe characters of each rhyme class that have one of these tones."""
        counted = self._safe & self.traits.distinct_characters()
        if rule and tones is not None:
            counted &= self.traits.labelled(rule.tones).having(tones)
        if only_common:
            counted &= self.traits.common(Diction(book))
        classes, ids = self.traits.labelled(book.usual_classes)
        return dict(zip(classes, np.bincount(ids[0][counted]).tolist(), strict=False))

    def count_choices(self, rhyme: Rhyme | None) -> int:
        """How many safe characters can fill a blank that must rhyme so, or need not rhyme."""
        return int(np.count_nonzero(self._safe_choices(rhyme)))

    def has_choice_besides(self, characters: set[str], rhyme: Rhyme | None) -> bool:
        choices = np.flatnonzero(self._safe_choices(rhyme))
        return any(self.vocabulary.words[choice] not in characters for choice in choices)

    def _find_words_before_ban(self, partial_ban: bytes, size: int, fixed: str) -> frozenset[str]:
        """The words of this size that would make a banned word with the fixed text after them."""
        words = self.vocabulary.words
        found = set()
        for beginning in self.bans.beginnings(fixed.encode()):
            for index in self.vocabulary.ending_with(beginning.decode()[-1]):
                word = words[index]
                if len(word) == size and (partial_ban + word.encode()).endswith(beginning):
                    found.add(word)
        return frozenset(found)
