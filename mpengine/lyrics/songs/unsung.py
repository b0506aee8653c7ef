"""Finding the rows of a song file that nobody sings.

Dropping a sung line does more harm than keeping a stray one, so each rule asks for evidence beyond
the look of one row: its place, its time, the header's tags, or the rest of the file.
"""

import re
from itertools import groupby

from mpengine.lyrics.characters import HAN_OR_BLANK, KANA_AND_HANGUL
from mpengine.lyrics.songs import labels
from mpengine.lyrics.songs.singers import usual_singer
from mpengine.lyrics.songs.song import Credit
from mpengine.lyrics.songs.timing import Row
from mpengine.lyrics.songs.title import MOST_TITLE_ROWS, find_title

_TITLE_ROLES = {"歌名", "歌曲", "歌曲名", "歌曲名称", "标题", "標題", "title"}
_MOST_VERSIONS = 3  # of a line under one time: itself, a translation and a romanization

_TWO_KANA_OR_HANGUL = re.compile(f"[{KANA_AND_HANGUL}][^{KANA_AND_HANGUL}]*[{KANA_AND_HANGUL}]")


def mark_unsung(rows: list[Row], tags: dict[str, str]) -> tuple[str | None, tuple[Credit, ...]]:
    """Sets `unsung` and `translation` on the rows, and returns the song's title and credits."""
    written = [row for row in rows if row.text]
    _mark_credits_and_notes(written)
    title, title_rows = find_title(rows, tags)
    for row in title_rows:
        row.unsung = "title"
    credits = [_credit_in(row) for row in written if row.unsung == "credit"]
    credited_title = next((name for role, name in credits if role.lower() in _TITLE_ROLES), None)
    _mark_translations([row for row in written if not row.unsung])
    return tags.get("ti") or title or credited_title, tuple(credits)


def _credit_in(row: Row) -> Credit:
    parts = labels.split_credit(row.text) or labels.split_label(row.text)
    return Credit(*parts) if parts else Credit("", row.text)


def _mark_credits_and_notes(rows: list[Row]) -> None:
    for index, row in enumerate(rows):
        if row.unsung:
            continue
        is_under_title = index <= MOST_TITLE_ROWS
        if labels.split_credit(row.text) or (is_under_title and labels.is_poet(row.text)):
            row.unsung = "credit"
        elif labels.is_note(row.text):
            row.unsung = "note"
        elif row.start is None and labels.is_romanized(row.text):
            row.unsung = "translation"

    # No list has every role. "Something: someone" is a credit too if it stands among credits.
    groups = [list(group) for _, group in groupby(rows, _may_be_credit)]
    for group in groups:
        known = [index for index, row in enumerate(group) if row.unsung == "credit"]
        if known:
            ends_file = group is groups[-1] and len(groups) > 1
            for row in group[known[0] : len(group) if ends_file else known[-1]]:
                row.unsung = row.unsung or "credit"


def _may_be_credit(row: Row) -> bool:
    if row.unsung:
        return True
    label, _ = labels.split_label(row.text) or ("", "")
    return bool(label) and not (
        labels.is_singer(label) or labels.is_heading(label) or labels.is_sentence(label)
    )


def _mark_translations(rows: list[Row]) -> None:
    """Of the rows that share a time, one is sung. In a foreign song, the Chinese one is taken."""
    timed = (row for row in rows if row.start is not None and _is_lyric(row))
    groups = [list(group) for _, group in groupby(timed, lambda row: row.start)]
    shared = [group for group in groups if 1 < len(group) <= _MOST_VERSIONS]
    # Times of zero were never set, and a few shared times are a slip or two voices at once.
    is_translated = 2 * sum(bool(group[0].start) for group in shared) >= len(groups)
    is_foreign = 2 * sum(not _is_chinese(group[0]) for group in groups) > len(groups)
    for group in shared:
        chinese = [row for row in group if _is_chinese(row)]
        has_two_languages = 0 < len(chinese) < len(group)
        if len({usual_singer(row.text) for row in group} - {None}) > 1:
            continue
        if is_translated or has_two_languages:
            sung = chinese[-1] if is_foreign and chinese else group[0]
            others = [row for row in group if row is not sung]
            sung.translation = others[0].text
            for row in others:
                row.unsung = "translation"


def _is_lyric(row: Row) -> bool:
    """More than a heading or a singer's mark."""
    is_label = row.text[0] in "[【" and row.text[-1] in "]】"
    name = labels.unbracket(row.text)
    return not (
        is_label or row.text[-1] in ":：" or labels.is_heading(name) or labels.is_singer(name)
    )


def _is_chinese(row: Row) -> bool:
    return bool(HAN_OR_BLANK.search(row.text)) and not _TWO_KANA_OR_HANGUL.search(row.text)
