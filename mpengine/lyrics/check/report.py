"""What `check` finds, in a form that a program or a page can show."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Severity = Literal["fault", "doubt"]

# For each kind of finding, its message in English and in Chinese.
_MESSAGES = {
    "no_tune": (
        "it fits no tune that we know: name one, or give its tones",
        "不合已知的词牌或诗体",
    ),
    "length": ("{found} characters, not {expected}", "应为{expected}字，实为{found}字"),
    "missing_phrase": ("a phrase of {expected} is missing", "缺少一个{expected}字句"),
    "extra_phrase": ("a phrase too many", "多出一句"),
    "moved_break": ("the tune breaks the phrase after {char}", "谱在“{char}”字后断句"),
    "tone": ("{char} is {found}, not {expected}", "“{char}”应{expected}，实为{found}"),
    "unusual_tone": (
        "{char} is {found}; {expected} is usual here, though poets use both",
        "“{char}”为{found}，此处宜{expected}",
    ),
    "two_tones": (
        "{char} has both tones, and must be read as {expected}",
        "“{char}”平仄两读，此处须读{expected}声",
    ),
    "unknown_character": ("the rhyme book lacks {char}", "韵书未收“{char}”字"),
    "lone_level": ("{char} is a lone level tone (孤平)", "“{char}”字犯孤平"),
    "licence": ("irregular, by the licence called {found}", "此句用{found}"),
    "rhyme": ("{char} rhymes in {found}, not {expected}", "“{char}”属{found}，不押{expected}"),
    "unusual_rhyme": (
        "{char} is in {found}; a rhyme in {expected} is usual here",
        "“{char}”属{found}，此处宜押{expected}",
    ),
    "near_rhyme": (
        "{char} is in {found}, a neighbour of {expected}",
        "“{char}”属{found}，为{expected}的邻韵",
    ),
    "repeated_rhyme": ("{char} is a rhyme for the second time", "“{char}”字重韵"),
    "customary_rhyme": (
        "by custom this tune's rhymes are {expected} in tone",
        "此调例用{expected}声韵",
    ),
    "repeat": ("{char} should repeat {expected}", "“{char}”处应叠“{expected}”"),
    "extra_repeat": (
        "{char} is repeated where the first line has no repeat",
        "“{char}”字重出，上联此处不重",
    ),
    "shared_character": ("the first line has {char} too", "“{char}”字与上联重复"),
    "fixed_character": ("{char} should be {expected}", "“{char}”处应为“{expected}”"),
    "missing_word": ("{expected} is missing", "缺少“{expected}”"),
    "banned_word": ("{found} is banned", "不可用“{found}”"),
    "melody": ("{found}", "“{char}”字与旋律不合"),
}


@dataclass(frozen=True)
class Finding:
    """A fault breaks a required rule. A doubt is for the poet to judge."""

    kind: str
    severity: Severity
    phrase: int | None = None  # its index in the report
    place: int | None = None  # in the phrase
    offset: int | None = None  # in the text, in code points
    char: str = ""
    expected: str = ""
    found: str = ""

    @property
    def message(self) -> str:
        return _MESSAGES[self.kind][0].format_map(vars(self))

    @property
    def message_zh(self) -> str:
        return _MESSAGES[self.kind][1].format_map(vars(self))


@dataclass(frozen=True)
class MarkedPlace:
    char: str
    offset: int
    tones: tuple[str, ...]  # that it can have, the usual one first
    wanted: str | None = None
    required: bool = False
    verdict: Literal["ok", "doubt", "fault"] = "ok"


@dataclass(frozen=True)
class MarkedPhrase:
    start: int
    end: int  # the same as `start` for a phrase that is missing
    text: str
    length: int | None  # that the form wants. None for a phrase too many, or with no form
    letter: str | None
    rhyme_class: str | None  # of its ending, read so as to agree with its partners if it can
    separator: str  # that the form puts after it
    places: tuple[MarkedPlace, ...]


@dataclass(frozen=True)
class Report:
    tune: str | None  # its usual name, or 七绝 and its like, or 对联
    variant: str
    rhyme_book: str
    title: str  # the lines that were taken for a title, an author or a preface
    phrases: tuple[MarkedPhrase, ...]
    findings: tuple[Finding, ...]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "fault"]

    @property
    def doubts(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "doubt"]

    @property
    def passed(self) -> bool:
        return not self.faults

    def to_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        findings = [
            asdict(finding) | {"message": finding.message, "message_zh": finding.message_zh}
            for finding in self.findings
        ]
        phrases = [
            vars(phrase)
            | {"places": [vars(place) | {"tones": list(place.tones)} for place in phrase.places]}
            for phrase in self.phrases
        ]
        return {"passed": self.passed, **vars(self), "phrases": phrases, "findings": findings}
