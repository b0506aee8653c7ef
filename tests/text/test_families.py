"""The tokenizers of Llama-shaped models, each compared with transformers."""

import json
import random
import shutil

import pytest
import tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from mpengine.checkpoint.locate import locate_tokenizer
from mpengine.text.families import load_tokenizer
from mpengine.text.prompt import encode_prompt
from mpengine.text.stream import TextStream
from tests.text.vocabularies import (
    change_json,
    llama_tokenizer,
    random_texts,
    save_prepending_llama,
    train_sentencepiece,
)


def streamed(tokenizer, prompt, ids):
    stream = TextStream(tokenizer, prompt)
    return "".join(stream.write(stream.spell(token)) for token in ids) + stream.flush()


def assert_agree(ours, theirs, *special_tokens):
    for text in random_texts(300, "e\u0301", *special_tokens):
        assert ours.encode(text) == theirs.encode(text, add_special_tokens=False), text
    empty = encode_prompt(ours, "", None, ours.size)
    for text in random_texts(100):
        ids = theirs.encode(text, add_special_tokens=False)
        assert ours.decode(ids) == streamed(ours, empty, ids) == theirs.decode(ids)

    # Any tokens at all, as a model may write them: the stream goes on where the prompt ends.
    rng = random.Random(0)
    prompt = encode_prompt(ours, "the rain", None, ours.size)
    assert prompt.ids == theirs.encode("the rain")
    for _ in range(100):
        ids = [rng.randrange(rng.choice([300, ours.size])) % ours.size for _ in range(12)]
        assert "the rain" + streamed(ours, prompt, ids) == ours.decode(prompt.ids + ids)


def test_qwen_from_its_real_vocabulary_and_merges(data):
    folder = data / "qwen-tokenizer"
    ours = load_tokenizer(folder, [151643])
    assert_agree(ours, AutoTokenizer.from_pretrained(folder), "<|im_start|>", "<tool_call>", "</s>")
    assert (ours.start_ids, ours.end_ids) == ([], {151643, 151645})
    assert ours.forbidden_ids(151936) == list(range(151669, 151936))


def test_qwen_splits_text_in_its_own_way_from_either_set_of_files(tmp_path):
    # Pairs learned with no splitting at all, so that a split in another place gives other ids.
    library = tokenizers.Tokenizer(tokenizers.models.BPE())
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=library.pre_tokenizer.alphabet(), show_progress=False
    )
    library.train_from_iterator(random_texts(300), trainer)
    library.model.save(str(tmp_path))
    added = {
        900: {"content": "<|endoftext|>", "special": True, "normalized": False},
        901: {"content": "<think>", "special": False, "normalized": False},
    }
    change_json(
        tmp_path / "tokenizer_config.json",
        tokenizer_class="Qwen2Tokenizer",
        added_tokens_decoder=added,
    )
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path / "saved")
    for folder in (tmp_path, tmp_path / "saved"):
        assert_agree(load_tokenizer(folder), theirs, "<|endoftext|>", "<think>")


def test_smollm2():
    folder = locate_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    # AutoTokenizer would replace the file's rule for digits, which the model was trained with.
    theirs = PreTrainedTokenizerFast.from_pretrained(folder)
    assert_agree(load_tokenizer(folder), theirs, "<|im_end|>")


@pytest.mark.parametrize(
    "options",
    [{"legacy": False}, {"legacy": True}, {"add_prefix_space": False}],
    ids=["Llama 2", "Mistral", "Yi"],
)
def test_the_sentencepiece_style_from_either_file(tmp_path, options):
    model = train_sentencepiece(tmp_path, add_dummy_prefix=options.get("add_prefix_space", True))
    theirs = llama_tokenizer(model, **options)
    theirs.add_special_tokens({"extra_special_tokens": ["<|im_end|>"]})
    theirs.save_pretrained(tmp_path / "saved")
    change_json(tmp_path / "saved" / "tokenizer_config.json", **options)
    change_json(tmp_path / "tokenizer_config.json", legacy=options.get("legacy", False))
    change_json(tmp_path / "added_tokens.json", **{"<|im_end|>": len(model)})
    for folder in (tmp_path, tmp_path / "saved"):
        ours = load_tokenizer(folder)
        assert_agree(ours, theirs, "<s>", "</s>", "<|im_end|>")
        assert (ours.start_ids, ours.end_ids, ours.forbidden_ids(ours.size)) == ([1], {2}, [0, 1])


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
def test_a_tokenizer_json_from_before_transformers_5(tmp_path, model_type):
    save_prepending_llama(tmp_path)
    settings = {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>", "legacy": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    change_json(tmp_path / "config.json", model_type=model_type)
    assert_agree(load_tokenizer(tmp_path), AutoTokenizer.from_pretrained(tmp_path), "<s>", "</s>")


def test_files_that_windows_has_saved_give_the_same_ids(tmp_path):
    source = locate_tokenizer("openai-community/gpt2")
    shutil.copy(source / "vocab.json", tmp_path)
    (tmp_path / "merges.txt").write_text((source / "merges.txt").read_text(), newline="\r\n")
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "."}', "utf-8-sig")
    ours = load_tokenizer(tmp_path)
    assert (ours.encode("the rain"), ours.end_ids) == ([1169, 6290], {13})
