"""Causal attention within each song of a packed batch.

Every other operator takes the rows as they are, without padding. Attention needs rectangles, so
neighbouring songs of about the same length are padded into one. The padding comes after a song,
where the causal mask already hides it.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from mpengine.training.batches import positions_in

_LEAST_FILL = 0.8  # a song that is shorter than this share of a rectangle starts another
_LENGTH_STEP = 8  # few distinct shapes, since a CPU prepares its product anew for each
MOST_PLAIN_LENGTH = 384  # past this the scores outgrow the cache, and the fused kernel wins
# Not cuDNN's, which would build a plan for each new shape.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _Shuffle(NamedTuple):
    """A move of head vectors from one order to another, in which padding may come or go."""

    sources: Tensor  # for each vector of the result
    places: Tensor  # for each vector of the input: where it goes
    dropped: Tensor  # the vectors of the input that go nowhere


class _Rectangles(NamedTuple):
    shapes: list[tuple[int, int, int]]  # of each: songs, heads, and the padded length
    pad: _Shuffle  # from [rows, heads] to the rectangles, one after another
    unpad: _Shuffle


def attend_within_songs(
    queries: Tensor, keys: Tensor, values: Tensor, lengths: tuple[int, ...], scale: float
) -> Tensor:
    """Each is [rows, heads, head size], and so is the result."""
    rectangles = _find_rectangles(lengths, queries.shape[1], queries.device)
    sizes = [songs * heads * length for songs, heads, length in rectangles.shapes]

    def pad(x: Tensor) -> list[Tensor]:
        parts = _Shuffled.apply(x.flatten(0, 1), rectangles.pad).split(sizes)
        return list(map(torch.unflatten, parts, [0] * len(parts), rectangles.shapes))

    with sdpa_kernel(_BACKENDS):
        attended = [
            _causal_attention(*rectangle, scale).flatten(0, 2)
            for rectangle in zip(pad(queries), pad(keys), pad(values), strict=True)
        ]
    return _Shuffled.apply(torch.cat(attended), rectangles.unpad).view(queries.shape)


@lru_cache(maxsize=2)
def _find_rectangles(lengths: tuple[int, ...], heads: int, device: torch.device) -> _Rectangles:
    """Best with the longest songs first."""
    shapes: list[tuple[int, int, int]] = []
    starts = []  # of each song's first head, in the rectangles
    widths = []
    start = 0
    for length in lengths:
        padded = -(-length // _LENGTH_STEP) * _LENGTH_STEP
        songs, _, width = shapes[-1] if shapes else (0, 0, 0)
        if _LEAST_FILL * width <= padded <= width:
            shapes[-1] = (songs + 1, heads, width)
        else:
            width = padded
            shapes.append((1, heads, width))
        starts.append(start)
        widths.append(width)
        start += heads * width

    row_starts = torch.from_numpy(np.repeat(starts, lengths) + positions_in(lengths)).to(device)
    row_widths = torch.from_numpy(np.repeat(widths, lengths)).to(device)
    head_offsets = row_widths[:, None] * torch.arange(heads, device=device)
    places = (row_starts[:, None] + head_offsets).flatten()
    sources = places.new_full((start,), -1)
    sources[places] = torch.arange(len(places), device=device)
    padding = (sources < 0).nonzero()[:, 0]
    sources[padding] = 0  # any finite values will do
    pad = _Shuffle(sources, places, dropped=padding[:0])
    return _Rectangles(shapes, pad, _Shuffle(places, sources, dropped=padding))


class _Shuffled(torch.autograd.Function):
    """Indexing whose gradient is a gather too. Autograd's own would add row by row, and slowly."""

    @staticmethod
    def forward(context: Any, x: Tensor, shuffle: _Shuffle) -> Tensor:
        context.shuffle = shuffle
        return x.index_select(0, shuffle.sources)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gathered = gradient.index_select(0, context.shuffle.places)
        return gathered.index_fill_(0, context.shuffle.dropped, 0), None


def _causal_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Each is [songs, heads, length, head size]."""
    length = queries.shape[2]
    dtype = values.dtype
    if not (queries.is_cpu and dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=True, scale=scale
        )
    # On a CPU, the fused kernel's backward pass is several times slower in bf16 than in fp32.
    if length > MOST_PLAIN_LENGTH:
        return _causal_attention(queries.float(), keys.float(), values.float(), scale).to(dtype)
    songs_and_heads = queries.shape[:2]
    scores = torch.baddbmm(
        _causal_mask(length), queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=scale
    )
    return (scores.softmax(2) @ values.flatten(0, 1)).unflatten(0, songs_and_heads)


@lru_cache
def _causal_mask(length: int) -> Tensor:
    return torch.full((length, length), -torch.inf, dtype=torch.bfloat16).triu(1)
