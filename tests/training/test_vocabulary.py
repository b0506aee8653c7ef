"""Vocabularies grown to fit the data, and their files as transformers and we read them."""

import pytest
import tokenizers
import torch
from transformers import AutoTokenizer

from mpengine.checkpoint.locate import BUNDLED
from mpengine.text.families import fit_to_model, load_tokenizer
from mpengine.text.layout import MARKS
from mpengine.text.saving import save_tokenizer
from mpengine.training.vocabulary import character_vocabulary, grow_vocabulary
from tests.support import character_tokenizer
from tests.text.vocabularies import VOCABULARIES, change_json, random_texts

SONG = "[副歌]\n東風 吹到 2027 年\noh my baby 别走…\n\n사랑해 🎵 the rain\n"
MODERN_SONG = SONG + "I don't care，OK？  Café\n"
# transformers needs protobuf for a SentencePiece file, and does not give CPM's ids.
READ_BY_TRANSFORMERS = VOCABULARIES.keys() - {"sentencepiece", "no bytes", "cpm"}


def small_tokenizer(kind, folder):
    VOCABULARIES[kind](folder)
    return load_tokenizer(folder)


def saved(tokenizer, folder):
    folder.mkdir()
    save_tokenizer(tokenizer, folder)
    return folder


def spelled(tokenizer, text):
    ids, unknown = tokenizer.encode_piece(text)
    assert not unknown
    return b"".join(map(tokenizer.piece, ids, [None, *ids])).decode()


def assert_files_read_alike(tokenizer, folder, by_transformers=True):
    again = load_tokenizer(saved(tokenizer, folder))
    for name in ("size", "start_ids", "end_ids", "newline_id", "line_id", "reserved_ids"):
        assert getattr(again, name) == getattr(tokenizer, name), name
    assert again.settings.chat_template == tokenizer.settings.chat_template
    texts = [SONG, *random_texts(60, *SONG, *MARKS)]
    expected = list(map(tokenizer.encode, texts))
    assert list(map(again.encode, texts)) == expected
    if by_transformers:
        theirs = AutoTokenizer.from_pretrained(folder)
        assert [theirs.encode(text, add_special_tokens=False) for text in texts] == expected
        assert len(theirs) == tokenizer.size
        assert theirs.encode("春")[: len(tokenizer.start_ids)] == tokenizer.start_ids
        assert theirs.chat_template == tokenizer.settings.chat_template


@pytest.mark.parametrize("kind", VOCABULARIES)
def test_every_family_spells_the_data_and_keeps_its_old_ids(tmp_path, kind):
    base = small_tokenizer(kind, tmp_path)
    before = (base.size, base.encode(SONG), base.encode("春江花月夜"))
    growth = grow_vocabulary(base, [SONG])
    grown = growth.tokenizer
    text = SONG + MARKS.replace("，", "")  # which CPM writes as a plain comma
    assert spelled(grown, text) == text
    assert (base.size, base.encode(SONG), grown.encode("春江花月夜")) == before
    assert list(growth.seeds) == list(range(base.size, grown.size))
    assert all(seeds and max(seeds) < base.size for seeds in growth.seeds.values())
    assert bool(growth.characters) == (kind in ("characters", "no bytes", "bert", "cpm"))
    assert_files_read_alike(grown, tmp_path / "saved", kind in READ_BY_TRANSFORMERS)
    assert not grow_vocabulary(load_tokenizer(tmp_path / "saved"), [SONG]).characters


def test_modern_lyrics_come_back_whole_from_the_bundled_vocabulary(tmp_path):
    base = load_tokenizer(BUNDLED)
    growth = grow_vocabulary(base, MODERN_SONG.splitlines())
    assert growth.tokenizer.decode(growth.tokenizer.encode(MODERN_SONG)) == MODERN_SONG
    assert growth.seeds == grow_vocabulary(base, reversed(MODERN_SONG.splitlines())).seeds
    letters = [growth.seeds[growth.tokenizer.find(letter)] for letter in "abcdehimnorty"]
    assert len(set(map(frozenset, letters))) == len(letters)
    assert_files_read_alike(growth.tokenizer, tmp_path / "saved")
    theirs = AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert theirs.decode(theirs.encode(MODERN_SONG), skip_special_tokens=True) == MODERN_SONG
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "saved" / "tokenizer.json"))
    assert library.encode(MODERN_SONG).ids == theirs.encode(MODERN_SONG)


@pytest.mark.parametrize("name", ["bert-chinese", "cpm-tokenizer", "qwen-tokenizer"])
def test_real_vocabularies_grow_only_by_what_they_lose(tmp_path, data, name):
    growth = grow_vocabulary(load_tokenizer(data / name), [MODERN_SONG, "𠮷"])
    assert not set(growth.characters) & set("OK，？春")
    assert ("𠮷" in growth.characters) == (name != "qwen-tokenizer")
    assert ("\n" in growth.characters) == (name == "bert-chinese")
    assert spelled(growth.tokenizer, "𠮷 春\n\n風") == "𠮷 春\n\n風"
    assert_files_read_alike(growth.tokenizer, tmp_path / "saved", name != "cpm-tokenizer")


