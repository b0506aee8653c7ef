"""All that decoding knows of a lyric form, or of any other rule about the text."""

from collections.abc import Callable
from typing import Protocol, Self

from mpengine.kernels.masks import TokenMask


class Constraint(Protocol):
    """A rule, at one point in a text. It never changes, so that forks of the text can share it."""

    @property
    def is_finished(self) -> bool:
        """The text is complete."""

    @property
    def lines_written(self) -> int:
        """How many lines have ended. The best of several candidates is kept at each line's end."""

    @property
    def has_choice(self) -> bool:
        """The rest of the line is not fixed, so candidates or beams can differ in it."""

    @property
    def forced_token(self) -> int | None:
        """The next token, if only one is allowed. The model need not be asked for it."""

    @property
    def is_prompting(self) -> bool:
        """The forced token is only for the model to read: it is no part of the result."""

    @property
    def held_text(self) -> bytes:
        """What the tokens so far would add if the text ended here."""

    def allowed(self) -> TokenMask:
        """The tokens that may come next. With none, the text is at a dead end."""

    def after(self, token: int, piece: bytes) -> tuple[Self, bytes]:
        """The rule after an allowed token that spells `piece`, and the text that the token adds."""

    def for_candidate(self, number: int) -> Self:
        """The rule for one of several candidates for the next line. It may force more tokens."""

    def last_line_cost(self) -> float:
        """The nats to take off a candidate for the line that has just ended."""


# Gives the rule at the start of a sample, from that sample's seed.
type StartConstraint = Callable[[int], Constraint]
