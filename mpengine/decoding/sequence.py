"""The tokens in one window, and the cache blocks that hold their keys and values."""

from typing import Self

from mpengine.decoding.blocks import BlockPool, blocks_for
from mpengine.decoding.window import Window
from mpengine.kernels.interface import BLOCK_TOKENS


class Sequence:
    def __init__(self, pool: BlockPool, window: Window, tokens: list[int]) -> None:
        self._pool, self.window = pool, window
        self.tokens = window.cut(tokens) if len(tokens) > window.size else tokens.copy()
        self.blocks: list[int] = []
        self.cached = 0  # leading tokens that the blocks hold
        self._trunk: Sequence | None = None  # of a branch that has not run yet

    def fork(self) -> Self:
        """Shares the past. A block is copied only when one of its holders writes to it."""
        twin = type(self)(self._pool, self.window, self.tokens)
        twin.blocks, twin.cached = self._pool.share(self.blocks), self.cached
        return twin

    def branch(self, token: int) -> Self:
        """One token longer, to be asked for after this sequence in the very step that runs it."""
        twin = type(self)(self._pool, self.window, [*self.tokens, token])
        twin._trunk, twin.cached = self, len(self.tokens)
        return twin

    def make_room(self) -> bool:
        """Cut the window if it is full, and say whether it was."""
        if len(self.tokens) < self.window.size:
            return False
        self.tokens = self.window.cut(self.tokens)
        self.forget_after(self.window.pinned)
        return True

    def append(self, token: int) -> None:
        self.make_room()
        self.tokens.append(token)

    def truncate(self, length: int) -> None:
        del self.tokens[length:]
        self.forget_after(length)

    def forget_after(self, cached: int) -> None:
        if cached < self.cached:
            self.cached = cached
            self._pool.release(self.blocks[blocks_for(cached) :])
            del self.blocks[blocks_for(cached) :]

    def claim(self, count: int, and_next: bool) -> int:
        """Take blocks for `count` tokens, and perhaps the next. Returns a `Segment.origin`."""
        origin = -1
        if self._trunk:  # an origin even with nothing to copy, since that keeps the rows in order
            self.blocks, self._trunk = self._pool.share(self._trunk.blocks), None
            origin = self.blocks[-1]
        has_room = self.cached < len(self.blocks) * BLOCK_TOKENS
        if has_room and self._pool.is_shared(self.blocks[-1]):
            origin, self.blocks[-1] = self.blocks[-1], self._pool.take()
            self._pool.release([origin])
        self.cached += count
        while len(self.blocks) < blocks_for(min(self.cached + and_next, self.window.size)):
            self.blocks.append(self._pool.take())
        return origin
