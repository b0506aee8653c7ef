"""From songs to each step's examples. They depend only on the seed and the step's number."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mpengine.kernels.interface import Ids
from mpengine.training.batches import NO_TARGET, Example
from mpengine.training.corpus import Document
from mpengine.training.showing import Piece, draw_gaps, draw_header

type Encode = Callable[[str], list[int]]


class Spelling(NamedTuple):
    """How a vocabulary spells a song."""

    opening: Encode  # the text with which an example opens
    following: Encode  # a text that follows other text
    start_ids: list[int]
    end_id: int


class Passage(NamedTuple):
    """A song, or as much of a long text as an example can hold."""

    song: Document  # with the passage as its text
    is_last: bool = True  # only then is the model taught to end


class Variety(NamedTuple):
    """The share of the examples that is shown in each way."""

    themes: float = 0.0
    gaps: float = 0.0
    # Followed by other songs up to the greatest length. A model that has never seen the late
    # positions, or a song after the end of another, could not generate without end.
    runs: float = 0.0


def cut_into_passages(song: Document, spelling: Spelling, most_tokens: int) -> list[Passage]:
    """Between lines, wherever the lines are short enough."""
    room = most_tokens - max(len(spelling.start_ids), 1)
    if len(song.text.encode()) < room or len(spelling.opening(song.text)) <= room:
        return [Passage(song)]
    texts = [""]
    used = 0
    for line in song.text.splitlines(keepends=True):
        for part, size in _parts_that_fit(line, spelling.opening, room):
            if used + size > room:
                texts.append("")
                used = 0
            texts[-1] += part
            used += size
    passages = [Passage(song._replace(text=texts[0]), is_last=False)]
    passages += [Passage(song._replace(text=text, title=""), is_last=False) for text in texts[1:]]
    passages[-1] = passages[-1]._replace(is_last=True)
    return passages


def _parts_that_fit(text: str, encode: Encode, room: int) -> Iterator[tuple[str, int]]:
    """Each with its number of tokens."""
    size = len(encode(text))
    if size <= room or len(text) == 1:
        yield text, size
        return
    step = max(1, len(text) // (size // room + 1))
    for start in range(0, len(text), step):
        yield from _parts_that_fit(text[start : start + step], encode, room)


def make_example(pieces: list[Piece], is_last: bool, spelling: Spelling) -> Example:
    ids = list(spelling.start_ids)
    if not ids and pieces[0].is_taught:  # as an empty prompt does, begin where a text has ended
        ids.append(spelling.end_id)
    targets = [NO_TARGET] * len(ids)
    encode = spelling.opening
    for piece in pieces:
        if piece.text:
            piece_ids = encode(piece.text)
            ids += piece_ids
            targets += piece_ids if piece.is_taught else [NO_TARGET] * len(piece_ids)
            encode = spelling.following
    if is_last:
        ids.append(spelling.end_id)
        targets.append(spelling.end_id)
    return Example(ids[:-1], targets[1:])


def plain_example(passage: Passage, spelling: Spelling) -> Example:
    return make_example([Piece(passage.song.text, True)], passage.is_last, spelling)


class ExampleStream:
    """Endless epochs, each in an order of its own, with each song shown anew every time."""

    def __init__(
        self,
        passages: Sequence[Passage],
        spelling: Spelling,
        variety: Variety,
        most_tokens: int,
        seed: int,
    ) -> None:
        self._passages = passages
        self._spelling = spelling
        self._variety = variety
        self._most_tokens = most_tokens
        self._seed = seed
        self._repeats = np.array([passage.song.repeats for passage in passages])
        self.epoch_size = max(1, round(self._repeats.sum()))
        self._order = lru_cache(maxsize=2)(self._draw_order)

    def take(self, start: int, count: int) -> list[Example]:
        return [self._example(number) for number in range(start, start + count)]

    def _draw_order(self, epoch: int) -> Ids:
        """Evenly spaced points on the repeats, so a passage with 2.5 of them comes 2 or 3 times."""
        rng = np.random.default_rng([self._seed, epoch])
        shuffled = rng.permutation(len(self._passages))
        ends = self._repeats[shuffled].cumsum()
        points = (np.arange(self.epoch_size) + 0.5) * ends[-1] / self.epoch_size
        return rng.permutation(shuffled[ends.searchsorted(points)])

    def _example(self, number: int) -> Example:
        epoch, index = divmod(number, self.epoch_size)
        order = self._order(epoch)
        rng = random.Random(f"{self._seed} {number}")
        example = self._show(self._passages[order[index]], rng)
        if rng.random() < self._variety.runs:
            while len(example.tokens) < self._most_tokens:
                following = self._show(self._passages[order[rng.randrange(len(order))]], rng)
                example = Example(
                    example.tokens + following.tokens, example.targets + following.targets
                )
        return Example(example.tokens[: self._most_tokens], example.targets[: self._most_tokens])

    def _show(self, passage: Passage, rng: random.Random) -> Example:
        song = passage.song
        pieces = draw_header(song, self._variety.themes, rng)
        has_gaps = rng.random() < self._variety.gaps
        pieces += draw_gaps(song.text, rng) if has_gaps else [Piece(song.text, True)]
        example = make_example(pieces, passage.is_last, self._spelling)
        if len(example.tokens) > self._most_tokens:  # the song itself comes first
            return plain_example(passage, self._spelling)
        return example
