"""Encoding text that follows other text, as training and the forms do."""

import pytest

from mpengine.text.families import load_tokenizer
from tests.text.vocabularies import VOCABULARIES, random_texts, train_sentencepiece


@pytest.fixture(scope="module", params=VOCABULARIES)
def tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    VOCABULARIES[request.param](folder)
    return load_tokenizer(folder)


def test_a_piece_gets_no_space_before_it(tokenizer):
    ids = [
        token for piece in ("春江", "花月夜", "。") for token in tokenizer.encode_piece(piece).ids
    ]
    assert b"".join(map(tokenizer.piece, ids)).decode() == "春江花月夜。"
    assert tokenizer.encode_piece("").ids == []


def test_the_name_of_a_special_token_is_only_text_in_a_piece(tokenizer):
    special = {
        token: added.content for token, added in tokenizer.added_tokens.items() if added.special
    }
    assert tokenizer.end_ids <= special.keys()
    ids = tokenizer.encode_piece("".join(special.values())).ids
    assert not (set(ids) - {tokenizer.unknown_id}) & special.keys()


@pytest.mark.parametrize("kind", ["chat", "llama", "prepending", "sentencepiece"])
def test_any_piece_is_spelled_exactly_by_a_vocabulary_with_bytes(tmp_path, kind):
    VOCABULARIES[kind](tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    for text in random_texts(200, "</s>", "<|im_end|>", "<|endoftext|>"):
        assert b"".join(map(tokenizer.piece, tokenizer.encode_piece(text).ids)).decode() == text


def test_a_name_that_sentencepiece_has_as_a_piece_is_text_too(tmp_path):
    train_sentencepiece(tmp_path, user_defined_symbols=["<|im_end|>"])
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.decode(tokenizer.encode_piece("春<|im_end|>").ids) == "春<|im_end|>"
