"""Small vocabularies and chat models, saved as transformers saves them."""

import json
import random
from itertools import pairwise

import sentencepiece
import tokenizers
import torch
from transformers import GPT2Tokenizer, LlamaTokenizer
from transformers.tokenization_utils_base import generate_merges

from tests.support import (
    VERSE,
    byte_tokenizer,
    character_tokenizer,
    random_model,
    save_cpm_vocabulary,
)

BERT_SPECIAL_TOKENS = ["[PAD]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CHATML = """\
{% for message in messages %}
    {% if loop.first and message.role != 'system' %}
<|im_start|>system
the river<|im_end|>
    {% endif %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""
# The model may think, unless the template writes an empty thought for it.
THINKING = CHATML + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
ALWAYS_THINKING = CHATML + "{{ '<think>\\n' }}"
INSTRUCTIONS = (
    "{% for message in messages %}"
    "{% if message.role == 'system' %}{{ raise_exception('no system role') }}"
    "{% elif message.role == 'user' %}{{ bos_token }}[INST] {{ message.content | trim }} [/INST]"
    "{% else %} {{ message.content }} {{ eos_token }}{% endif %}"
    "{% endfor %}"
)

_FRAGMENTS = [
    *"春江花月夜，。𠮷🎵é\n\t",
    *[" ", " ", "  ", "\n\n", "\r\n", "the", "rain", "River", "it's", "I'LL", "2027", "3.5", "?!"],
]


def random_texts(count, *more_fragments):
    rng = random.Random(0)
    fragments = [*_FRAGMENTS, *more_fragments]
    return ["".join(rng.choices(fragments, k=rng.randint(1, 12))) for _ in range(count)]


def change_json(path, **changes):
    contents = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(contents | changes))


def byte_pairs():
    """A vocabulary and its merges, as transformers' classes take them."""
    model = json.loads(byte_tokenizer().to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def chat_tokenizer(template=CHATML, end="<|im_end|>"):
    tokenizer = GPT2Tokenizer(**byte_pairs())
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    if "<think>" in template:
        tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.eos_token = end
    tokenizer.chat_template = template
    return tokenizer


def save_model_for(folder, tokenizer, **shape):
    """A random GPT-2 for a tokenizer of transformers, which ends at its end token."""
    model = random_model(len(tokenizer), **shape)
    model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


@torch.no_grad()
def save_scripted_model(folder, tokenizer, script):
    """A GPT-2 that follows each token of `script` with the next one, whatever came before."""
    size = len(tokenizer)
    model = random_model(size, n_embd=size + -size % 4, n_layer=1, tie_word_embeddings=False)
    for name, parameter in model.named_parameters():
        parameter.fill_(1 if "ln_" in name and "weight" in name else 0)
    model.transformer.wte.weight.fill_diagonal_(1)
    for token, following in pairwise(script):
        model.lm_head.weight[following, token] = 2
    model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def train_sentencepiece(folder, byte_fallback=True, **options):
    """A tokenizer.model with Llama's training options."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(VERSE.splitlines()),
        model_prefix=str(folder / "tokenizer"),
        model_type="bpe",
        vocab_size=360,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=byte_fallback,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))


def llama_tokenizer(model, **options):
    """The same vocabulary in transformers, which would need protobuf to read the file itself."""
    vocab = {model.id_to_piece(token): token for token in range(len(model))}
    return LlamaTokenizer(vocab, generate_merges(vocab), add_bos_token=True, **options)


def save_prepending_llama(folder):
    """A tokenizer.json as transformers 4 wrote it, whose normalizer puts the space first."""
    llama_tokenizer(train_sentencepiece(folder)).save_pretrained(folder)
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.pre_tokenizer = None
    steps = [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
    library.normalizer = tokenizers.normalizers.Sequence(steps)
    library.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')


def save_word_pieces(folder):
    letters = sorted(set(VERSE + "[]<>|/s") - set(" \n"))
    tokens = [*BERT_SPECIAL_TOKENS, *letters, *(f"##{letter}" for letter in letters)]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")


# For each kind of vocabulary that we read, what saves a small one in a folder.
VOCABULARIES = {
    "characters": lambda folder: character_tokenizer().save(str(folder / "tokenizer.json")),
    "chat": lambda folder: chat_tokenizer().save_pretrained(folder),
    "merges": lambda folder: byte_tokenizer().model.save(str(folder)),
    "llama": lambda folder: llama_tokenizer(train_sentencepiece(folder)).save_pretrained(folder),
    "prepending": save_prepending_llama,
    "sentencepiece": train_sentencepiece,
    "no bytes": lambda folder: train_sentencepiece(folder, byte_fallback=False),
    "bert": save_word_pieces,
    "cpm": save_cpm_vocabulary,
}
