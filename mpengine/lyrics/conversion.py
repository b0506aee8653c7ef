"""Showing what a model writes in the script that the user wants."""

import codecs
import re

from mpengine.lyrics.characters import HAN, han_only
from mpengine.lyrics.script import Script, script_of, to_script
from mpengine.options import Form
from mpengine.text.prompt import Text

# The character set of each script. A text that fits in one needs no tables to be told apart.
_CHARACTER_SETS: dict[Script, str] = {"simplified": "gb2312", "traditional": "big5"}
_TRADITIONAL_IN_GB2312 = "後"
_MOST_HELD_CHARACTERS = 32  # far longer than any word that decides a conversion
_MOST_CHARACTERS_READ = 2000  # of a long input, to tell its script
_LAST_IN_EVERY_FONT = "\u9fff"
_LAST_HAN_RUN = re.compile(f"[{HAN}]*\\Z")


def output_script(form: Form | None, prompt: Text, has_stand_ins: bool = False) -> Script | None:
    """The form's own, or else the input's. None leaves it to the model.

    A model that can read a free text's prompt goes on in its script by itself.
    """
    if form and form.script:
        return form.script
    if not (has_stand_ins or (form and form.asks_for_song)):
        return None
    form = form or Form()
    typed = [prompt, form.theme, form.acrostic, form.template, form.couplet, *form.include_words]
    own_text = "".join(text for text in typed if isinstance(text, str))
    scripts = (_script_of_input(text or "") for text in (own_text, form.like, form.tune))
    script = next(filter(None, scripts), None)
    return script if form.has_lines or script == "traditional" else None


def _script_of_input(text: str) -> Script | None:
    """None if the text reads the same in both."""
    han = han_only(text[-_MOST_CHARACTERS_READ:])
    if _is_written_in(han, "traditional") and _is_written_in(han, "simplified"):
        return None
    return "simplified" if _is_written_in(han, "simplified") else script_of(han)


def convert(text: str, script: Script | None) -> str:
    """A character stays if simplified text uses it, as it does 乾, or if it would become rare."""
    if script is None or (script == "simplified" and _is_written_in(text, script)):
        return text
    converted = list(to_script(text, script))
    for offset, char in enumerate(text):
        is_simplified = script == "simplified" and _is_written_in(char, script)
        if is_simplified or converted[offset] > _LAST_IN_EVERY_FONT:
            converted[offset] = char
    return "".join(converted)


def release_converted(pending: bytes, script: Script, is_last: bool) -> tuple[bytes, bytes]:
    """The text that is ready, converted, and the bytes to hold back: a word may be unfinished."""
    text, size = codecs.utf_8_decode(pending, "replace", False)
    last_run = _LAST_HAN_RUN.search(text)
    held = last_run[0] if last_run and not is_last else ""
    if len(held) > _MOST_HELD_CHARACTERS:
        held = ""
    ready = convert(text.removesuffix(held), script)
    return ready.encode(), held.encode() + pending[size:]


def _is_written_in(text: str, script: Script) -> bool:
    if script == "simplified" and _TRADITIONAL_IN_GB2312 in text:
        return False
    character_set = _CHARACTER_SETS[script]
    return text.encode(character_set, errors="ignore").decode(character_set) == text
