"""How each kernel's work is cut into programs, sized for an H100."""

from triton import cdiv, next_power_of_2

from mpengine.kernels.interface import MOST_LISTED

PROGRAMS = 264  # two for each multiprocessor


def for_one_row(outputs: int, inputs: int, weight_bytes: int) -> tuple[int, int]:
    """Outputs and warps of a program."""
    warps = min(16, next_power_of_2(cdiv(inputs, 1280)))
    return 4, warps


def for_few_rows(rows: int, outputs: int, inputs: int) -> tuple[int, int, int, int, int, int]:
    """A tile's rows, outputs and inputs; splits of the inputs; inputs to prefetch; stages."""
    splits = max(1, min(PROGRAMS // cdiv(outputs, 64), inputs // 256, 8))
    return max(16, next_power_of_2(rows)), 64, 128, splits, 256, 4


def for_attention(heads: int, length: int) -> tuple[int, int, int]:
    """Splits of the past, tokens in a chunk, and warps, given the heads of all rows."""
    return next_power_of_2(max(1, min(length // 64, PROGRAMS // heads))), 64, 4


def for_shortlist(size: int) -> tuple[int, int]:
    """Ids in a block, and warps."""
    return max(MOST_LISTED, min(4096, next_power_of_2(size))), 16
