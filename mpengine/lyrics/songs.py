"""Songs and templates as people type them."""

import re

BLANK = "_"
HAN = "〇\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
PHRASE_END = re.compile(r"[\s，。、；：？！…—,.;:?!～~/|]")

_TIME_TAG = re.compile(r"[\[［]\s*(\d+)[:：](\d+)(?:[.:](\d+))?\s*[\]］]")
_WORD_TIME_TAG = re.compile(r"<\d+:\d+(?:\.\d+)?>")
_LRC_HEADER = re.compile(r"\[[a-zA-Z#]+:[^\]]*\]")
_SECTION = re.compile(
    r"\[[^\]]*\]|【[^】]*】|[(（]?(主歌|副歌|前奏|间奏|尾奏|尾声|桥段)\s*\d*[)）:：]?"
)
_CREDIT = re.compile(
    r"(作?[词曲詞]|词曲|编曲|編曲|演唱|歌手|原唱|制作人?|监制|混音|和声|专辑)\s*[:：].*"
)


def is_han(text: str) -> bool:
    return bool(re.fullmatch(f"[{HAN}]+", text))


def han_only(text: str) -> str:
    return re.sub(f"[^{HAN}]", "", text)


def clean_lines(text: str) -> list[str]:
    """Without LRC's tags, in the order sung, and with one spelling of blanks and spaces."""
    timed: list[tuple[float, str]] = []
    for line in text.replace("\ufeff", "").replace("＿", BLANK).splitlines():
        times = [60 * int(m) + float(f"{s}.{rest}0") for m, s, rest in _TIME_TAG.findall(line)]
        line = " ".join(_WORD_TIME_TAG.sub("", _TIME_TAG.sub("", line)).split())
        if _LRC_HEADER.fullmatch(line):
            continue
        # "春 风 _ _" spaces out its characters, where "春风__ 明月__" has two phrases.
        if not re.search(f"[{HAN}_]{{2}}", line) or ("_ _" in line and "__" not in line):
            line = re.sub(f"(?<=[{HAN}_]) (?=[{HAN}_])", "", line)
        timed += [(time, line) for time in times or [timed[-1][0] if timed else 0]]
    lines = [line for _, line in sorted(timed, key=lambda entry: entry[0])]
    return "\n".join(lines).strip("\n").split("\n")


def phrases_of(song: str) -> list[str]:
    """The Han characters of each sung phrase, without credits and section names."""
    sung = (
        line
        for line in clean_lines(song)
        if not (_SECTION.fullmatch(line) or _CREDIT.fullmatch(line))
    )
    phrases = (han_only(part) for line in sung for part in PHRASE_END.split(line))
    return [phrase for phrase in phrases if phrase]
