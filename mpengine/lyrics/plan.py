"""A form checked against a vocabulary, so that following its masks always completes a stanza."""

from random import Random
from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.avoidance import Copying
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.costs import load_tagger
from mpengine.lyrics.layout import ECHO, Layout, fixed_stretches
from mpengine.lyrics.masks import HanMasks
from mpengine.lyrics.placement import WordPlacer
from mpengine.lyrics.rhyme_plan import RhymePlan
from mpengine.lyrics.script import Script
from mpengine.lyrics.separators import Alternatives, Separators, Tokens, followed_by
from mpengine.lyrics.songs.sections import SONG_NAME
from mpengine.lyrics.stand_ins import nearest_characters
from mpengine.lyrics.tone_plan import TonePlan
from mpengine.lyrics.traits import Diction
from mpengine.lyrics.variants import book_of, layouts_of, suitability
from mpengine.lyrics.vocabulary import MOST_CHARACTER_TOKENS
from mpengine.options import Form
from mpengine.text.layout import GAP, preview
from mpengine.text.prompt import Prompt

_MOST_FLAWED_PLACEMENTS = 20  # that are tried in search of one that breaks no rule
_LINES_FOR_PREVIEW = 4  # no fewer than it shows
_TO_GAPS = {ord(BLANK): GAP, ord(ECHO): GAP}


class SamplePlan(NamedTuple):
    """What depends on a sample's seed."""

    layout: Layout  # with the words to include in their places
    tones: TonePlan
    rhymes: RhymePlan
    faults: int  # the rules that the user's own characters break


class _Variant(NamedTuple):
    layout: Layout  # without the words to include
    default_sample: SamplePlan


