"""Simplified and traditional characters. A conversion keeps each character's offset."""

from collections import defaultdict
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Literal

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import HAN_RUN

if TYPE_CHECKING:
    from opencc import OpenCC

Script = Literal["simplified", "traditional"]

_COMMON_BLOCKS = (range(0x3400, 0xA000), range(0xF900, 0xFB00))


@cache
def _converter(config: str) -> "OpenCC":
    from opencc import OpenCC

    # The dictionaries left out give characters that few fonts have.
    return OpenCC(config, include_tofu_risk_dictionaries=False)


def _convert(text: str, config: str) -> str:
    """Only Han characters reach OpenCC, which stops at a NUL and refuses a lone surrogate."""
    return HAN_RUN.sub(lambda run: _converter(config).convert(run[0]), text)


def to_simplified(text: str) -> str:
    return _convert(text, "t2s")


def to_traditional(text: str) -> str:
    """Give it whole phrases: the word decides between 發 and 髮."""
    return _convert(text, "s2t")


def to_script(text: str, script: Script) -> str:
    return to_simplified(text) if script == "simplified" else to_traditional(text)


def script_of(text: str) -> Script:
    """Traditional if more of its characters belong to that script alone than to the other.

    Characters that both scripts use, such as 里, 云 and 乾, count for neither.
    """
    traditional = _count_foreign(text, to_simplified(text), "gb2312")
    if traditional and traditional > _count_foreign(text, to_traditional(text), "big5"):
        return "traditional"
    return "simplified"


def _count_foreign(text: str, converted: str, character_set: str) -> int:
    """The characters that a conversion changed, and that its script's character set lacks."""
    changed = (char for char, new in zip(text, converted, strict=True) if char != new)
    return sum(not char.encode(character_set, errors="ignore") for char in changed)


@build_once
def simplified_forms() -> dict[str, str]:
    """For each traditional or variant character, the simplified one that it is by itself."""
    chars = list(map(chr, chain(*_COMMON_BLOCKS)))
    converted = _converter("t2s").convert("\n".join(chars)).split("\n")
    return {char: new for char, new in zip(chars, converted, strict=True) if char != new}


@build_once
def _other_forms() -> dict[str, str]:
    forms: dict[str, str] = defaultdict(str)
    for char, simplified in simplified_forms().items():
        forms[simplified] += char
    return dict(forms)


def variants(char: str) -> str:
    """Every way to write a character, with the simplified one first: 发發髮 for any of those."""
    simplified = simplified_forms().get(char, char)
    return simplified + _other_forms().get(simplified, "")
