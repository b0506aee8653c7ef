"""What a model reads before it writes: the theme and tune, the prompt, and a couplet's first line.

An instruction-tuned model gets a request instead, from `wording`.
"""

import logging
from typing import TYPE_CHECKING

from mpengine.lyrics.characters import han_only, is_han
from mpengine.lyrics.layout import Layout
from mpengine.lyrics.stand_ins import nearest_characters, other_spellings
from mpengine.lyrics.themes import MOST_TITLE_CHARACTERS, title_line, trained_header
from mpengine.lyrics.variants import lay_out
from mpengine.options import Form
from mpengine.text.prompt import Prompt, Text, encode_prompt, report_unknown, with_header
from mpengine.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # the checkpoint package imports torch
    from mpengine.checkpoint.layout import DataLayout

_MOST_STAND_INS_REPORTED = 20

_log = logging.getLogger(__name__)


class PromptEncoder:
    """For one model. The `data_layout` is that of a model which `train` made."""

    def __init__(
        self, tokenizer: Tokenizer, vocab_size: int, data_layout: "DataLayout | None"
    ) -> None:
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._data_layout = data_layout

    def encode(self, text: Text, format: str | None, form: Form | None) -> Prompt:
        if form is None or not form.asks_for_song:
            return self._encode(text, format)
        layout = lay_out(form) if form.has_lines else Layout("", ())
        theme = form.theme or ""
        if isinstance(text, str) and not theme and self._is_theme(text.strip(), layout):
            theme = text.strip()
            text = ""

        prompt = self._encode(text, format)
        if header := self._header(theme, layout, has_prompt=bool(text)):
            prompt = self._with_header(prompt, header, theme)
        if form.couplet:
            prompt = self._with_first_line(prompt, layout)
        return prompt

    def _encode(self, text: Text, format: str | None) -> Prompt:
        return encode_prompt(
            self._tokenizer, text, format, self._vocab_size, self._announce_stand_ins
        )

    def _is_theme(self, text: str, layout: Layout) -> bool:
        """A few words before a tune or a song say what it is about.

        A trained model would take them for its first phrase, and be out of step from there on.
        """
        is_title = is_han(text) and len(text) <= MOST_TITLE_CHARACTERS
        return is_title and self._data_layout is not None and bool(layout.pattern.names)

    def _header(self, theme: str, layout: Layout, has_prompt: bool) -> str:
        names = layout.pattern.names
        if self._data_layout is None:
            return title_line(theme, names)
        is_whole_poem = not (names or has_prompt)
        lengths = [line.shortest for line in layout.lines] if is_whole_poem else []
        return trained_header(self._data_layout, theme, names, lengths)

    def _with_header(self, prompt: Prompt, header: str, theme: str) -> Prompt:
        ids, lacking = self._encode_line(header, prompt)
        self._announce_stand_ins(self._tokenizer.encode_piece(theme).unknown)
        unknown = "".join(char for char in lacking if char in theme)
        report_unknown(unknown)
        return with_header(self._tokenizer, prompt, ids)._replace(unknown=prompt.unknown + unknown)

    def _with_first_line(self, prompt: Prompt, layout: Layout) -> Prompt:
        """As a couplet stands in a poem: its first line on a new row, and then a comma."""
        is_at_row_start = len(prompt.ids) == prompt.pinned or self._tokenizer.ends_line(
            prompt.ids[-1]
        )
        clauses = "".join(f"{line.phrase.parallel_to}，" for line in layout.lines)
        ids, _ = self._encode_line(clauses if is_at_row_start else "\n" + clauses, prompt)
        return prompt._replace(ids=prompt.ids + ids)

    def _encode_line(self, text: str, prompt: Prompt) -> tuple[list[int], str]:
        """Its ids, and the characters that had to be left out."""
        tokenizer = self._tokenizer
        if prompt.line_id is not None:
            text = text.strip()
        text = text.translate(self._find_stand_ins(tokenizer.encode_piece(text).unknown))
        lacking = tokenizer.encode_piece(text).unknown
        ids, _ = tokenizer.encode_piece("".join(char for char in text if char not in lacking))
        if prompt.line_id is not None and ids[-1:] != [prompt.line_id]:
            ids.append(prompt.line_id)
        return ids, lacking

    def _find_stand_ins(self, unknown: str) -> dict[int, str]:
        stand_ins = {}
        for char in dict.fromkeys(han_only(unknown)):
            if nearest := next(filter(self._is_known, nearest_characters(char)), None):
                stand_ins[ord(char)] = nearest
        return stand_ins

    def _announce_stand_ins(self, unknown: str) -> dict[int, str]:
        """Finds them, and warns of those that keep only a character's sound, not its sense."""
        stand_ins = self._find_stand_ins(unknown)
        pairs = ((chr(code), nearest) for code, nearest in stand_ins.items())
        by_sound = [f"{old} as {new}" for old, new in pairs if new not in other_spellings(old)]
        if by_sound:
            listed = ", ".join(by_sound[:_MOST_STAND_INS_REPORTED])
            _log.warning("not in the model's vocabulary, so it reads %s", listed)
        return stand_ins

    def _is_known(self, char: str) -> bool:
        return not self._tokenizer.encode_piece(char).unknown
