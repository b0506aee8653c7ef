"""The kinds of character that forms and songs are made of."""

import re

BLANK = "_"  # in a template or a layout: one Han character for the model to choose
HAN = "〇\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # for a regex's [...]
KANA_AND_HANGUL = "\u3041-\u3096\u30a1-\u30fa\uac00-\ud7a3"
PHRASE_END = re.compile(r"[\s，。、；：？！…—,.;:?!～~/|]")
HAN_RUN = re.compile(f"[{HAN}]+")
NOT_HAN = re.compile(f"[^{HAN}]+")
HAN_OR_BLANK = re.compile(f"[{HAN}{BLANK}]")


def is_han(text: str) -> bool:
    return bool(HAN_RUN.fullmatch(text))


def han_only(text: str) -> str:
    return NOT_HAN.sub("", text)
