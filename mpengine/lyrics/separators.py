"""The tokens that a model may write between two runs of Han characters.

The model chooses its own mark to end a line. The output shows the form's separator in its place.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from mpengine.lyrics.characters import PHRASE_END
from mpengine.lyrics.songs import is_heading_row
from mpengine.lyrics.songs.sections import PAUSE
from mpengine.lyrics.spellings import NOT_TEXT
from mpengine.lyrics.vocabulary import MOST_CHARACTER_TOKENS, HanVocabulary
from mpengine.text.prompt import Prompt
from mpengine.text.tokenizer import Tokenizer

type Tokens = tuple[int, ...]
# Token sequences, any one of which will do. If the empty one is among them, none is needed.
type Alternatives = frozenset[Tokens]

NOTHING: Alternatives = frozenset([()])
_LINE_END_MARKS = ("，", "。", "、", "？", "！")
_MARKS_BEFORE_STANZA = ("", "，", "。")
_SENTENCE_END = re.compile("[。？！.?!]")
_LINE_BREAKS = ("\n", "\n\n")
_MOST_TEXTS_KEPT = 256


def after_token(alternatives: Alternatives, token: int) -> Alternatives:
    """What is left of the alternatives that go on with this token."""
    return frozenset(tokens[1:] for tokens in alternatives if tokens[:1] == (token,))


def followed_by(alternatives: Alternatives, ending: Tokens) -> Alternatives:
    return frozenset(tokens + ending for tokens in alternatives)


class Reader(NamedTuple):
    """What a model is used to, as it is prompted."""

    line_id: int | None = None  # ends each line, in the `lines` prompt format
    knows_previews: bool = False  # `train` made it, so its songs also open with no line break
    knows_stanzas: bool = False  # a blank line or a heading does not make it end the song


class Separators:
    def __init__(self, tokenizer: Tokenizer, vocabulary: HanVocabulary, reader: Reader) -> None:
        self._tokenizer = tokenizer
        self._spellings = vocabulary.spellings
        self._space = vocabulary.token_of.get(b" ")
        self.reader = reader
        self.spell = lru_cache(_MOST_TEXTS_KEPT)(self._spell)
        self.spell_exactly = lru_cache(_MOST_TEXTS_KEPT)(self._spell_exactly)
        self.line_end = lru_cache(_MOST_TEXTS_KEPT)(self._line_end)
        self._newline = self.spell("\n")

    def _spell(self, text: str) -> Tokens:
        """The tokens of a text that follows other text, less what the vocabulary lacks."""
        ids, unknown = self._tokenizer.encode_piece(text)
        if unknown:
            known = "".join(char for char in text if char not in unknown)
            ids, _ = self._tokenizer.encode_piece(known)
        return tuple(token for token in ids if self._spellings[token] not in (b"", NOT_TEXT))

    def _spell_exactly(self, text: str) -> Tokens:
        """With CPM's word starts. There are none if the tokenizer would change the text."""
        ids, _ = self._tokenizer.encode_piece(text)
        spelling = b"".join(self._spellings[token] for token in ids)
        return tuple(ids) if spelling == text.encode() else ()

    def after_prompt(self, prompt: Prompt, is_before_fixed: bool) -> Alternatives:
        """What brings the model from the prompt's end to the start of a line."""
        if prompt.starts_reply:
            # A model whose tokenizer opens every text with a space opens its replies with one.
            if self._tokenizer.adds_prefix_space and self._space is not None:
                return NOTHING | {(self._space,)}
            return NOTHING
        last_character = self._tokenizer.decode(prompt.ids[-MOST_CHARACTER_TOKENS:])[-1:]
        if not last_character:  # at the start of a text, most models would write a title first
            writes_title = self.reader.line_id is None and not self.reader.knows_previews
            return frozenset([self._newline]) if writes_title else NOTHING
        if self._tokenizer.ends_line(prompt.ids[-1]):
            return NOTHING
        if not PHRASE_END.match(last_character):
            return self._any_line_end(is_before_fixed)
        if is_before_fixed:
            return frozenset([self._newline if _SENTENCE_END.match(last_character) else ()])
        return NOTHING | {self._newline}

    def opening(self, text: str, is_song: bool) -> Tokens:
        return self.spell(self._readable(text, is_song).lstrip())

    def _line_end(self, separator: str, is_before_fixed: bool, is_song: bool) -> Alternatives:
        """The form's own marks are shown to the model, if they tell it that the line ends."""
        own_row, line_break, rows = separator.partition("\n")
        rows = self._readable(rows, is_song)
        if "\n" in rows and self._reads_stanzas(is_song):
            choices = [own_row] if own_row.strip() else _MARKS_BEFORE_STANZA
            return frozenset(self.spell(mark + line_break + rows) for mark in choices)

        marks = (own_row + line_break + rows).strip()
        is_visible = PHRASE_END.search(self._tokenizer.decode(self.spell(marks)))
        if is_visible and self.reader.line_id is None:
            return self._with_line_break(marks, is_before_fixed)
        line_ends = self._any_line_end(is_before_fixed)
        if separator == PAUSE and self._space is not None and self.reader.line_id is None:
            line_ends |= {(self._space,)}
        other_marks = self.spell(PHRASE_END.sub("", marks))
        return frozenset(other_marks + line_end for line_end in line_ends)

    def _reads_stanzas(self, is_song: bool) -> bool:
        """Poems were trained on without their stanza breaks."""
        return is_song and self.reader.knows_stanzas and self.reader.line_id is None

    def _readable(self, text: str, is_song: bool) -> str:
        """Without the headings that would only confuse the model."""

        def is_kept(row: str) -> bool:
            if not is_heading_row(row):
                return True
            return self._reads_stanzas(is_song) and not self._tokenizer.encode_piece(row).unknown

        return "".join(filter(is_kept, text.splitlines(keepends=True)))

    def _any_line_end(self, is_before_fixed: bool) -> Alternatives:
        """A mark, a line break, or both. In the lines format, only its token."""
        if self.reader.line_id is not None:
            return frozenset([(self.reader.line_id,)])
        with_marks = (self._with_line_break(mark, is_before_fixed) for mark in _LINE_END_MARKS)
        return frozenset({self._newline}.union(*with_marks)) - NOTHING or NOTHING

    def _with_line_break(self, marks: str, is_before_fixed: bool) -> Alternatives:
        """The model chooses whether a break follows the marks.

        Before a fixed token it would always take the break, which is the likelier of the two. So
        there a break follows a sentence, and no other mark.
        """
        tokens = self.spell(marks)
        if is_before_fixed:
            return frozenset([self.spell(marks + "\n") if _SENTENCE_END.search(marks) else tokens])
        # Some vocabularies, such as Qwen's, also have a mark and its break as one token.
        with_breaks = (self.spell(marks + line_break) for line_break in _LINE_BREAKS)
        merged = (both for both in with_breaks if len(both) <= len(tokens))
        return frozenset([tokens, tokens + self._newline, *merged])
