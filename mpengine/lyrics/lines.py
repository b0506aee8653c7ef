"""Following a text through a form's lines: which tokens may come next, and what each one adds."""

import codecs
import copy
from typing import NamedTuple, Self

from mpengine.kernels.masks import TokenMask, mask_holds
from mpengine.lyrics.avoidance import Avoidance
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.conversion import convert
from mpengine.lyrics.costs import cost_of_last_line
from mpengine.lyrics.cursor import Cursor
from mpengine.lyrics.freshness import Freshness
from mpengine.lyrics.layout import is_fixed
from mpengine.lyrics.masks import only_token, with_tokens
from mpengine.lyrics.plan import FormPlan
from mpengine.lyrics.repeats import LineHistory
from mpengine.lyrics.runs import Stanza
from mpengine.lyrics.script import Script
from mpengine.lyrics.separators import NOTHING, Alternatives, Tokens, after_token, followed_by
from mpengine.lyrics.suggestions import suggest
from mpengine.text.prompt import Prompt

_STANZA_BREAK = "\n\n"


class Occasion(NamedTuple):
    """What a request adds to its form's plan."""

    prompt: Prompt
    repeats: bool  # stanzas never end
    script: Script | None  # of the output. None leaves it to the model
    keywords: tuple[str, ...]  # of the theme


