"""Choosing the tokenizer family by a vocabulary's files, and checking it against the model."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tokenizers import models

from mpengine.checkpoint.locate import locate_tokenizer
from mpengine.checkpoint.weights import Checkpoint
from mpengine.errors import InputError
from mpengine.options import EngineOptions
from mpengine.text.bert import BertTokenizer, read_word_pieces
from mpengine.text.library import LibraryTokenizer
from mpengine.text.pipelines import read_byte_pairs, read_tokenizer_json
from mpengine.text.settings import TokenizerSettings, read_settings
from mpengine.text.tokenizer import Tokenizer

_CPM_FILES = ("chinese_vocab.model", "spiece.model")
# In order of preference. A CPM or UER folder may also hold a tokenizer.json that is not its own.
_VOCABULARY_FILES = (*_CPM_FILES, "vocab.txt", "tokenizer.json", "tokenizer.model", "vocab.json")
_MOST_PADDING = 2048  # embedding rows beyond the vocabulary; Megatron pads to 128 for each shard


def open_tokenizer(checkpoint: Checkpoint, options: EngineOptions) -> Tokenizer:
    """The model's own tokenizer or the one that the options name, checked against the model."""
    path = locate_tokenizer(options.tokenizer) if options.tokenizer else checkpoint.tokenizer_folder
    tokenizer = load_tokenizer(path, checkpoint.end_ids)
    fit_to_model(tokenizer, checkpoint.config.vocab_size)
    tokenizer.assign_roles(options.start_token, options.end_token, options.newline_token)
    return tokenizer


def load_tokenizer(path: Path, config_end_ids: Collection[int] = ()) -> Tokenizer:
    """From a vocabulary's file, or from the preferred one in a folder."""
    file = _preferred_file(path) if path.is_dir() else path
    settings = read_settings(file.parent)
    try:
        load = _load_sentencepiece if file.suffix == ".model" else _load_library
        tokenizer = load(file, settings, config_end_ids)
        tokenizer.source = file
        tokenizer.assign_roles(**settings.recorded_roles)
        return tokenizer
    except InputError:
        raise
    except Exception as error:  # `tokenizers` raises the bare class
        raise InputError(f"{file} is truncated or not a vocabulary ({error!s:.100})") from None


def fit_to_model(tokenizer: Tokenizer, vocab_size: int) -> None:
    """A model may have spare rows, and may lack rows for added tokens, such as one for padding."""
    if not tokenizer.base_size <= vocab_size <= tokenizer.size + _MOST_PADDING:
        raise InputError(
            f"the tokenizer does not fit the model: it has {tokenizer.size} tokens, "
            f"and the model {vocab_size}"
        )
    tokenizer.size = min(tokenizer.size, vocab_size)
    tokenizer.start_ids = [token for token in tokenizer.start_ids if token < vocab_size]
    tokenizer.end_ids = frozenset(token for token in tokenizer.end_ids if token < vocab_size)


def _preferred_file(folder: Path) -> Path:
    files = [folder / name for name in _VOCABULARY_FILES if (folder / name).exists()]
    if not files:
        raise InputError(f"{folder} has no tokenizer files: name their folder with --tokenizer")
    if files[0].name == "vocab.txt":
        # BERT's own tokenizer.json has the same vocabulary, and the added tokens too.
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads((folder / "tokenizer.json").read_bytes())
            if saved["model"]["type"] == "WordPiece":
                return folder / "tokenizer.json"
    return files[0]


def _load_library(
    file: Path, settings: TokenizerSettings, config_end_ids: Collection[int]
) -> Tokenizer:
    if file.suffix != ".json":
        library = read_word_pieces(file, settings)
    elif is_bare_vocabulary(file):
        library = read_byte_pairs(file, settings)
    else:
        library = read_tokenizer_json(file, settings)
    family = BertTokenizer if isinstance(library.model, models.WordPiece) else LibraryTokenizer
    return family(library, settings, config_end_ids)


def is_bare_vocabulary(file: Path) -> bool:
    """Whether a JSON file only maps tokens to ids. It is parsed only if its name does not tell."""
    if file.name in _VOCABULARY_FILES:
        return file.name == "vocab.json"
    return not isinstance(json.loads(file.read_bytes()).get("model"), dict)


def _load_sentencepiece(
    file: Path, settings: TokenizerSettings, config_end_ids: Collection[int]
) -> Tokenizer:
    from sentencepiece import SentencePieceProcessor

    from mpengine.text.pieces import LlamaTokenizer

    model = SentencePieceProcessor(model_file=str(file))
    has_cpm_tokens = model.unk_id() not in model.piece_to_id(["<eod>", "<sep>"])
    if file.name in _CPM_FILES or has_cpm_tokens:
        from mpengine.text.cpm import CpmTokenizer  # jieba is slow to import

        return CpmTokenizer(model, settings, config_end_ids)
    return LlamaTokenizer(model, settings, config_end_ids)
