"""Who holds which block of the KV cache. The ranks hold the contents."""

from mpengine.kernels.interface import BLOCK_TOKENS


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


class BlockPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._holders = [0] * size
        self._free = list(reversed(range(size)))  # a stack, so that unneeded memory stays untouched

    @property
    def used(self) -> int:
        return self.size - len(self._free)

    def take(self) -> int:
        block = self._free.pop()
        self._holders[block] = 1
        return block

    def share(self, blocks: list[int]) -> list[int]:
        for block in blocks:
            self._holders[block] += 1
        return blocks.copy()

    def is_shared(self, block: int) -> bool:
        return self._holders[block] > 1

    def release(self, blocks: list[int]) -> None:
        for block in reversed(blocks):
            self._holders[block] -= 1
            if not self._holders[block]:
                self._free.append(block)
