import pytest

from tests.lyrics.cases import HAN
from tests.lyrics.vocabularies import (
    EVERYDAY,
    QWEN_ROWS,
    Vocabulary,
    save_byte_pairs_like_qwens,
    save_pieces_like_llamas,
    save_word_pieces,
)
from tests.support import character_tokenizer


@pytest.fixture(scope="session")
def qwen(data):
    return Vocabulary(data / "qwen-tokenizer", QWEN_ROWS)


@pytest.fixture(scope="session")
def byte_pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("byte_pairs")
    save_byte_pairs_like_qwens(folder)
    return Vocabulary(folder)


@pytest.fixture(scope="session")
def pieces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    save_pieces_like_llamas(folder)
    return Vocabulary(folder)


@pytest.fixture(scope="session")
def characters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("characters")
    character_tokenizer("\n，。" + HAN).save(str(folder / "tokenizer.json"))
    return Vocabulary(folder)


@pytest.fixture(scope="session")
def everyday(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everyday")
    character_tokenizer("\n，。、[]" + EVERYDAY).save(str(folder / "tokenizer.json"))
    return Vocabulary(folder)


@pytest.fixture(scope="session")
def word_pieces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("word_pieces")
    save_word_pieces(folder)
    return Vocabulary(folder)


@pytest.fixture
def vocabulary(request):
    return request.getfixturevalue(request.param)
