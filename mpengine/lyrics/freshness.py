"""A classical poem does not use a character twice, unless its form asks for it (重字)."""

from typing import NamedTuple, Self

import numpy as np

from mpengine.kernels.interface import Flags
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.layout import Layout, fixed_stretches
from mpengine.lyrics.masks import HanMasks
from mpengine.lyrics.traits import Counts

_LONGEST_POEM = 240  # characters, as the longest tune has. A longer text needs its words again


class Freshness(NamedTuple):
    masks: HanMasks
    repeats: Counts  # the characters that each word would repeat

    @classmethod
    def at_start(cls, layout: Layout, masks: HanMasks) -> Self | None:
        """None for a form that may repeat. The user's characters count from the start."""
        if not layout.is_classical or sum(layout.lengths()) > _LONGEST_POEM:
            return None
        fixed = {char for line in layout.lines for char in "".join(fixed_stretches(line.slots))}
        return cls(masks, masks.traits.inner_repeats()).after("".join(fixed))

    def after(self, text: str) -> Self:
        repeats = self.repeats.copy()
        for char in text:
            repeats[self.masks.traits.containing(char)] += 1
        return self._replace(repeats=repeats)

    def words(self, slots: str, doubled: str | None) -> Flags:
        """Those that repeat nothing but what the slots fix, and a character that may be doubled."""
        vocabulary = self.masks.vocabulary
        if slots.strip(BLANK):
            sizes = range(vocabulary.longest_word + 1)
            fixed_counts = [len(slots[:size].replace(BLANK, "")) for size in sizes]
            fresh = self.repeats <= np.take(fixed_counts, vocabulary.lengths)
        else:
            fresh = self.repeats == 0
        if doubled in vocabulary.index_of:
            fresh[vocabulary.index_of[doubled]] = True
        return fresh
