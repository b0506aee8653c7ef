"""A point within a run of slots, and the words that may be written there."""

from itertools import pairwise
from typing import NamedTuple, Self

from mpengine.kernels.masks import TokenMask
from mpengine.lyrics.avoidance import Avoidance
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.freshness import Freshness
from mpengine.lyrics.masks import Place
from mpengine.lyrics.runs import Run, Stanza
from mpengine.lyrics.tones import ToneProgress
from mpengine.lyrics.traits import Diction


class Cursor(NamedTuple):
    stanza: Stanza
    run: Run
    tones: ToneProgress | None
    avoidance: Avoidance
    freshness: Freshness | None

    @classmethod
    def at_run_start(
        cls, stanza: Stanza, avoidance: Avoidance, freshness: Freshness | None
    ) -> Self:
        run = stanza.next_run(avoidance.history)
        return cls(stanza, run, run.tones, avoidance, freshness)

    @property
    def slots_left(self) -> str:
        """Of the run."""
        return self.run.line.slots[len(self.stanza.written) : self.run.stop]

    def after(self, text: str) -> Self:
        """The model wrote the text. Where it wrote a stand-in, the user's character counts."""
        pairs = list(zip(text, self.slots_left, strict=False))
        text = "".join(char if slot == BLANK else slot for char, slot in pairs)
        freshness = self.freshness
        if freshness:
            freshness = freshness.after("".join(char for char, slot in pairs if slot == BLANK))
        return self._replace(
            stanza=self.stanza._replace(written=self.stanza.written + text),
            tones=self.tones.after(text) if self.tones else None,
            avoidance=self.avoidance.after(text, is_sung=True),
            freshness=freshness,
        )

    def stanza_after_run(self) -> Stanza:
        """With the run's rhymes settled. A line that ends early rhymes on its last character."""
        written = self.stanza.written
        filled = (offset for offset in self.run.rhymes if offset < self.run.stop)
        characters = {offset: written[min(offset, len(written) - 1)] for offset in filled}
        return self.stanza.with_rhymes(characters) if characters else self.stanza

    def may_end_early(self) -> bool:
        """The line has a free length, and could end as it stands."""
        run = self.run
        written = self.stanza.written
        if not run.line.shortest <= len(written) < len(run.line.slots):
            return False
        if self.avoidance.would_copy(run.sung_after):
            return False
        rhyme = run.rhymes.get(run.stop - 1)
        return rhyme is None or self.stanza.plan.masks.rhymes(written[-1], rhyme)

    def han_tokens(self, begun: bytes, lead: int | None, diction: Diction) -> TokenMask:
        """`begun` holds the bytes of a character that is partly written."""
        masks = self.stanza.plan.masks
        place = self._place(begun)
        # Under a rhyme or a tone, a rare character would be there only because it fits.
        common_in = diction if place.rhymes or place.tones else None
        if self.freshness is None:
            return masks.at(place, lead, common_in)
        fresh = self.freshness.words(place.slots, self._character_to_double())
        return masks.preferring(place, lead, common_in, fresh)

    def _place(self, begun: bytes) -> Place:
        run = self.run
        plan = self.stanza.plan
        avoidance = self.avoidance
        slots = self.slots_left
        completions = avoidance.completions()
        last_rhyme = run.rhymes.get(run.stop - 1)
        ruled_out = avoidance.words(slots, run.text_after, completions, last_rhyme)
        reach = plan.masks.vocabulary.reach
        if avoidance.copying:
            copy_reach, copied = avoidance.copied_words(slots, run.sung_after)
            reach = min(reach, copy_reach)
            ruled_out.append(copied)

        slots = slots[:reach]
        start = len(self.stanza.written)
        rhymes = ((offset - start, rhyme) for offset, rhyme in run.rhymes.items())
        return Place(
            slots=slots.translate(plan.stand_ins),
            rhymes=tuple((offset, rhyme) for offset, rhyme in rhymes if 0 <= offset < len(slots)),
            tones=self.tones,
            begun=begun,
            partial_ban=avoidance.partial_ban,
            ruled_out=tuple(words for words in ruled_out if words),
            only_safe=run.only_safe,
            may_straddle=not (completions or avoidance.copying or self.tones or self.freshness),
        )

    def _character_to_double(self) -> str | None:
        """Once a line, as in 萧萧 (叠字). A couplet doubles only where its first line does."""
        written = self.stanza.written
        has_doubled = any(first == second for first, second in pairwise(written))
        is_couplet = bool(self.stanza.sample.layout.pattern.unused)
        return None if not written or has_doubled or is_couplet else written[-1]
