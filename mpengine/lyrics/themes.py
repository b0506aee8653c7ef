"""A theme and a tune, as the line that a model reads before it writes."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mpengine.lyrics.characters import HAN, han_only
from mpengine.text.layout import header

if TYPE_CHECKING:  # the checkpoint package imports torch
    from mpengine.checkpoint.layout import DataLayout

# As in training, where the title is a song's own, and the keywords are words that it uses.
MOST_TITLE_CHARACTERS = 12
MOST_KEYWORDS = 3
_MOST_WORD_CHARACTERS = 4  # the length of an idiom. More is a phrase

_REGULATED_VERSE = {(4, 5): "五绝", (4, 7): "七绝", (8, 5): "五律", (8, 7): "七律"}  # lines, length
_OLD_VERSE = "古诗"
_VERSE_LINE_LENGTHS = (5, 7)
_KINDS_WITHOUT_TITLE = ("对联", "歌词", _OLD_VERSE)  # no song is headed 歌词·故乡

_PART = re.compile(r"\w+(?:['’-]\w+)*")
_SPACE_BESIDE_HAN = re.compile(f"(?<=[{HAN}]) | (?=[{HAN}])")
_KIND_OF_SONG = re.compile("(?<=..)[歌诗詩]$")  # a 生日歌 sings of 生日, not of 生日歌
# Words that ask for a song or hold a phrase together, and say nothing of what it is about.
_EMPTY_WORDS = frozenset(
    """
    请 帮 帮我 写 写给 写下 作 创作 送给 献给 致 关于 有关 描写 描述 表达 讲述 主题 为题 题目 内容
    一首 一段 一篇 一曲 一个 一种 一些 一点 一下 首 歌 歌曲 歌词 之歌 曲 诗 诗歌 诗词 词 风格 感觉
    的 地 得 了 着 过 之 和 与 及 或 跟 同 而 并 但 但是 可是 因为 所以 如果 虽然 以及 还有
    在 于 从 向 对 给 为 以 把 被 让 到 用 是 有 要 想 会 能 不 没有 很 最 更 太 也 都 就 又
    还 再 却 上 下 中 里 后 前 时 时候 之后 以后 之前 以前 吧 吗 呢 啊 呀
    我 你 他 她 它 我们 你们 他们 她们 自己 这 那 这个 那个 那年 那天 这些 那些 这样 那样 什么 怎么
    請 幫 幫我 寫 寫給 創作 送給 獻給 關於 有關 描寫 表達 主題 一個 歌詞 詩 詞 與 給 為 從 對
    裡 後 時 時候 我們 你們 他們 這 這個 那個
    a an the of for to in on at and or about my your our is song poem write
    """.split()  # noqa: SIM905
)


def trained_header(
    layout: "DataLayout", theme: str, names: Sequence[str] = (), line_lengths: Sequence[int] = ()
) -> str:
    """The header for a model that `train` made, with its line break. It may be empty.

    `names` are a pattern's. With no pattern, the form's `line_lengths` may name a kind of verse.
    """
    candidates = names or _verse_names(line_lengths)
    tune = next((name for name in candidates if name in layout.tunes), "")
    keywords = keywords_of(theme)
    return header(_title(theme, keywords), keywords, tune)


def title_line(theme: str, names: Sequence[str] = ()) -> str:
    """A title such as 《浣溪沙·故乡》 for any other model, with its line break. It may be empty."""
    tunes = [name for name in names[:1] if name not in _KINDS_WITHOUT_TITLE]
    return header("·".join(filter(None, [*tunes, " ".join(theme.split())])))


def keywords_of(theme: str) -> list[str]:
    """The first few words that a song on this theme should use."""
    parts = _PART.findall(theme)
    keywords = [word for part in parts for word in _content_words(part)]
    if len(keywords) > 1:  # a theme of one word is meant, whatever the word
        keywords = [word for word in keywords if word.lower() not in _EMPTY_WORDS]
    return list(dict.fromkeys(keywords))[:MOST_KEYWORDS]


def _content_words(part: str) -> list[str]:
    """A word is itself. A phrase gives its last words, since Chinese puts the main one last."""
    if len(part) <= _MOST_WORD_CHARACTERS or not han_only(part):
        return [part]
    from mpengine.text.words import cut_words

    words = [_KIND_OF_SONG.sub("", word) for word in cut_words(part) if word not in _EMPTY_WORDS]
    # Single characters are mostly verbs and measure words, so they only fill the places left.
    by_priority = sorted(dict.fromkeys(words), key=lambda word: len(word) > 1)
    chosen = by_priority[-MOST_KEYWORDS:]
    return [word for word in words if word in chosen]


def _title(theme: str, keywords: list[str]) -> str:
    """The theme without its marks, or its keywords if that is too long for a title."""
    for words in (_PART.findall(theme), keywords):
        title = _SPACE_BESIDE_HAN.sub("", " ".join(words))
        if len(title) <= MOST_TITLE_CHARACTERS:
            return title
    return ""


def _verse_names(line_lengths: Sequence[int]) -> tuple[str, ...]:
    """What a poem with these lines is called, best first."""
    if len(set(line_lengths)) != 1 or line_lengths[0] not in _VERSE_LINE_LENGTHS:
        return ()
    regulated = _REGULATED_VERSE.get((len(line_lengths), line_lengths[0]))
    return (regulated, _OLD_VERSE) if regulated else (_OLD_VERSE,)
