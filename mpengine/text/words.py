"""Chinese text cut into words by jieba, which takes a second to start. Import this where needed."""

import logging
import warnings

with warnings.catch_warnings(action="ignore"):  # about jieba's old regular expressions
    import jieba

jieba.setLogLevel(logging.WARNING)

# Our own, since words that a program adds to jieba's would change CPM's token ids.
_SEGMENTER = jieba.Tokenizer()


def cut_words(text: str) -> list[str]:
    """The words, marks and spaces that make up the text. The first call loads the dictionary."""
    return list(_SEGMENTER.cut(text))


def word_counts() -> dict[str, int]:
    """How common each word of the dictionary is. What only begins a word has the count 0."""
    _SEGMENTER.check_initialized()
    return _SEGMENTER.FREQ


def dictionary_words(text: str) -> list[tuple[str, int]]:
    """As `cut_words`, but guessing at no word. Each has its count in the dictionary, or 0."""
    words = list(_SEGMENTER.cut(text, HMM=False))
    return [(word, _SEGMENTER.FREQ.get(word, 0)) for word in words]
