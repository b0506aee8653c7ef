"""Finding a poem's phrases in text as people type it, keeping each character's offset."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mpengine.lyrics.characters import BLANK, HAN, PHRASE_END
from mpengine.lyrics.script import to_simplified
from mpengine.lyrics.songs import is_heading_row
from mpengine.lyrics.verse.couplet import LINE_LABEL

Span = tuple[int, ...]  # the offsets of a phrase's characters in the text

_OTHER_BLANKS = str.maketrans("＿□", BLANK * 2)
_CHARACTER_OR_BREAK = re.compile(f"([{HAN}{BLANK}])|{PHRASE_END.pattern}|[．｡､·・•‧]")
# Time tags, footnote marks, and a signature after a dash.
_ASIDE = re.compile(r"\[[^\[\]\n]*\]|^[^\S\n]*(?:——|--).*", re.MULTILINE)
_GLOSS = re.compile(r"[（(][^（()）\n]*[)）]")  # in verse a note; in a song it may be sung
_LEADING_TITLE = re.compile(r"\A\s*(?:《[^》\n]*》|【[^】\n]*】)")
_TITLE_SIGN = re.compile(r"[·・•‧〔【]|^\s*#|^\s*(?:作者|朝代|标题|標題|词牌|詞牌)\s*[:：]")
_SENTENCE_MARK = re.compile("[，。；？！,;?!]")
_MOST_HEADING_ROWS = 4  # a title, a subtitle, an author and a preface
_LONGEST_HEADING_ROW = 300
_LONGEST_NAME = 4
# What it costs to take a row for a heading, beside the costs of `alignment`.
_COST_OF_BARE_ROW = 0.5
_COST_OF_PREFACE = 2.5


class Body(NamedTuple):
    """One guess at which of a text's rows are the poem."""

    text: str  # all of it, with BLANK for each kind of blank
    spans: tuple[Span, ...]
    title: str = ""
    row_count: int = 0
    cost: float = 0
    is_sure: bool = True  # no row was left out that could be a line of a poem of any shape

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(map(len, self.spans))

    def spell(self, span: Span) -> str:
        return "".join(self.text[offset] for offset in span)

    def simplified(self) -> str:
        """The poem's characters and nothing else."""
        return to_simplified("".join(map(self.spell, self.spans)))


class _Row(NamedTuple):
    text: str
    spans: list[Span]


def _hidden(pattern: re.Pattern[str], text: str) -> str:
    """With what matches replaced by a character that is neither written nor a break."""
    return pattern.sub(lambda match: "\0" * len(match[0]), text)


def _spans(row: str, start: int) -> list[Span]:
    spans: list[list[int]] = [[]]
    for match in _CHARACTER_OR_BREAK.finditer(row):
        if match[1]:
            spans[-1].append(start + match.start())
        elif spans[-1]:
            spans.append([])
    return [tuple(span) for span in spans if span]


def _rows(text: str, shown: str) -> list[_Row]:
    """Those that have characters."""
    rows = []
    for match in re.finditer(r"[^\r\n]+", shown):
        typed = text[match.start() : match.end()]
        spans = _spans(match[0], match.start())
        if spans and not is_heading_row(typed):
            rows.append(_Row(typed[-len(match[0].lstrip("\0")) :], spans))
    return rows


def _all_spans(rows: list[_Row]) -> tuple[Span, ...]:
    return tuple(span for row in rows for span in row.spans)


def whole_body(text: str) -> Body:
    """Every phrase of a text in which nothing is a title, such as a template."""
    text = text.translate(_OTHER_BLANKS)
    rows = _rows(text, _hidden(_ASIDE, text))
    return Body(text, _all_spans(rows), row_count=len(rows))


def bodies(text: str, is_verse: bool) -> Iterator[Body]:
    """The whole text, and then the text without each run of rows that could be a heading.

    Only a form can tell a bare title or author from a line of the poem.
    """
    text = text.translate(_OTHER_BLANKS)
    shown = _hidden(LINE_LABEL, _hidden(_ASIDE, text))
    marked_title = _LEADING_TITLE.match(text)
    if marked_title and not is_heading_row(marked_title[0]):
        shown = "\0" * marked_title.end() + shown[marked_title.end() :]
    rows = _rows(text, _hidden(_GLOSS, shown) if is_verse else shown)
    titles = [marked_title[0].strip()] if marked_title else []
    is_punctuated = bool(rows) and not _is_bare(rows[-1])
    cost = 0.0
    for first in range(min(len(rows), _MOST_HEADING_ROWS + 1) or 1):
        kept = rows[first:]
        title = " ".join(titles)
        is_sure = not cost or (is_punctuated and all(map(_is_bare, rows[:first])))
        yield Body(text, _all_spans(kept), title, len(kept), cost, is_sure)
        if len(kept) > 1 and _is_bare(kept[-1]) and not _is_bare(kept[-2]):  # signed at the foot
            unsigned = _all_spans(kept[:-1])
            yield Body(text, unsigned, title, len(kept) - 1, cost + _COST_OF_BARE_ROW, False)
        if not kept or BLANK in kept[0].text or len(kept[0].text) > _LONGEST_HEADING_ROW:
            return
        if titles and len(kept) > 1 and _is_like_next(*kept[:2]):
            return
        if _is_bare(kept[0]):
            cost += 0 if _TITLE_SIGN.search(kept[0].text) else _COST_OF_BARE_ROW
        elif titles:
            cost += _COST_OF_PREFACE
        else:
            return
        titles.append(kept[0].text.strip())


def _is_like_next(row: _Row, following: _Row) -> bool:
    """Then it is a line of the poem, unless it is short enough for a name."""
    lengths = list(map(len, row.spans))
    return sum(lengths) > _LONGEST_NAME and lengths == list(map(len, following.spans))


def _is_bare(row: _Row) -> bool:
    return BLANK not in row.text and not _SENTENCE_MARK.search(row.text)
