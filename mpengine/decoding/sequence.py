"""The tokens in one window, and the cache blocks that hold their keys and values."""

from bisect import bisect_left
from typing import Self

from mpengine.decoding.blocks import BlockPool, BlockTable, blocks_for
from mpengine.decoding.tokens import Tokens
from mpengine.decoding.window import Window
from mpengine.kernels.interface import BLOCK_TOKENS

NO_ORIGIN = -1  # a `Segment.origin`: there is no block to copy


class Sequence:
    """Its cache can be taken away between any two steps. The next step then computes it again."""

    __slots__ = (
        "_pool", "_published", "_tentative", "_waits_for_trunk", "_writable_until",
        "computed", "cuts", "table", "tokens", "trunk", "window",
    )  # fmt: skip

    def __init__(self, pool: BlockPool, window: Window, tokens: Tokens, table: BlockTable) -> None:
        self._pool = pool
        self.window = window
        self.tokens = tokens
        self.table = table
        self.computed = 0  # leading tokens whose keys and values the blocks hold
        self.cuts = 0  # times that the window has been cut
        self.trunk: Sequence | None = None  # see `branch`
        self._waits_for_trunk = False  # its next rows read what the trunk's rows write
        self._tentative = 0  # trailing tokens that have not been accepted
        self._published = 0  # leading blocks that the prefix cache has been told of
        self._writable_until = 0  # positions below this need no new block and no copy

    @classmethod
    def of_prompt(cls, pool: BlockPool, window: Window, prompt: list[int]) -> Self:
        tokens = Tokens(pool.new_salt())
        tokens.extend(window.cut(prompt) if len(prompt) > window.size else prompt)
        return cls(pool, window, tokens, BlockTable(pool))

    def fork(self) -> Self:
        """Shares the past. A block is copied only when one of its holders writes to it."""
        twin = self._copy_with(self.table.fork())
        twin.computed = self.computed
        twin._published = self._published
        self._writable_until = 0
        return twin

    def branch(self, token: int, position: int | None = None) -> Self:
        """A fork that ends in this token, and can run in the same step as this one, its trunk.

        The token follows the trunk's last, or stands instead of its tentative one at `position`.
        The trunk has yet to get its blocks for that step, so sharing waits for `follow_trunk`.
        """
        twin = self._copy_with(BlockTable(self._pool))
        if position is not None:
            twin.truncate(position)
        twin.append(token)
        twin.trunk = self
        return twin

    def _copy_with(self, table: BlockTable) -> Self:
        twin = type(self)(self._pool, self.window, self.tokens.fork(), table)
        twin.cuts = self.cuts
        twin._tentative = self._tentative
        return twin

    def follow_trunk(self) -> None:
        """Share the trunk's blocks, unless it has fallen behind by losing its cache."""
        trunk = self.trunk
        assert trunk
        self.trunk = None
        shared = self.tokens.length - 1
        if trunk.computed >= shared:
            self.table = trunk.table.fork()
            self.table.truncate(blocks_for(shared))
            self.computed = shared
            self._published = trunk._published
            self._waits_for_trunk = True
            trunk._writable_until = 0

    def swap(self, branch: Self) -> None:
        """Trade tokens and blocks with one of its branches, once that has run."""
        for name in ("tokens", "table", "computed", "_tentative", "_published"):
            own = getattr(self, name)
            setattr(self, name, getattr(branch, name))
            setattr(branch, name, own)
        self._writable_until = branch._writable_until = 0

    # The tokens.

    @property
    def room(self) -> int:
        """How many tokens can be added before the window has to be cut."""
        return self.window.size - self.tokens.length

    def append(self, token: int) -> None:
        """The token is tentative until `accept`: a draft token, or one candidate among several."""
        if self.tokens.length == self.window.size:
            self.cut()
        self.tokens.append(token)
        self._tentative += 1

    def accept(self) -> None:
        """All the tokens are here to stay, and the real model wrote what is computed of them."""
        self._tentative = 0
        if self.computed // BLOCK_TOKENS > self._published:
            self.publish()

    def truncate(self, length: int) -> None:
        self._tentative = max(0, self._tentative - (self.tokens.length - length))
        self.tokens.truncate(length)
        self.rewind(length)

    def cut(self) -> None:
        """Drop the older half of a full window."""
        # From a block's start, so that the old window's blocks stay whole for the prefix cache.
        unmoved_blocks = self.window.pinned // BLOCK_TOKENS
        if self.cuts:  # a window that began in the middle of a text is no prompt's prefix
            for block in self.table.blocks[unmoved_blocks:]:
                self._pool.unpublish(block)
        self.rewind(unmoved_blocks * BLOCK_TOKENS)
        kept = self.window.cut(self.tokens.between(0, self.tokens.length))
        self.tokens.truncate(self.window.pinned)
        self.tokens.extend(kept[self.window.pinned :])
        self._tentative = min(self._tentative, len(kept))
        self.cuts += 1

    # The blocks.

    def rewind(self, position: int) -> None:
        """Forget the keys and values from this position on. The tokens stay."""
        if position < self.computed:
            self.computed = position
            self.table.truncate(blocks_for(position))
            self._published = min(self._published, position // BLOCK_TOKENS)
            self._writable_until = 0
            self._waits_for_trunk = False

    def claim(self, count: int, and_next: bool) -> int | None:
        """Take the blocks for `count` more tokens, which from now on count as computed.

        With `and_next`, also for the token after those, which a GPU runs ahead of being asked.
        Returns a `Segment.origin`, or None, with nothing taken, if the pool has too few blocks.
        """
        end = self.computed + count + and_next
        if end <= self._writable_until:
            self.computed += count
            return NO_ORIGIN
        pool = self._pool
        table = self.table
        new_blocks = blocks_for(min(end, self.window.size)) - len(table.blocks)
        writes_last_block = self.computed < len(table.blocks) * BLOCK_TOKENS
        must_copy = writes_last_block and table.shares_last_block
        if new_blocks + must_copy > pool.available:
            return None

        # An origin keeps a step's rows in order, so a branch has one even with nothing to copy.
        origin = table.blocks[-1] if must_copy or self._waits_for_trunk else NO_ORIGIN
        if must_copy:
            table.truncate(len(table.blocks) - 1)
            table.append(pool.allocate())
        elif writes_last_block:
            pool.unpublish(table.blocks[-1])
        for _ in range(new_blocks):
            table.append(pool.allocate())
        self.computed += count
        self._waits_for_trunk = False
        self._writable_until = len(table.blocks) * BLOCK_TOKENS
        return origin

    def missing_blocks(self, reusable_tokens: int) -> int:
        """About how many of the pool's available blocks it takes to compute all the tokens.

        A block among the first `reusable_tokens` costs nothing if another sequence holds it.
        """

        def is_missing(index: int) -> bool:
            block = self._pool.find(self.tokens.pages[index].hash)
            return block is None or not self._pool.reference_count(block)

        own = len(self.table.blocks)
        reusable = range(own, reusable_tokens // BLOCK_TOKENS)
        shared = bisect_left(reusable, True, key=is_missing)
        return max(0, blocks_for(self.tokens.length) - own - shared)

    # The prefix cache.

    def reuse_prefix(self, reusable_tokens: int) -> bytes | None:
        """Take published blocks in place of computing them, within the first `reusable_tokens`.

        Returns the hash of the next block that would have served, had it been published.
        """
        if self.computed != len(self.table.blocks) * BLOCK_TOKENS:
            return None
        while self.computed + BLOCK_TOKENS <= reusable_tokens:
            prefix_hash = self.tokens.pages[self.computed // BLOCK_TOKENS].hash
            block = self._pool.find(prefix_hash)
            if block is None:
                return prefix_hash
            self._pool.hold(block)
            self.table.append(block)
            self.computed += BLOCK_TOKENS
        return None

    def _publishable_blocks(self) -> int:
        accepted = self.tokens.length - self._tentative
        return min(self.computed, accepted) // BLOCK_TOKENS

    def hashes_from(self, position: int) -> list[bytes]:
        """Of the blocks that `publish` would publish, from the one that holds this position."""
        pages = self.tokens.pages[position // BLOCK_TOKENS : self._publishable_blocks()]
        return [page.hash for page in pages]

    def publish(self) -> None:
        """Offer the full blocks of accepted tokens to others. Never call it after a draft step."""
        while self._published < self._publishable_blocks():
            index = self._published
            self._published += 1
            self._pool.publish(self.table.blocks[index], self.tokens.pages[index].hash, index + 1)
