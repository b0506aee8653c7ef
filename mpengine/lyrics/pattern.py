"""What a tune, a couplet, a song or a melody asks of the words, before any model is known."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, Protocol


class ToneRule(Protocol):
    """The tones that one phrase may have, as a machine that reads a tone for each character.

    Rules that are equal allow the same phrases, so they can share masks.
    """

    def __hash__(self) -> int: ...

    @property
    def tones(self) -> Mapping[str, Hashable]:
        """The tone of each character that is safe to write: one that has a single usual tone.

        It is one object for all rules of a kind, so that a vocabulary is sorted by it once.
        """

    @property
    def start(self) -> Hashable:
        """The state before the first character."""

    def after(self, state: Hashable, offset: int, tone: Hashable | None) -> Hashable | None:
        """The state after the character at `offset`, or None if its tone breaks the rule.

        The tone None is that of a character which is not in `tones`. Only a place where any tone
        will do accepts it.
        """

    def readings(self, char: str) -> frozenset[Hashable]:
        """Every tone that a character can have. The user's own character may take any of them."""


class Echo(NamedTuple):
    """Characters that repeat earlier ones, as a chorus does, or the 叠句 of a tune."""

    offset: int  # in the phrase that repeats them
    length: int
    source: int  # the index of the phrase that has them first, which may be the same one
    source_offset: int


class PhrasePattern(NamedTuple):
    """One phrase, which is one line of a form."""

    length: int
    separator: str  # what follows it in the output: a mark, a space, line breaks, a heading
    letter: str | None = None  # of its rhyme. Phrases with one letter share a class
    tones: ToneRule | None = None
    echoes: tuple[Echo, ...] = ()
    # The classes of the rhyme book that its last character may be in. Empty for any.
    rhyme_classes: frozenset[str] = frozenset()
    # What masks cannot ask for: the nats to take off a candidate with this Han text.
    cost: Callable[[str], float] | None = None
    # The phrase whose parts of speech it should match: its text, or its index in the pattern.
    parallel_to: str | int | None = None


class Pattern(NamedTuple):
    """One way to write a form. A tune has one for each of its variants."""

    phrases: tuple[PhrasePattern, ...]
    opening: str = ""  # the output's text before the first phrase, such as a heading
    names: tuple[str, ...] = ()  # the tune's usual name and then its others, or 七绝, 对联, 歌词
    rhyme_book: str | None = None  # unless the form names another
    unused: frozenset[str] = frozenset()  # characters not to write, as a couplet's first line's
    rank: int = 0  # lower is preferred. The seed chooses among patterns of one rank and shape
