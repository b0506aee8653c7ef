"""From a vocabulary's files to a `tokenizers` pipeline that gives the ids of transformers."""

from pathlib import Path

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from mpengine.errors import InputError
from mpengine.text.library import USUAL_END_TOKENS
from mpengine.text.settings import TokenizerSettings

# Where Qwen splits a text before it merges pairs. This is part of the vocabulary's definition.
_QWEN_WORD = "|".join(
    [
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",  # an English contraction
        r"[^\r\n\p{L}\p{N}]?\p{L}+",  # letters, with the one space or mark before them
        r"\p{N}",  # a single digit
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",  # marks, with the line breaks after them
        r"\s*[\r\n]+",
        r"\s+(?!\S)",  # spaces, except the one that opens the next word
        r"\s+",
    ]
)


def is_qwen(settings: TokenizerSettings) -> bool:
    return settings.tokenizer_class == "Qwen2Tokenizer" or settings.model_type.startswith("qwen")


def has_llama_spaces(settings: TokenizerSettings, has_byte_fallback: bool) -> bool:
    """Whether transformers replaces a tokenizer.json's own rule for spaces with Llama's."""
    # For Mistral it takes the file as it is, although the settings name Llama's class.
    is_llama = settings.tokenizer_class == "LlamaTokenizer" and settings.model_type != "mistral"
    return is_llama and has_byte_fallback


def read_tokenizer_json(path: Path, settings: TokenizerSettings) -> tokenizers.Tokenizer:
    library = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
    library.no_truncation()
    library.no_padding()
    if has_llama_spaces(settings, getattr(library.model, "byte_fallback", False)):
        _place_spaces_as_llama(library, settings)
    return library


def read_byte_pairs(path: Path, settings: TokenizerSettings) -> tokenizers.Tokenizer:
    """A vocab.json with the merges.txt beside it, as GPT-2 and Qwen have."""
    merges = path.with_name("merges.txt")
    if not merges.exists():
        raise InputError(f"{path} needs a merges.txt beside it")
    library = tokenizers.Tokenizer(models.BPE.from_file(str(path), str(merges)))
    library.decoder = decoders.ByteLevel()

    to_bytes = pre_tokenizers.ByteLevel(
        add_prefix_space=bool(settings.options.get("add_prefix_space")),
        use_regex=not is_qwen(settings),  # GPT-2's own way to split
    )
    if is_qwen(settings):
        library.normalizer = normalizers.NFC()
        to_words = pre_tokenizers.Split(Regex(_QWEN_WORD), "isolated")
        library.pre_tokenizer = pre_tokenizers.Sequence([to_words, to_bytes])
    else:
        library.pre_tokenizer = to_bytes
        # Not for Qwen, whose vocabulary holds </s> as ordinary text.
        ends = [token for token in USUAL_END_TOKENS if library.token_to_id(token) is not None]
        library.add_special_tokens(ends)
    return library


def _place_spaces_as_llama(library: tokenizers.Tokenizer, settings: TokenizerSettings) -> None:
    """Older files put a space after each special token too, which only `legacy` settings keep."""
    adds_prefix_space = settings.options.get("add_prefix_space")
    if adds_prefix_space is None:
        first_token = library.encode("a", add_special_tokens=False).tokens[0]
        adds_prefix_space = first_token.startswith("▁")

    scheme = "never"
    decoding = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if adds_prefix_space:
        scheme = "always" if settings.options.get("legacy") else "first"
        decoding.append(decoders.Strip(" ", left=1))
    library.normalizer = None
    library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    library.decoder = decoders.Sequence(decoding)
