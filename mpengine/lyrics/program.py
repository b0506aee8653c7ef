"""A stanza checked against a vocabulary, so that following its masks can never reach a dead end."""

from collections import Counter
from functools import cached_property
from random import Random
from typing import NamedTuple, TypeAlias

import numpy as np

from mpengine.errors import InputError
from mpengine.lyrics.bans import BannedWords
from mpengine.lyrics.layout import Run, Stanza, lay_out, placements
from mpengine.lyrics.lexicon import Lexicon
from mpengine.lyrics.rhyme import CLASSES, class_of_ending, named_class
from mpengine.lyrics.songs import BLANK, PHRASE_END
from mpengine.options import Form
from mpengine.text.prompt import Prompt

Spellings: TypeAlias = frozenset[tuple[int, ...]]  # token sequences, any one of which will do

_PLACEMENT_TRIES = 2000
_PLACEMENT_SLOTS = 600_000  # a try costs as much as the form is long, so a long one gets fewer


class Verse(NamedTuple):
    """A stanza with its words placed."""

    stanza: Stanza
    rhymes: dict[str, int]  # the classes that are settled from the start, by letter
    needs: dict[str, int]  # how many different characters each letter must find
    taken: frozenset[str]  # rhyme characters that the stanza fixes


class Program:
    """What all the samples of a request share."""

    def __init__(self, form: Form, lexicon: Lexicon, prompt: Prompt) -> None:
        self.form, self.lexicon, self.line_id = form, lexicon, prompt.line_id
        self.bans = BannedWords(form.ban_words)
        self._stanza = stanza = lay_out(form)
        self._words = sorted(dict.fromkeys(form.include_words), key=len, reverse=True)
        for char in "".join(run.slots for run in stanza.runs) + "".join(self._words):
            if char != BLANK and not lexicon.can_write(char):
                raise InputError(f"the model's vocabulary lacks the character {char}")

        self.usable = np.ones(len(lexicon.units), bool)
        self.usable[self.bans.inside(lexicon.unit_pieces)] = False
        # Characters that no ban can ever rule out, whatever stands around them.
        self._safe = (lexicon.lengths == 1) & ~np.isin(
            lexicon.last, [*map(ord, "".join(form.ban_words))]
        )
        self._margin = 0 if form.max_line_repeats is None else len(stanza.runs) - 1
        if self._safe.sum() <= self._margin:
            raise InputError("the model's vocabulary has too few Han characters for this form")

        self._line_ends = frozenset(lexicon.line_ends(self.line_id) or {()})
        self.gaps = [self._gap(run.after, run.ends_line) for run in stanza.runs]
        opening = lexicon.spell(stanza.opening.strip())
        self.entry = frozenset(gap + opening for gap in self._gap_after(prompt.ids))
        self.reentry = frozenset([opening])
        self._fallback = self._place(Random(0))

    @property
    def most_tokens(self) -> int:
        """For one stanza. A character takes at most four tokens, each after a word start."""
        gaps = sum(max(map(len, gap)) for gap in (self.entry, *self.gaps))
        return 2 * (gaps + 4 * sum(len(run.slots) for run in self._stanza.runs))

    def verse(self, seed: int) -> Verse:
        try:
            return self._place(Random(seed)) if self._words else self._fallback
        except InputError:  # a tight form, where this seed's search ran out
            return self._fallback

    def _gap_after(self, prompt: list[int]) -> Spellings:
        """The form starts on a line of its own."""
        tokenizer, newline = self.lexicon.tokenizer, self.lexicon.spell("\n")
        last = tokenizer.decode(prompt[-4:])[-1:]
        if not last:  # at the very start it may write a title
            return frozenset([newline if self.line_id is None else ()])
        if tokenizer.ends_line(prompt[-1]):
            return frozenset([()])
        return frozenset([(), newline]) if PHRASE_END.match(last) else self._line_ends

    def _gap(self, text: str, ends_line: bool) -> Spellings:
        """What the model is shown for the text between two runs."""
        spell = self.lexicon.spell
        if not ends_line:
            return frozenset([spell(text.strip())])
        if self.line_id is None and PHRASE_END.search(
            self.lexicon.tokenizer.decode(marked := spell(text.strip()))
        ):
            return frozenset([marked, marked + spell("\n")])
        return frozenset(spell(PHRASE_END.sub("", text)) + end for end in self._line_ends)

    def _place(self, rng: Random) -> Verse:
        problem = InputError(f"the words {'、'.join(self._words)} do not fit into the form")
        spare = min(_PLACEMENT_TRIES, _PLACEMENT_SLOTS // len(self._stanza.text()))
        budget = iter(range(2 * len(self._words) + spare))
        for stanza in placements(self._stanza, self._words, rng, budget):
            try:
                return self._check(stanza)
            except InputError as error:
                problem = error
        raise problem

    def _check(self, stanza: Stanza) -> Verse:
        text = stanza.text()
        for word in self.form.ban_words:
            if word in text:
                raise InputError(f"the banned word {word} is part of the form itself")
        rhyming = [(run.letter, run) for run in stanza.runs if run.letter]
        rhymes = (
            {rhyming[0][0]: CLASSES.index(named_class(self.form.rhyme))} if self.form.rhyme else {}
        )
        fixed = [
            (letter, run.slots.rpartition(BLANK)[2]) for letter, run in rhyming if is_closed(run)
        ]
        for letter, ending in fixed:
            name = class_of_ending(ending)
            if name is None or CLASSES[rhymes.setdefault(letter, CLASSES.index(name))] != name:
                wanted = CLASSES[rhymes[letter]] if letter in rhymes else "any"
                raise InputError(
                    f"{ending[-1]} ends a line of rhyme {letter}, but is not in {wanted} class"
                )
        needs = dict(Counter(letter for letter, run in rhyming if not is_closed(run)))
        verse = Verse(stanza, rhymes, needs, frozenset(ending[-1] for _, ending in fixed))
        if needs and not self.can_rhyme(verse, rhymes):
            raise InputError("the model's vocabulary has too few rhyming characters for this form")
        return verse

    @cached_property
    def _stock(self) -> list[int]:
        classes = self.lexicon.classes[self._safe]
        return np.bincount(classes[classes >= 0], minlength=len(CLASSES)).tolist()

    def can_rhyme(self, verse: Verse, rhymes: dict[str, int]) -> bool:
        """Whether each letter can have a class of its own with enough characters."""
        spare = len(verse.taken) + self._margin
        for number in set(rhymes.values()):
            need = sum(verse.needs.get(letter, 0) for letter in rhymes if rhymes[letter] == number)
            if need and self._stock[number] < need + spare:
                return False
        needs = sorted(
            (need for letter, need in verse.needs.items() if letter not in rhymes), reverse=True
        )
        stocks = sorted(
            (n for number, n in enumerate(self._stock) if number not in rhymes.values()),
            reverse=True,
        )
        return len(needs) <= len(stocks) and all(
            n + spare <= s for n, s in zip(needs, stocks, strict=False)
        )


def is_closed(run: Run) -> bool:
    """Its last character is fixed."""
    return not run.slots.endswith(BLANK)
