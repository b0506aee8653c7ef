"""Documents from JSONL, JSON and tables: one for each row."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, TextIO

from mpengine.errors import InputError
from mpengine.text.files import FILE_MARKS, is_garbled, numbered_lines, wrong_encoding
from mpengine.text.records import JSON_SUFFIXES, TABLE_SUFFIXES, RecordReader, field_name
from mpengine.training.corpus.documents import Document, Found, Skipped, found_if_worded
from mpengine.training.corpus.kinds import has_time_tags
from mpengine.training.corpus.sources import Source
from mpengine.training.corpus.texts import song_document

MOST_REPEATS = 1000

# For each field of a Document, the names that its column may have, best first.
_COLUMNS = {
    "text": "text lyrics lyric lrc 歌词 歌詞 content paragraphs poem body 正文 内容 內容 文本",
    "title": "title 标题 標題 歌名 歌曲名 歌曲名称 题目 題目 song_name song_title song 歌曲 name",
    "tune": "tune 词牌 詞牌 词牌名 詞牌名 曲牌 cipai rhythmic",
    "themes": "themes theme 主题 主題 keywords 关键词 關鍵詞",
    "repeats": "repeats",
}
_THEME_SEPARATOR = re.compile(r"[\n,，、;；/|]|(?<![ -~]) +")  # an English theme may have spaces
_NOT_TEXT = re.compile("[\ud800-\udfff\0]")  # JSON can spell these, and no text holds them
_MOST_COLUMN_SETS_KEPT = 64
_OPENING_LINES = 5  # enough to know JSONL by, even if some of them are damaged
_AROUND = FILE_MARKS + " \t\n"


def holds_rows(file: TextIO, suffix: str, text_field: str | None) -> bool:
    """Also true of JSONL, and of Excel's "Unicode text", in a file that is named .txt."""
    if suffix in (*JSON_SUFFIXES, *TABLE_SUFFIXES):
        return True
    _, first_line = next(numbered_lines(file), (0, ""))
    file.seek(0)
    if first_line.startswith('{"'):
        names = re.findall(r'"([^"]{1,50})"\s*:', first_line)
    else:
        names = first_line.split("\t") if "\t" in first_line else []
    return "text" in _find_columns(tuple(names), text_field)


def read_rows(file: TextIO, source: Source, text_field: str | None) -> Iterator[Found | Skipped]:
    items = _whole_json(file) if source.suffix in JSON_SUFFIXES else None
    if items is not None:
        for number, item in enumerate(items, 1):
            fields = item if isinstance(item, dict) else {text_field or "text": item}
            yield _read_row(f"{source.place}#{number}", fields, text_field)
        return
    text_fields = [text_field] if text_field else _COLUMNS["text"].split()
    for record in RecordReader(file, str(source.name), text_fields, "--text-field"):
        place = f"{source.place}:{record.line}"
        if record.error:
            yield Skipped(place, record.error)
        else:
            yield _read_row(place, record.fields, text_field)


def _whole_json(file: TextIO) -> list[Any] | None:
    """The rows of a file that is one JSON value, or None if it is JSONL."""
    opening = list(islice(filter(None, (line.strip(_AROUND) for line in file)), _OPENING_LINES))
    file.seek(0)
    whole_objects = sum(line[0] == "{" and line[-1] == "}" for line in opening)
    if not opening or whole_objects > 1:
        return None
    text = file.read().strip(_AROUND)
    if is_garbled(text):
        raise InputError(wrong_encoding(file))
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON ({error!s:.80})") from None
    if isinstance(value, dict):  # one song, or such as {"songs": [...]}
        lists = [rows for rows in value.values() if isinstance(rows, list)]
        has_rows = len(lists) == 1 and lists[0] and isinstance(lists[0][0], dict)
        return lists[0] if has_rows else [value]
    return value if isinstance(value, list) else [value]


@lru_cache(_MOST_COLUMN_SETS_KEPT)
def _find_columns(names: tuple[str, ...], text_field: str | None) -> dict[str, str]:
    """For each field of a Document that a row has, the row's own name for it."""
    own_names = {field_name(name): name for name in names}
    columns: dict[str, str] = {}
    for field, usual_names in _COLUMNS.items():
        wanted = [field_name(text_field)] if field == "text" and text_field else usual_names.split()
        present = [own_names[name] for name in wanted if name in own_names]
        if unused := [name for name in present if name not in columns.values()]:
            columns[field] = unused[0]
    return columns


def _read_row(place: str, fields: dict[str, Any], text_field: str | None) -> Found | Skipped:
    columns = _find_columns(tuple(fields), text_field)
    if "text" not in columns:
        return Skipped(place, f"nothing under {text_field or 'text'!r}; see --text-field")
    try:
        values = {field: _READERS[field](fields[name], name) for field, name in columns.items()}
        document = Document(**values)
        if has_time_tags(document.text):
            song = song_document(document.text)
            document = document._replace(text=song.text, title=document.title or song.title)
    except InputError as error:
        return Skipped(place, str(error))
    return found_if_worded(place, document)


def _text(value: Any, name: str) -> str:
    """From a string, or from a list of lines."""
    if not isinstance(value, str):
        lines = [] if value is None else value
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise InputError(f"{name!r:.40} is not text")
        value = "\n".join(lines)
    if _NOT_TEXT.search(value):
        raise InputError(f"{name!r:.40} holds something that is no character")
    return unicodedata.normalize("NFC", value).replace("\r\n", "\n").replace("\r", "\n").strip()


def _label(value: Any, name: str) -> str:
    """A title may be a number, such as 1874."""
    return " ".join(_text(str(value) if type(value) in (int, float) else value, name).split())


def _themes(value: Any, name: str) -> tuple[str, ...]:
    themes = (theme.strip() for theme in _THEME_SEPARATOR.split(_text(value, name)))
    return tuple(filter(None, themes))


def _repeats(value: Any, name: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        repeats = 1.0 if value in (None, "") else float(value)
        if 0 < repeats <= MOST_REPEATS:
            return repeats
    raise InputError(f"{name} is not a number above 0 and up to {MOST_REPEATS}")


_READERS: dict[str, Any] = {
    "text": _text,
    "title": _label,
    "tune": _label,
    "themes": _themes,
    "repeats": _repeats,
}
