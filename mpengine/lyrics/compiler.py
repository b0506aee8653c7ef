"""From a form's options to the constraint that decoding follows."""

from functools import partial
from typing import NamedTuple

from mpengine.decoding.constraint import StartConstraint
from mpengine.errors import InputError
from mpengine.lyrics.avoidance import Copying
from mpengine.lyrics.bans import BannedWords
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.conversion import convert
from mpengine.lyrics.copying import CopiedRuns, CopyGuard, copied_runs
from mpengine.lyrics.free_text import CopyingTokens, FreeTextConstraint, FreeTextMasks
from mpengine.lyrics.lines import LinesConstraint, Occasion
from mpengine.lyrics.masks import HanMasks
from mpengine.lyrics.plan import FormPlan
from mpengine.lyrics.repeats import LineHistory
from mpengine.lyrics.script import Script
from mpengine.lyrics.separators import Reader, Separators
from mpengine.lyrics.spellings import SpellingIndex, spell_tokens
from mpengine.lyrics.themes import keywords_of
from mpengine.lyrics.traits import WordTraits
from mpengine.lyrics.variants import MOST_FORMS_KEPT, lay_out, without_theme
from mpengine.lyrics.vocabulary import HanVocabulary
from mpengine.options import Form
from mpengine.text.prompt import Prompt
from mpengine.text.tokenizer import Tokenizer

_PROMPT_FORMATS = 3  # text, lines and chat


class CompiledForm(NamedTuple):
    start: StartConstraint | None  # None if the form asks for nothing
    most_tokens: int | None = None  # that one stanza can take, if the form has lines
    preview_tokens: int = 0  # in one stanza


class FormCompiler:
    """For one vocabulary, and for any number of threads.

    Each table is built when it is first needed, and kept under the part of the form that it
    depends on. So another prompt with the same form, or another form with the same banned words,
    costs little.
    """

    def __init__(self, tokenizer: Tokenizer, vocab_size: int, has_layout: bool = False) -> None:
        """`has_layout` says that `train` made the model."""
        self._has_layout = has_layout
        spellings = build_once(lambda: spell_tokens(tokenizer, vocab_size))
        token_index = build_once(lambda: SpellingIndex(spellings()))
        vocabulary = build_once(lambda: HanVocabulary(spellings()))
        traits = build_once(lambda: WordTraits(vocabulary()))

        def separators(reader: Reader) -> Separators:
            return Separators(tokenizer, vocabulary(), reader)

        def han_masks(ban_words: tuple[str, ...]) -> HanMasks:
            return HanMasks(vocabulary(), traits(), ban_words)

        def free_text_masks(ban_words: tuple[str, ...]) -> FreeTextMasks:
            bans = BannedWords(ban_words)
            return FreeTextMasks(bans, token_index(), vocab_size, tokenizer.adds_spaces)

        def copying_words(runs: CopiedRuns) -> Copying:
            return Copying(runs, CopyGuard(runs, vocabulary().words))

        def copying_tokens(runs: CopiedRuns) -> CopyingTokens:
            return CopyingTokens(runs, spellings(), token_index())

        self._separators = build_once(separators, _PROMPT_FORMATS)
        self._han_masks = build_once(han_masks, MOST_FORMS_KEPT)
        self._free_text_masks = build_once(free_text_masks, MOST_FORMS_KEPT)
        self._copying_words = build_once(copying_words, MOST_FORMS_KEPT)
        self._copying_tokens = build_once(copying_tokens, MOST_FORMS_KEPT)
        self._plan = build_once(self._make_plan, MOST_FORMS_KEPT)

    def compile(
        self, form: Form, prompt: Prompt, repeats: bool, script: Script | None = None
    ) -> CompiledForm:
        """With `repeats`, a form with lines starts again as a new stanza each time that it ends.

        The output is shown in the `script`, or with none as the model writes it.
        """
        if form.has_lines:
            keywords = keywords_of(convert(form.theme or "", "simplified"))
            return self._compile_lines(form, Occasion(prompt, repeats, script, tuple(keywords)))
        runs = copied_runs(form)
        if not (form.ban_words or form.max_line_repeats is not None or runs or script):
            return CompiledForm(None)
        constraint = FreeTextConstraint(
            self._free_text_masks(form.ban_words),
            LineHistory(form.max_line_repeats),
            self._copying_tokens(runs) if runs else None,
            script,
        )
        return CompiledForm(lambda seed: constraint)

    def _compile_lines(self, form: Form, occasion: Occasion) -> CompiledForm:
        prompt = occasion.prompt
        reader = Reader(
            prompt.line_id,
            knows_previews=self._has_layout and not prompt.starts_reply,
            knows_stanzas=self._has_layout or prompt.starts_reply,
        )
        plan = self._plan(without_theme(form), reader)
        if occasion.repeats and form.max_line_repeats is not None and not plan.has_blanks:
            raise InputError(
                "the form fixes every character, so it cannot repeat under max_line_repeats"
            )
        plan.load_tables(occasion.script)
        start = partial(LinesConstraint, plan, occasion)
        return CompiledForm(start, plan.most_tokens(prompt), plan.preview_tokens)

    def _make_plan(self, form: Form, reader: Reader) -> FormPlan:
        # Fixed characters stand under any ban, so a pattern's unused ones are simply banned.
        masks = self._han_masks((*form.ban_words, *sorted(lay_out(form).pattern.unused)))
        runs = copied_runs(form)
        copying = self._copying_words(runs) if runs else None
        return FormPlan(form, masks, self._separators(reader), copying)