class LinesConstraint:
    """The `Constraint` of a form with lines. Only `after` changes one, and then a fresh copy.

    The text alternates between a run of Han characters and a separator. It moves on to the next
    run as soon as the separator may end, and what is left of the separator stays open as a choice:
    after ，the model can write a line break, or begin the next line.
    """

    _cursor: Cursor
    _separator: Alternatives  # what is left of the separator under way
    _run_has_ended: bool
    _preview: Tokens  # what is left of the one before this run
    _fixed_tokens: Tokens  # what is left of a run with no blank

    def __init__(self, plan: FormPlan, occasion: Occasion, seed: int) -> None:
        self._plan = plan
        self._occasion = occasion
        self._no_tokens = plan.masks.no_tokens
        self._vocabulary = plan.masks.vocabulary
        self._sample = plan.for_sample(seed)
        self._layout = self._sample.layout
        self._diction = plan.diction(occasion.script)
        self.lines_written = 0
        self.is_finished = False

        self._begun = b""  # of a character that is partly written
        self._follows_word_start = False
        self._ended_lines: tuple[str, ...] = ()  # of the stanza in which a line last ended
        self._shown = 0  # characters of the line that have been put in the output
        self._output = ""  # not handed on yet: the opening comes with the first token
        self._suggested: Tokens = ()  # what is left of a keyword that this candidate tries
        self._suggested_from = 0  # its offset in the line
        self._mask: TokenMask | None = None  # once it has been asked for
        self._separator = plan.entry(occasion.prompt, self._layout)
        self._start_stanza(Avoidance(plan.masks, plan.copying, LineHistory(plan.most_repeats)))

    @property
    def has_choice(self) -> bool:
        return BLANK in self._cursor.run.line.slots[len(self._cursor.stanza.written) :]

    @property
    def forced_token(self) -> int | None:
        queued = self._queued_tokens()
        if queued:
            return queued[0]
        suggested = self._suggested_token()
        return only_token(self.allowed()) if suggested is None else suggested

    def for_candidate(self, number: int) -> Self:
        if self._plan.has_template:  # its gaps are for what suits the user's own lines
            return self
        lines = self._cursor.stanza.lines
        suggestion = suggest(self._layout, lines, self._occasion.keywords, number)
        if suggestion is None:
            return self
        varied = copy.copy(self)
        varied._suggested = self._plan.spell_fixed(suggestion.word)
        varied._suggested_from = suggestion.offset
        return varied

    def _is_suggestion_due(self) -> bool:
        is_there = len(self._cursor.stanza.written) >= self._suggested_from
        return bool(self._suggested) and is_there and () in self._separator

    def _suggested_token(self) -> int | None:
        """If the form allows it here."""
        if self._is_suggestion_due() and mask_holds(self.allowed(), self._suggested[0]):
            return self._suggested[0]
        return None

    @property
    def is_prompting(self) -> bool:
        return bool(self._preview) and () in self._separator

    @property
    def held_text(self) -> bytes:
        """In the output's script, but for the user's own characters."""
        stanza = self._cursor.stanza
        if self.is_finished or self._shown == len(stanza.written):
            return b""
        slots = self._layout.lines[len(stanza.lines)].slots
        pairs = list(zip(convert(stanza.written, self._occasion.script), slots, strict=False))
        shown = (slot if is_fixed(slot) else char for char, slot in pairs[self._shown :])
        return "".join(shown).encode()

    def last_line_cost(self) -> float:
        return cost_of_last_line(self._layout, self._ended_lines, self._occasion.keywords)

    def allowed(self) -> TokenMask:
        if self._mask is None:
            queued = self._queued_tokens()
            self._mask = with_tokens(self._no_tokens, queued[:1]) if queued else self._choices()
        return self._mask

    def _queued_tokens(self) -> Tokens:
        """A preview or a fixed run is spelled in one way."""
        return (self._preview or self._fixed_tokens) if () in self._separator else ()

    def _choices(self) -> TokenMask:
        mask = self._no_tokens
        separator = self._separator
        if () in separator:
            mask = self._cursor.han_tokens(self._begun, None, self._diction)
            if self._may_end_early():
                separator = self._separator_after_run()

        for tokens in separator:
            if len(tokens) == 1 and tokens[0] in self._vocabulary.word_tokens:
                mask = mask | self._led_words(tokens[0])
        mask = with_tokens(mask, {tokens[0] for tokens in separator if tokens})

        word_start = self._vocabulary.word_start
        if word_start is None or self._begun or self._follows_word_start or not mask.any():
            return mask
        return with_tokens(mask, [word_start])

    def _led_words(self, lead: int) -> TokenMask:
        """The tokens that spell a separator's last token together with the word after it."""
        following, _ = self.after(lead, b"")
        if following.is_finished or () not in following._separator or following._queued_tokens():
            return self._no_tokens
        return following._cursor.han_tokens(b"", lead, self._diction)

    def _may_end_early(self) -> bool:
        return not (self._begun or self._run_has_ended) and self._cursor.may_end_early()

    def _separator_after_run(self) -> Alternatives:
        run = self._cursor.run
        if run.ends_line:
            return self._plan.line_end(self._layout, len(self._cursor.stanza.lines))
        return self._plan.inner_mark(run.separator)

    def after(self, token: int, piece: bytes) -> tuple[Self, bytes]:
        following = copy.copy(self)
        following._mask = None
        if self.is_prompting:
            following._preview = self._preview[1:]
            following._separator = NOTHING
            return following, b""
        if self._is_suggestion_due():
            following._suggested = self._suggested[1:] if token == self._suggested[0] else ()
        following._advance(token)
        output = following._output
        following._output = ""
        return following, output.encode()

    def _advance(self, token: int) -> None:
        spelling = self._vocabulary.spellings[token]
        self._follows_word_start = not spelling
        if self._queued_tokens():
            self._fixed_tokens = self._fixed_tokens[1:]
        elif self._follows_word_start or self._advance_separator(token):
            return
        elif (lead := self._vocabulary.lead_of.get(token)) is not None:
            self._advance_separator(lead)
            spelling = spelling.removeprefix(self._vocabulary.spellings[lead])

        pending = self._begun + spelling
        text, size = codecs.utf_8_decode(pending, "strict", False)
        self._begun = pending[size:]
        self._separator = NOTHING
        self._cursor = self._cursor.after(text)
        if self._occasion.script != "traditional":  # there, the rest of a word decides its form
            self._show_written()
        if not self._cursor.slots_left:
            self._end_run()
            self._move_on_if_separated()

    def _advance_separator(self, token: int) -> bool:
        """Takes the token as the next of a separator, if it is one."""
        if self._may_end_early() and after_token(self._separator_after_run(), token):
            self._end_run()
        remaining = after_token(self._separator, token)
        if remaining:
            self._separator = remaining
            self._move_on_if_separated()
        return bool(remaining)

    def _end_run(self) -> None:
        self._separator = self._separator_after_run()
        self._run_has_ended = True

    def _move_on_if_separated(self) -> None:
        if not self._run_has_ended or () not in self._separator:
            return
        cursor = self._cursor
        if cursor.run.ends_line or cursor.run.separator:
            self._show_written()
        avoidance = self._show_separator(cursor.run.separator, cursor.avoidance)
        stanza = cursor.stanza_after_run()
        if cursor.run.ends_line:
            stanza = stanza.with_line_ended()
            self._ended_lines = stanza.lines
            self._shown = 0
            self._suggested = ()
            self.lines_written += 1

        if len(stanza.lines) < len(self._layout.lines):
            self._start_run(Cursor.at_run_start(stanza, avoidance, cursor.freshness))
        elif self._occasion.repeats:
            self._separator = followed_by(self._separator, self._plan.opening(self._layout))
            self._start_stanza(self._show_separator(_STANZA_BREAK, avoidance))
        else:
            self.is_finished = True

    def _start_stanza(self, avoidance: Avoidance) -> None:
        avoidance = self._show_separator(self._layout.opening, avoidance)
        stanza = Stanza.at_start(self._plan, self._sample)
        freshness = Freshness.at_start(self._layout, self._plan.masks)
        self._start_run(Cursor.at_run_start(stanza, avoidance, freshness))

    def _start_run(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._run_has_ended = False
        self._fixed_tokens = self._plan.spell_fixed(cursor.slots_left)
        self._preview = ()
        if not cursor.stanza.written:
            self._preview = self._plan.preview(self._layout, len(cursor.stanza.lines))

    def _show_written(self) -> None:
        self._output += self.held_text.decode()
        self._shown = len(self._cursor.stanza.written)

    def _show_separator(self, text: str, avoidance: Avoidance) -> Avoidance:
        self._output += (
            convert(text, self._occasion.script) if self._plan.has_own_headings else text
        )
        return avoidance.after(text, is_sung=False)
