"""What forms cost on a model, and what line candidates do to variety.

    python -m benchmarks.forms --model MODEL   how soon masks are ready, and speed against free text
    python -m benchmarks.forms [FOLDER]        the same for GPT-2, and variety on the bundled model

With a folder, it also writes pairs of songs in random order for a blind comparison, and a key that
names the side with candidates.
"""

import argparse
import random
import statistics
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.blind import save_blind_pairs
from mpengine import Engine, Form, SamplingParams
from mpengine.kernels.masks import unpack_mask
from mpengine.lyrics.compiler import FormCompiler
from mpengine.text.prompt import Prompt
from mpengine.text.tokenizer import Tokenizer

TIMED_PROMPT = "春眠不觉晓，处处闻啼鸟。"
TIMED_TOKENS = 48
ROUNDS = 11
WALKED_LINES = 200

PROMPTS = ["", "江南春色", "秋风起", "明月几时有", "送君千里"]
FORMS = [
    Form(line_lengths=[7, 7, 7, 7], rhyme_scheme="AAxA"),
    Form(line_lengths=[5, 5, 5, 5], rhyme_scheme="xAxA"),
    Form(line_lengths=[7, 5, 7, 5], rhyme_scheme="xAxA", acrostic="山高水长"),
    Form(line_lengths=[4, 4, 7, 6], rhyme_scheme="xAAA", include_words=["故人"]),
]
SONGS = 400
BLIND_PAIRS = 50


def timed_forms() -> dict[str, Form]:
    generator = random.Random(0)
    bans = ["".join(chr(generator.randint(0x4E00, 0x9FA5)) for _ in range(2)) for _ in range(2000)]
    rhymed = Form(line_lengths=[7] * 8, rhyme_scheme="AAxAxAxA", line_candidates=1)
    return {
        "rhymes": rhymed,
        "rhymes, 2,000 bans, no repeats": rhymed.replace(ban_words=bans, max_line_repeats=0),
        "rhymes, 8 candidates": rhymed.replace(line_candidates=8),
        "七律, 8 candidates": Form(tune="七律"),
    }


def seconds_to_generate(engine: Engine, params: SamplingParams) -> float:
    start = time.perf_counter()
    engine.generate([TIMED_PROMPT], params)
    return time.perf_counter() - start


def seconds_for_first_masks(engine: Engine, form: Form) -> float:
    """The first form of a process also loads pypinyin and sorts the vocabulary."""
    params = SamplingParams(max_new_tokens=1)
    seconds_to_generate(engine, params)
    return seconds_to_generate(engine, params.replace(form=form)) - seconds_to_generate(
        engine, params
    )


def mask_seconds_per_token(tokenizer: Tokenizer, vocab_size: int, form: Form) -> float:
    """CPU time in `allowed` and `after`, on random walks. These find the caches coldest."""
    generator = random.Random(0)
    prompt = Prompt(tokenizer.encode(TIMED_PROMPT), 0, None)
    start_constraint = FormCompiler(tokenizer, vocab_size).compile(form, prompt, repeats=True).start
    assert start_constraint
    line_start = start_constraint(0)
    seconds = []
    for line in range(WALKED_LINES):
        for _ in range(form.line_candidates):
            constraint = line_start
            while constraint.lines_written == line:
                start = time.thread_time()
                mask = constraint.allowed()
                elapsed = time.thread_time() - start
                token = int(generator.choice(np.flatnonzero(unpack_mask(mask, vocab_size))))
                piece = tokenizer.piece(token)
                start = time.thread_time()
                constraint, _ = constraint.after(token, piece)
                seconds.append(elapsed + time.thread_time() - start)
        line_start = constraint
    return statistics.mean(seconds)


def share_of_free_speed(engine: Engine, form: Form) -> float:
    """Taken seed by seed, since a machine's speed drifts. Free text has a sample a candidate."""
    shares = []
    for seed in range(ROUNDS):
        params = SamplingParams(
            seed=seed, top_k=40, top_p=0.9, max_new_tokens=TIMED_TOKENS, ignore_eos=True
        )
        free = params.replace(num_samples=form.line_candidates)
        free_seconds = seconds_to_generate(engine, free)
        shares.append(free_seconds / seconds_to_generate(engine, params.replace(form=form)))
    return statistics.median(shares)


def report_cost(model: str) -> None:
    forms = timed_forms()
    for speculate in (False, True):
        with Engine(model, speculate=speculate) as engine:
            vocab_size = engine.config.vocab_size
            if not speculate:
                ready = seconds_for_first_masks(engine, forms["rhymes"])
                print(f"{model}: masks for {vocab_size:,} tokens are ready in {ready:.2f} s")
                for name, form in forms.items():
                    seconds = mask_seconds_per_token(engine.tokenizer, vocab_size, form)
                    print(f"{name}: masks take {1000 * seconds:.3f} ms a token")
            for name, form in forms.items():
                share = share_of_free_speed(engine, form)
                print(f"{name}, {speculate=}: {share:.0%} of free text's speed")


def write_songs(engine: Engine, candidates: int) -> list[str]:
    requests = []
    for seed in range(SONGS):
        form = FORMS[seed % len(FORMS)].replace(line_candidates=candidates)
        prompt = PROMPTS[seed % len(PROMPTS)]
        requests.append(engine.submit(prompt, SamplingParams(seed=seed, form=form)))
    return [request.results()[0].text for request in requests]


def count_character_pairs(songs: list[str]) -> int:
    return len({pair for song in songs for line in song.split() for pair in pairwise(line)})


def report_variety(folder: Path | None) -> None:
    with Engine() as engine:
        masked = write_songs(engine, candidates=1)
        chosen = write_songs(engine, Form().line_candidates)
    before = count_character_pairs(masked)
    after = count_character_pairs(chosen)
    print(
        f"distinct character pairs in {SONGS} songs: {before} by the mask alone, "
        f"{after} with candidates ({after / before - 1:+.1%})"
    )
    if folder:
        pairs = zip(chosen[:BLIND_PAIRS], masked, strict=False)
        save_blind_pairs(folder, "candidates", pairs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="for the blind comparison")
    parser.add_argument("--model", help="a folder or a hub name; measures only the cost")
    arguments = parser.parse_args()
    report_cost(arguments.model or "openai-community/gpt2")
    if not arguments.model:
        report_variety(arguments.folder)


if __name__ == "__main__":
    main()