def test_a_new_row_starts_from_the_characters_other_form(tmp_path):
    base = small_tokenizer("characters", tmp_path)
    growth = grow_vocabulary(base, ["風Ａb"])
    matrix = torch.randn(base.size, 4).half()
    extended = growth.extend(matrix)
    assert torch.equal(extended[: base.size], matrix)
    for new, old in ("風风", "Ａa"):
        assert torch.equal(extended[growth.tokenizer.find(new)], matrix[base.find(old)])


def test_spare_rows_are_used_and_a_token_that_had_no_row_gets_one(tmp_path):
    library = character_tokenizer()
    rows = library.get_vocab_size()
    library.add_special_tokens(["<pad>"])
    library.save(str(tmp_path / "tokenizer.json"))
    base = load_tokenizer(tmp_path)
    fit_to_model(base, rows)
    growth = grow_vocabulary(base, ["風"])
    assert growth.tokenizer.find("<pad>") == rows == min(growth.seeds)
    assert len(growth.extend(torch.ones(rows, 2))) == rows + 1 + len(growth.characters)
    assert growth.extend(torch.ones(rows, 2)).all()
    assert growth.vocab_size(rows + 64) == rows + 64


def test_a_word_listed_twice_does_not_shift_the_new_ids(tmp_path):
    VOCABULARIES["bert"](tmp_path)
    with (tmp_path / "vocab.txt").open("a") as file:
        file.write("春\n末\n")
    grown = grow_vocabulary(load_tokenizer(tmp_path), [SONG]).tokenizer
    assert spelled(grown, "春末\n風") == "春末\n風"
    assert_files_read_alike(grown, tmp_path / "saved")


def test_roles_given_for_training_stay_with_the_model(tmp_path):
    base = small_tokenizer("bert", tmp_path)
    base.assign_roles("[MASK]", "[CLS]", "[SEP]")
    growth = grow_vocabulary(base, [SONG])
    assert "\n" not in growth.characters
    assert_files_read_alike(growth.tokenizer, tmp_path / "saved", by_transformers=False)


def test_a_vocabulary_with_no_end_and_no_unknown_token_gets_what_it_needs(tmp_path):
    library = tokenizers.Tokenizer(tokenizers.models.BPE({"春": 0, "风": 1}, []))
    library.save(str(tmp_path / "tokenizer.json"))
    grown = grow_vocabulary(load_tokenizer(tmp_path), ["春雨"]).tokenizer
    assert grown.end_ids == {grown.size - 1}
    assert spelled(grown, "春雨\n") == "春雨\n"
    assert_files_read_alike(grown, tmp_path / "saved")


def test_a_vocabulary_of_whole_words_gains_words_and_keeps_its_own_whole(tmp_path):
    names = ["[UNK]", "</s>", "春风", "明月", "north"]
    model = tokenizers.models.WordLevel({name: id for id, name in enumerate(names)}, "[UNK]")
    library = tokenizers.Tokenizer(model)
    library.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    library.save(str(tmp_path / "tokenizer.json"))
    text = "《春风》\n明月 月 秋雨\nno north"
    grown = grow_vocabulary(load_tokenizer(tmp_path), [text]).tokenizer
    assert spelled(grown, text) == "《春风》\n明月月秋雨\nno north"
    assert grown.encode("春风 明月 north") == [2, 3, 4]
    assert_files_read_alike(grown, tmp_path / "saved")


def test_settings_from_older_files_are_kept(tmp_path):
    VOCABULARIES["merges"](tmp_path)
    end = {"content": "<|endoftext|>", "lstrip": False}
    change_json(
        tmp_path / "special_tokens_map.json", eos_token=end, additional_special_tokens=["<x>"]
    )
    change_json(tmp_path / "added_tokens.json", **{"<x>": 300})
    assert_files_read_alike(load_tokenizer(tmp_path), tmp_path / "saved")
    assert AutoTokenizer.from_pretrained(tmp_path / "saved").encode("<x>") == [300]


def test_a_character_vocabulary_spells_its_data_and_the_layout(tmp_path):
    tokenizer = character_vocabulary([MODERN_SONG])
    assert tokenizer.size == len(set(MODERN_SONG + MARKS)) + 2
    assert tokenizer.decode(tokenizer.encode(MODERN_SONG + MARKS)) == MODERN_SONG + MARKS
    assert (tokenizer.start_ids, tokenizer.end_ids) == ([0], {0})
    assert_files_read_alike(tokenizer, tmp_path / "saved")
