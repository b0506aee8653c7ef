"""How `train` shows a song to a model, so that generation can ask for one in the same way.

A song may open with a header, which is one line with up to three parts:

    《秋夜》〔故乡、明月〕七绝

The title says what the song is about, the keywords are words that it uses, and the last part is
its tune. A phrase with blanks may follow a preview, which shows it with the phrases after it:

    白日依山尽，〖黄河□□流，欲穷千里目，更上一层楼〗黄河入海流。

The model reads headers and previews, and is never taught to write them. A change here is a new
`LAYOUT_VERSION`, and the folders of earlier versions must keep working.
"""

import re
from collections.abc import Sequence

GAP = "□"  # in a preview: one character that is yet to be written
MARKS = "《》〔〕、〖〗，" + GAP  # which a vocabulary must be able to spell

_PHRASES_AHEAD = 2  # in a preview: enough to reach the next rhyme
_BRACKET_OR_BREAK = re.compile("[《》〔〕〖〗\r\n]")


def header(title: str = "", keywords: Sequence[str] = (), tune: str = "") -> str:
    """With its line break, or empty if it has no part."""
    text = ""
    if title:
        text += f"《{_plain(title)}》"
    if keywords:
        text += f"〔{'、'.join(map(_plain, keywords))}〕"
    text += _plain(tune)
    return text and text + "\n"


def preview(phrases: Sequence[str], index: int) -> str:
    """What goes before a phrase, given the Han text of all phrases with GAP for each blank.

    It is empty unless the phrase has a blank, and some known text follows that blank in the same
    phrase or the next.
    """
    _, gap, rest = phrases[index].partition(GAP)
    nearby = rest + "".join(phrases[index + 1 : index + 2])
    if not gap or not nearby.strip(GAP):
        return ""
    return f"〖{'，'.join(phrases[index : index + 1 + _PHRASES_AHEAD])}〗"


def _plain(text: str) -> str:
    """A user's text cannot close its part of the header."""
    return _BRACKET_OR_BREAK.sub("", text)