class FormPlan:
    """What all prompts and samples of a form share. Refuses a form that cannot be met."""

    def __init__(
        self, form: Form, masks: HanMasks, separators: Separators, copying: Copying | None
    ) -> None:
        self.masks = masks
        self.copying = copying
        self.most_repeats = form.max_line_repeats
        self.has_own_headings = form.template is None and form.like is None  # and not the user's
        self.has_template = form.template is not None
        self._form = form
        self._separators = separators
        self._words = sorted(dict.fromkeys(form.include_words), key=len, reverse=True)
        self._shows_previews = separators.reader.knows_previews and self.has_template

        layouts = layouts_of(form)
        reserve = 0 if self.most_repeats is None else len(layouts[0].lines) - 1
        if masks.count_choices(None) <= reserve:
            raise InputError("the model's vocabulary has too few Han characters for this form")
        self._refuse_bans_in("\n".join([*(form.acrostic or ""), *self._words]), "")
        self._variants = self._best_variants(layouts)

        layout = self._variants[0].default_sample.layout
        self.has_blanks = any(BLANK in line.slots for line in layout.lines)
        self.stand_ins = self._find_stand_ins(layout)
        self._most_tokens = max(self._count_most_tokens(each) for each, _ in self._variants)
        self.preview_tokens = sum(len(self.preview(layout, i)) for i in range(len(layout.lines)))
        self._book = book_of(form, layout)
        self._has_rhymes_or_tones = any(line.letter or line.phrase.tones for line in layout.lines)
        if form.line_candidates > 1:
            load_tagger(layout)

    def diction(self, script: Script | None) -> Diction:
        return Diction(self._book, is_traditional=script == "traditional")

    def load_tables(self, script: Script | None) -> None:
        if self._has_rhymes_or_tones:
            self.masks.traits.load(self.diction(script))

    def for_sample(self, seed: int) -> SamplePlan:
        layout, default = Random(seed).choice(self._variants)
        if not self._words:
            return default
        try:
            sample = self._place_words(layout, seed, default.faults)
        except InputError:  # a tight form, in which this seed's search ran out of tries
            return default
        return sample if sample.faults <= default.faults else default

    def _best_variants(self, layouts: list[Layout]) -> list[_Variant]:
        """Those that suit the user's characters best, and have the shape of the first of them."""
        found: list[tuple[tuple[int, ...], _Variant]] = []
        problems = []
        for layout in layouts:
            bare = suitability(self._form, layout)
            if found and bare > min(merit for merit, _ in found):
                break  # words can only add faults
            try:
                sample = self._place_words(layout, 0, bare.faults)
                found.append((bare._replace(faults=sample.faults), _Variant(layout, sample)))
            except InputError as problem:
                problems.append(problem)
        if not found:
            raise problems[0]
        best_merit, best = min(found, key=lambda pair: pair[0])
        equals = (variant for merit, variant in found if merit == best_merit)
        return [each for each in equals if each.layout.lengths() == best.layout.lengths()]

    def _place_words(self, bare: Layout, seed: int, few_faults: int) -> SamplePlan:
        """The first placement with so few faults, or else the best of those tried."""
        problem = InputError(f"the words {'、'.join(self._words):.100} do not fit into the form")
        samples: list[SamplePlan] = []
        for layout in WordPlacer(bare, self._words, seed).placements():
            try:
                if self._words:
                    self._refuse_bans_in(layout.text(), bare.text())
                samples.append(self._plan_sample(layout))
            except InputError as error:
                problem = error
                continue
            if samples[-1].faults <= few_faults or len(samples) == _MOST_FLAWED_PLACEMENTS:
                break
        if not samples:
            raise problem
        return min(samples, key=lambda sample: sample.faults)

    def _plan_sample(self, layout: Layout) -> SamplePlan:
        form = self._form
        tones = TonePlan(layout, self.masks.available_tones)
        rhymes = RhymePlan(form, layout, book_of(form, layout), tones, self.masks)
        return SamplePlan(layout, tones, rhymes, suitability(form, layout).faults)

    def _refuse_bans_in(self, text: str, template: str) -> None:
        """What the template has stands. Any other text of the form contradicts a ban."""
        for word in self._form.ban_words:
            if word in text and text.count(word) > template.count(word):
                raise InputError(f"the banned word {word} is part of the form itself")

    def _find_stand_ins(self, layout: Layout) -> dict[int, str]:
        """For `str.translate`: what the model gets for each character that its vocabulary lacks."""
        vocabulary = self.masks.vocabulary
        fixed = {char for line in layout.lines for char in "".join(fixed_stretches(line.slots))}
        any_character = vocabulary.words[vocabulary.is_character.argmax()]
        return {
            ord(char): next(filter(vocabulary.can_write, nearest_characters(char)), any_character)
            for char in fixed
            if not vocabulary.can_write(char)
        }

    # The tokens around the slots.

    def entry(self, prompt: Prompt, layout: Layout) -> Alternatives:
        """What leads from the prompt to the first slot."""
        line_start = self._separators.after_prompt(prompt, self._opens_fixed(layout, 0))
        return followed_by(line_start, self.opening(layout))

    def opening(self, layout: Layout) -> Tokens:
        return self._separators.opening(layout.opening, _is_song(layout))

    def line_end(self, layout: Layout, index: int) -> Alternatives:
        is_before_fixed = self._opens_fixed(layout, (index + 1) % len(layout.lines))
        separator = layout.lines[index].separator
        return self._separators.line_end(separator, is_before_fixed, _is_song(layout))

    def inner_mark(self, mark: str) -> Alternatives:
        return frozenset([self._separators.spell(mark.strip())])

    def preview(self, layout: Layout, index: int) -> Tokens:
        """What a trained model reads before a line with blanks."""
        if not self._shows_previews or BLANK not in layout.lines[index].slots:
            return ()
        lines = layout.lines[index : index + _LINES_FOR_PREVIEW]
        text = preview([line.slots.translate(_TO_GAPS | self.stand_ins) for line in lines], 0)
        return self._separators.spell(text)

    def spell_fixed(self, slots: str) -> Tokens:
        """The usual tokens of a run with no blank. Any other run gets none."""
        if BLANK in slots:
            return ()
        return self._separators.spell_exactly(slots.translate(self.stand_ins))

    def _opens_fixed(self, layout: Layout, index: int) -> bool:
        return layout.lines[index].slots[0] != BLANK or bool(self.preview(layout, index))

    def most_tokens(self, prompt: Prompt) -> int:
        """That one stanza can take. CPM may write a word start before each token."""
        entry = self._separators.after_prompt(prompt, is_before_fixed=False)
        return 2 * (max(map(len, entry)) + self._most_tokens)

    def _count_most_tokens(self, layout: Layout) -> int:
        """A token for each byte, and room for the model's own marks at each line's end."""
        return MOST_CHARACTER_TOKENS * (len(layout.text()) + 2 * len(layout.lines))


def _is_song(layout: Layout) -> bool:
    return SONG_NAME in layout.pattern.names
