"""The songs of a run: those to train on, and those that are held out to measure it."""

import hashlib
import logging
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpengine.errors import InputError
from mpengine.options.training import Recipe
from mpengine.text.tokenizer import Tokenizer
from mpengine.training.corpus import Document, read_corpus
from mpengine.training.corpus.duplicates import find_duplicates
from mpengine.training.examples import (
    ExampleStream,
    Passage,
    Spelling,
    Variety,
    cut_into_passages,
    plain_example,
)

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 300  # more would measure little better, and slow every measurement
_LEAST_TO_HOLD_OUT = 10  # passages. With fewer, none can be spared
_SAMPLED_FOR_LENGTH = 200
_RUN_TOKEN_SHARE = 0.035  # of a whole model's tokens, in examples that run through several songs

_log = logging.getLogger(__name__)


class Songs:
    """As they were read, before any vocabulary is known."""

    def __init__(self, recipe: Recipe) -> None:
        if not recipe.data:
            raise InputError("name the songs to train on with --data")
        self.files: list[Path] = []
        self.training = self._read(recipe.data, recipe)
        self.held_out = self._read(recipe.held_out, recipe) if recipe.held_out else []
        if self.held_out:
            self._drop_held_out()

    def _read(self, paths: Sequence[str], recipe: Recipe) -> list[Document]:
        corpus = read_corpus(paths, recipe.encoding, recipe.text_field)
        for line in corpus.report():
            _log.info("%s", line)
        self.files += corpus.files
        return corpus.documents

    def _drop_held_out(self) -> None:
        duplicates = find_duplicates([song.text for song in self.held_out + self.training])
        numbered = enumerate(self.training, start=len(self.held_out))
        kept = [song for index, song in numbered if index not in duplicates]
        if not kept:
            raise InputError("every song of the data is also among those held out")
        if len(kept) < len(self.training):
            _log.info("not training on %d songs that are held out", len(self.training) - len(kept))
        self.training = kept

    def texts(self) -> Iterator[str]:
        """All that a model is shown in training. What is only held out adds no characters."""
        for song in self.training:
            yield "".join([song.text, song.title, song.tune, *song.themes])

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for song in [*self.training, None, *self.held_out]:
            digest.update(repr(song and tuple(song)).encode())
        return digest.hexdigest()


class Dataset:
    def __init__(
        self, songs: Songs, tokenizer: Tokenizer, most_tokens: int, recipe: Recipe
    ) -> None:
        self.seed = recipe.seed
        self.tunes = {song.tune for song in songs.training if song.tune}
        spelling = spelling_of(tokenizer)

        def cut(documents: list[Document]) -> list[Passage]:
            return [
                part
                for song in documents
                for part in cut_into_passages(song, spelling, most_tokens)
            ]

        passages = cut(songs.training)
        held_out = cut(songs.held_out)
        rng = random.Random(recipe.seed)
        if not held_out:
            passages, held_out = _hold_out(passages, rng)
        self.passage_count = len(passages)
        self.held_out = [plain_example(passage, spelling) for passage in held_out]

        sample = rng.sample(passages, min(len(passages), _SAMPLED_FOR_LENGTH))
        self.mean_tokens = statistics.fmean(len(plain_example(x, spelling).tokens) for x in sample)
        runs = 0.0 if recipe.lora_rank else _RUN_TOKEN_SHARE * self.mean_tokens / most_tokens
        variety = Variety(recipe.theme_share, recipe.infill_share, runs)
        self.stream = ExampleStream(passages, spelling, variety, most_tokens, recipe.seed)


def spelling_of(tokenizer: Tokenizer) -> Spelling:
    def following(text: str) -> list[int]:
        return tokenizer.encode_piece(text).ids

    def opening(text: str) -> list[int]:
        """As a prompt is encoded, unless that would take some of the song for a special token."""
        ids = tokenizer.encode(text)
        has_special = any(
            tokenizer.added_tokens[t].special for t in tokenizer.added_tokens.keys() & ids
        )
        return following(text) if has_special else ids

    return Spelling(opening, following, tokenizer.start_ids, min(tokenizer.end_ids))


def _hold_out(passages: list[Passage], rng: random.Random) -> tuple[list[Passage], list[Passage]]:
    """Those to train on, and those to measure on."""
    if len(passages) < _LEAST_TO_HOLD_OUT:
        _log.info("too few songs to hold any out, so the last weights are kept")
        return passages, []
    count = min(round(len(passages) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    chosen = set(rng.sample(range(len(passages)), count))
    kept = [passage for index, passage in enumerate(passages) if index not in chosen]
    return kept, [passages[index] for index in sorted(chosen)]
