"""A small random model of each family, with the kind of vocabulary that the real ones have."""

from typing import NamedTuple

from tokenizers import Tokenizer

from mpengine.text.families import load_tokenizer
from tests.checkpoint.models import family_model, train_adapter
from tests.checkpoint.writers import save_cpm
from tests.lyrics.cases import CORPUS, HAN
from tests.lyrics.vocabularies import save_byte_pairs_like_qwens, save_pieces_like_llamas
from tests.support import character_tokenizer, random_model, save_cpm_vocabulary
from tests.text.vocabularies import BERT_SPECIAL_TOKENS, CHATML, change_json

HEADS = 6
WINDOW = 512
SLIDING_WINDOW = 48  # Mistral's, which most texts outgrow


class Model(NamedTuple):
    options: dict  # that open it in an engine
    reference: object  # itself in transformers, or in PEFT


def save_word_pieces(folder):
    tokens = [*BERT_SPECIAL_TOKENS, "，", "。", *HAN, *(f"##{char}" for char in HAN[:30])]
    (folder / "vocab.txt").write_text("\n".join(tokens))


def save_characters(folder):
    character_tokenizer("\n，。" + HAN).save(str(folder / "tokenizer.json"))


def save_chat_vocabulary(folder):
    save_byte_pairs_like_qwens(folder)
    path = str(folder / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(path)
    change_json(folder / "tokenizer_config.json", eos_token="<|im_end|>", chat_template=CHATML)


VOCABULARIES = {
    "gpt2": save_word_pieces,
    "cpm": lambda folder: save_cpm_vocabulary(folder, CORPUS, 300),
    "llama": save_pieces_like_llamas,
    "mistral": save_characters,
    "qwen2": save_chat_vocabulary,
    "qwen3": save_chat_vocabulary,
}


def save_family(family, folder):
    """The family's models, by their adapter."""
    for name in ("vocabulary", "base"):
        (folder / name).mkdir()
    VOCABULARIES[family](folder / "vocabulary")
    tokenizer = load_tokenizer(folder / "vocabulary")
    rows = tokenizer.size + -tokenizer.size % 8  # padded, as real embeddings are
    options = {"tokenizer": folder / "vocabulary"}

    if family in ("gpt2", "cpm"):
        base = random_model(rows, n_head=HEADS, n_positions=WINDOW)
    else:
        window = {"sliding_window": SLIDING_WINDOW} if family == "mistral" else {}
        base = family_model(family, vocab_size=rows, max_position_embeddings=WINDOW, **window)
    if family == "cpm":
        save_cpm(base, folder / "base", ranks=2)
        options["num_attention_heads"] = HEADS
    else:
        base.save_pretrained(folder / "base")

    models = {"none": Model(options | {"model": folder / "base"}, base)}
    for name in ("lora", "dora"):
        adapted = train_adapter(base, folder / name, use_dora=name == "dora")
        paths = {"model": folder / name / "adapter", "base_model": folder / "base"}
        models[name] = Model(options | paths, adapted)
    return models
