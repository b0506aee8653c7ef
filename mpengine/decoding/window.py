"""Which tokens the model sees once a text outgrows it.

GPT-2 adds absolute positions to its input, so cached keys cannot be shifted. A full window is cut
to its pinned prefix and its newer half instead, and that is computed again from the prefix on.
"""

from collections.abc import Callable
from typing import NamedTuple


class Window(NamedTuple):
    size: int
    pinned: int
    ends_line: Callable[[int], bool]

    def cut(self, tokens: list[int]) -> list[int]:
        """Depends on the tokens alone. The newer part opens a line, if one starts near."""
        kept = (self.size - self.pinned) // 2
        first = len(tokens) - kept
        line_starts = (i for i in range(first, first + kept // 4) if self.ends_line(tokens[i - 1]))
        return tokens[: self.pinned] + tokens[next(line_starts, first) :]
