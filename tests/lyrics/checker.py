"""Whether a text meets a form. Shares no code with the generator, and reads rhymes its own way."""

import re

from pypinyin import Style, pinyin

# Matched against whole toneless syllables, in this order.
ENDINGS = {
    "江阳": "ang$",
    "中东": "(eng|ing|ong)$",
    "言前": "an$",
    "人辰": "(en|in|un|vn)$",
    "遥条": "ao$",
    "油求": "(ou|iu)$",
    "怀来": "ai$",
    "灰堆": "(ei|ui)$",
    "乜斜": "(ie|ue|ve|^ye)$",
    "发花": "a$",
    "一七": "(i|v|^er|^[jqxy]u)$",
    "姑苏": "u$",
    "梭坡": "[oe]$",
}


def rhyme_of(char):
    [[syllable]] = pinyin(char, Style.NORMAL)
    return next(name for name, ending in ENDINGS.items() if re.search(ending, syllable))


def check(
    text, lengths=None, scheme=None, rhyme=None, acrostic="", template=None, include=(), ban=()
):
    lines = re.findall(r"[\u3400-\u9fff]+", text)
    if template:
        assert re.fullmatch(re.escape(template).replace("_", r"[\u3400-\u9fff]"), text)
    else:
        assert text == "\n".join(lines)
    if lengths:
        assert list(map(len, lines)) == lengths
    if scheme:
        endings = {}
        for line, letter in zip(lines, scheme, strict=True):
            endings.setdefault(letter, []).append(line[-1])
        endings.pop("x", None)
        classes = [set(map(rhyme_of, chars)) for chars in endings.values()]
        assert all(len(found) == 1 for found in classes)
        assert len(set.union(set(), *classes)) == len(classes)
        assert all(len(set(chars)) == len(chars) for chars in endings.values())
        assert not rhyme or classes[0] == {rhyme}
    assert "".join(line[0] for line in lines).startswith(acrostic)
    assert all(word in text for word in include)
    assert not any(word in text for word in ban)
