"""Small models that the suite makes for itself, and ways to run the real command."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel

from mpengine import SamplingParams
from tests.forked_programs import run_forked

ROOT = Path(__file__).parent.parent
SCRIPT = str(ROOT / "scripts" / "generate.py")
BIN = Path(sys.executable).parent
GPT2 = "openai-community/gpt2"
PROGRAMS = {"sh": ("sh", "-ec"), "python": (sys.executable, "-c")}
CHARACTERS = "\n，。abcdefg 春风花月夜山水云雨江天人来去归心梦长短东西"
VERSE = (
    "春江花月夜，山水有清音。\n东风吹梦到天涯，明月照人归。\nthe rain on the river, and a song\n"
)


def greedy(count, **options):
    return SamplingParams(temperature=0, max_new_tokens=count, **options)


def character_tokenizer(characters=CHARACTERS):
    vocab = {token: id for id, token in enumerate(["<|endoftext|>", "<unk>", *characters])}
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token="<unk>"))
    tokenizer.add_special_tokens(["<|endoftext|>", "<unk>"])
    tokenizer.decoder = decoders.Fuse()
    return tokenizer


def byte_tokenizer(text=VERSE, size=300):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def random_model(vocab_size, seed=0, **shape):
    """Every bias and gain is random too, so that a mistake in any of them shows."""
    torch.manual_seed(seed)
    shape = {"n_positions": 96, "n_embd": 48, "n_layer": 2, "n_head": 4} | shape
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=vocab_size, bos_token_id=0, eos_token_id=0, **shape)
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1 if "ln_" in name and "weight" in name else 0, 0.2)
    return model.eval()


def save_model(folder, tokenizer=None, seed=0, **shape):
    tokenizer = tokenizer or character_tokenizer()
    model = random_model(tokenizer.get_vocab_size(), seed, **shape)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


@torch.no_grad()
def reference_logprobs(model, ids):
    """[len(ids), vocabulary]: what follows each token, by transformers and with no cache."""
    return model(torch.tensor([ids])).logits[0].log_softmax(-1)


def reference_scores(model, ids):
    return reference_logprobs(model, ids)[range(len(ids) - 1), ids[1:]].tolist()


def environment(**extra):
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    modules = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": modules, "PATH": path} | extra


def command(*arguments):
    return [sys.executable, "-m", "mpengine", *map(str, arguments)]


def run(words, input="", env=None, timeout=180, cwd=None, may_fork=True):
    """Also checks that nothing outlives the command, since a leftover would hold its pipes open."""
    words = list(map(str, words))
    env = env or environment()
    if may_fork and words[: len(command())] == command():
        return run_forked(words, input, env, timeout, cwd)
    return subprocess.run(
        words, input=input, env=env, capture_output=True, encoding="utf-8", timeout=timeout, cwd=cwd
    )


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        # It is a zombie once its first thread has ended, but holds its files until all have.
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return is_zombie or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def save_cpm_vocabulary(folder, text=VERSE, size=90):
    """A SentencePiece model with CPM's special ids: newline 3, <pad> 5, <eod> 7."""
    import jieba
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(
            " ".join(jieba.cut(line.replace(" ", "▂"))) for line in text.splitlines()
        ),
        model_prefix=str(folder / "chinese_vocab"),
        model_type="bpe",
        vocab_size=size,
        character_coverage=1.0,
        hard_vocab_limit=False,
        user_defined_symbols=["▃", "<sep>", "<pad>", "<mask>", "<eod>"],
        minloglevel=2,
    )


def examples(page):
    """A page's runnable code, as commands. Blocks marked `text` need what a test does not have."""
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [[*PROGRAMS[kind], code] for kind, code in blocks]
