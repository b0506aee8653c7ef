"""Vocabularies of each kind, and ways to follow a form's masks with no model."""

import random

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from mpengine.kernels.masks import mask_holds, unpack_mask
from mpengine.lyrics.compiler import FormCompiler
from mpengine.lyrics.conversion import output_script
from mpengine.text.families import load_tokenizer
from mpengine.text.prompt import Prompt
from tests.lyrics.cases import CORPUS, HAN, WORDS

QWEN_ROWS = 151_936
REPLY = Prompt([0], 0, None, starts_reply=True)
# The 3,755 characters of GB 2312's first level.
EVERYDAY = b"".join(
    bytes([row, cell]) for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF)
).decode("gb2312", errors="ignore")[:3755]


def each(*names):
    """Runs a test with each of these fixtures as its `vocabulary`."""
    return pytest.mark.parametrize("vocabulary", names, indirect=True)


class Vocabulary:
    def __init__(self, folder, rows=None, has_layout=False):
        self.tokenizer = load_tokenizer(folder)
        self.rows = rows or self.tokenizer.size
        self.compiler = FormCompiler(self.tokenizer, self.rows, has_layout)

    def start(self, form, seed=0, repeats=False, prompt=REPLY):
        script = output_script(form, "")
        return self.compiler.compile(form, prompt, repeats, script).start(seed)

    def write(self, form, seed=0):
        """A text of tokens drawn at random, which must not run into a dead end."""
        text, is_stuck = self.walk(self.start(form, seed), random.Random(seed).choice)
        assert not is_stuck, text
        return text

    def allowed(self, constraint):
        return np.flatnonzero(unpack_mask(constraint.allowed(), self.rows))

    def follow(self, constraint, tokens):
        """The constraint after these tokens and their output, or None if one is not allowed."""
        output = b""
        for token in tokens:
            if constraint.is_finished or not mask_holds(constraint.allowed(), token):
                return None
            constraint, piece = constraint.after(token, self.tokenizer.piece(token))
            output += piece
        return constraint, output.decode()

    def walk(self, constraint, choose, most_tokens=10_000):
        """The text that `choose` writes from the allowed tokens, and whether it hit a dead end."""
        output = b""
        for _ in range(most_tokens):
            if constraint.is_finished:
                break
            allowed = self.allowed(constraint)
            if not len(allowed):
                return output.decode(), True
            token = int(choose(allowed))
            constraint, piece = constraint.after(token, self.tokenizer.piece(token))
            output += piece
        return output.decode(), False


def save_word_pieces(folder):
    """As BERT's, with no line break, and with words of several characters too."""
    rng = random.Random(0)
    words = {"".join(rng.choices(EVERYDAY, k=rng.randint(2, 4))) for _ in range(3000)}
    pieces = [*EVERYDAY, *"風雲東", *sorted(words), *WORDS, *(f"##{char}" for char in HAN)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "，", "。", *pieces]
    (folder / "vocab.txt").write_text("\n".join(tokens))


def save_byte_pairs_like_qwens(folder):
    """Bytes merge across characters, a mark joins the word after it, and a break joins a mark."""
    rng = random.Random(0)
    words = WORDS + ["".join(rng.choices(HAN, k=rng.randint(2, 3))) for _ in range(400)]
    marks = ["，", "，\n", "。\n", "。\n\n"]
    lines = ["".join(rng.choices(words, k=2)) + rng.choice(marks) for _ in range(8000)]
    pattern = Regex(r"[^\n\p{L}]?\p{L}+|[^\s\p{L}]+\n*|\s+")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(pattern, "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1800,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(["".join(lines)], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))


def save_pieces_like_llamas(folder):
    """A space before each text, words with and without it, and bytes for everything else."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "，", "。", "▁。", *dict.fromkeys(CORPUS[:200].replace("\n", "") + "风明")]
    merges = [("▁", "。"), ("▁", "花"), ("花", "家")]
    pieces = dict.fromkeys([*pieces, *map("".join, merges)])
    vocab = {piece: id for id, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
