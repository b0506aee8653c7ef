"""Train the bundled model: a character-level GPT-2 that writes 宋词.

    python scripts/train_songci.py POEMS mpengine/bundled/songci

POEMS holds song-ci.jsonl.xz, tang-shi.jsonl.xz and song-shi.jsonl.xz, with a "text" in each row
and a "title" (the tune's) in the first file's.
"""

import argparse
import json
import lzma
import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, processors
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

END, UNKNOWN = "<|endoftext|>", "<unk>"
VOCAB_SIZE, WINDOW, BATCH = 7040, 256, 32
LEARNING_RATE, WARMUP_STEPS = 4e-3, 60
TITLED_SHARE = 0.5
Poem = dict[str, str]


def read_poems(path: Path) -> list[Poem]:
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def split_songs(poems: Path) -> tuple[list[Poem], list[Poem]]:
    """The 宋词 to train on, and the 2% held out."""
    songs = read_poems(poems / "song-ci.jsonl.xz")
    random.Random(0).shuffle(songs)
    return songs[len(songs) // 50 :], songs[: len(songs) // 50]


def build_tokenizer(songs: list[Poem], shi: list[Poem]) -> Tokenizer:
    counts = Counter("".join(poem["text"] for poem in shi))
    counts.update("".join(song["title"] + song["text"] for song in songs) * 20)
    # Prompts are typed in today's Chinese, so GB 2312's 3,755 common characters always have ids.
    codes = [bytes([row, cell]) for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF)]
    common = [code.decode("gb2312") for code in codes[:3755]]
    ranked = [END, UNKNOWN, *"\n，。、？！", *common, *(char for char, _ in counts.most_common())]
    vocab = {token: i for i, token in enumerate(list(dict.fromkeys(ranked))[:VOCAB_SIZE])}
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token=UNKNOWN))
    tokenizer.add_special_tokens([END, UNKNOWN])
    tokenizer.decoder = decoders.Fuse()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{END} $A", special_tokens=[(END, vocab[END])]
    )
    return tokenizer


def windows(poems: list[Poem], tokenizer: Tokenizer, rng: random.Random) -> Iterator[list[int]]:
    """Endless rows of shuffled poems, each poem opened by the token that ends the one before."""
    pending: list[int] = []
    while True:
        for poem in rng.sample(poems, len(poems)):
            titled = "title" in poem and rng.random() < TITLED_SHARE
            text = f"{poem['title']}\n{poem['text']}" if titled else poem["text"]
            pending += tokenizer.encode(text).ids
            while len(pending) > WINDOW:
                yield pending[: WINDOW + 1]
                # Half the rows start at a poem, as prompts do; half inside one, as after a rebuild.
                rest = pending[WINDOW:]
                pending = rest if rng.random() < 0.5 else []


def summed_loss(model: torch.nn.Module, rows: torch.Tensor) -> torch.Tensor:
    logits = model(rows[:, :-1], use_cache=False).logits.flatten(0, 1).float()
    return torch.nn.functional.cross_entropy(logits, rows[:, 1:].flatten(), reduction="sum")


@torch.no_grad()
def perplexity(model: torch.nn.Module, songs: list[Poem], tokenizer: Tokenizer) -> float:
    """Per character, each song alone and untitled. The cost of ending the song is included."""
    rows = [tokenizer.encode(song["text"] + END).ids[: WINDOW + 1] for song in songs]
    loss = sum(summed_loss(model, torch.tensor([row])).item() for row in rows)
    return math.exp(loss / sum(len(row) - 2 for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("poems", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=2500)
    args = parser.parse_args()

    songs, held_out = split_songs(args.poems)
    shi = [p for name in ("tang", "song") for p in read_poems(args.poems / f"{name}-shi.jsonl.xz")]
    tokenizer, rng = build_tokenizer(songs, shi), random.Random(1)
    song_rows, shi_rows = windows(songs, tokenizer, rng), windows(shi, tokenizer, rng)

    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=VOCAB_SIZE,
        n_positions=WINDOW,
        n_embd=256,
        n_layer=8,
        n_head=8,
        activation_function="gelu_pytorch_tanh",
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    matrices = {p: None for p in model.transformer.h.parameters() if p.ndim == 2}
    tables = [model.transformer.wte.weight, model.transformer.wpe.weight]
    vectors = [p for p in model.parameters() if p.ndim == 1]
    optimizers = [
        torch.optim.Muon(list(matrices), weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [{"params": tables, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}],
            betas=(0.9, 0.98),
            fused=True,
        ),
    ]
    compiled_loss, start = torch.compile(summed_loss), time.monotonic()

    for step in range(1, args.steps + 1):
        done = step / args.steps
        song_share = 0.15 if done < 0.7 else 0.5 if done < 0.88 else 1.0
        rows = [next(song_rows if rng.random() < song_share else shi_rows) for _ in range(BATCH)]
        for part in torch.tensor(rows).chunk(4):  # a quarter's activations stay in the CPU's cache
            with torch.autocast("cpu", torch.bfloat16):
                loss = compiled_loss(model, part) / (BATCH * WINDOW)
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = LEARNING_RATE * min(step / WARMUP_STEPS, 1, (1.01 - done) / 0.6)
            optimizer.step()
            optimizer.zero_grad()
        if step % 20 == 0:
            print(f"step {step}: loss {4 * loss.item():.3f}, {time.monotonic() - start:.0f} s")
        if step % 250 == 0:
            print(f"held-out perplexity {perplexity(model, held_out, tokenizer):.2f}")

    model.half().save_pretrained(args.output)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=END, eos_token=END, unk_token=UNKNOWN
    ).save_pretrained(args.output)
    print(f"saved; held-out perplexity {perplexity(model.float(), held_out, tokenizer):.2f}")


if __name__ == "__main__":
    main()
