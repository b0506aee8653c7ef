"""What a form costs, and what line candidates do to variety: python -m benchmarks.forms [FOLDER]

With a folder, it also writes 50 pairs in random order for a blind comparison, and their key.
"""

import json
import random
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

from mpengine import Engine, Form, SamplingParams

PROMPTS = ["", "江南春色", "秋风起", "明月几时有", "送君千里"]
FORMS = [
    Form(line_lengths=[7, 7, 7, 7], rhyme_scheme="AAxA"),
    Form(line_lengths=[5, 5, 5, 5], rhyme_scheme="xAxA"),
    Form(line_lengths=[7, 5, 7, 5], rhyme_scheme="xAxA", acrostic="山高水长"),
    Form(line_lengths=[4, 4, 7, 6], rhyme_scheme="xAAA", include_words=["故人"]),
]


def songs(engine: Engine, candidates: int, count: int) -> list[str]:
    requests = [
        engine.submit(
            PROMPTS[seed % 5],
            SamplingParams(seed=seed, form=FORMS[seed % 4].replace(line_candidates=candidates)),
        )
        for seed in range(count)
    ]
    return [request.results()[0].text for request in requests]


def variety(folder: Path | None) -> None:
    with Engine() as engine:
        masked, chosen = songs(engine, 1, 400), songs(engine, Form().line_candidates, 400)
    before, after = (
        len({pair for text in texts for line in text.split() for pair in pairwise(line)})
        for texts in (masked, chosen)
    )
    print(
        f"distinct character pairs in 400 songs: {before} by the mask alone, "
        f"{after} with candidates ({after / before - 1:+.1%})"
    )
    if folder:
        key = [random.SystemRandom().choice("AB") for _ in range(50)]
        pairs = [
            (b, a) if side == "A" else (a, b)
            for a, b, side in zip(masked, chosen, key, strict=False)
        ]
        (folder / "pairs.txt").write_text(
            "".join(
                f"{i} A {'/'.join(a.split())} B {'/'.join(b.split())}\n"
                for i, (a, b) in enumerate(pairs)
            )
        )
        (folder / "key.json").write_text(json.dumps("".join(key)))


def cost() -> None:
    form = Form(line_lengths=[7] * 8, rhyme_scheme="AAxAxAxA", line_candidates=1)
    for speculate in (False, True):
        with Engine("openai-community/gpt2", speculate=speculate) as engine:
            begun = time.perf_counter()
            engine.generate(["春"], SamplingParams(form=form, max_new_tokens=1))
            print(f"masks for GPT-2's vocabulary: {time.perf_counter() - begun:.2f} s")
            rates: dict[bool, list[float]] = {False: [], True: []}
            for seed, has_form in ((seed, has_form) for seed in range(7) for has_form in rates):
                params = SamplingParams(
                    seed=seed,
                    top_k=40,
                    top_p=0.9,
                    max_new_tokens=128,
                    ignore_eos=True,
                    form=form if has_form else None,
                )
                begun = time.perf_counter()
                engine.generate(["春眠不觉晓，处处闻啼鸟。"], params)
                rates[has_form].append(128 / (time.perf_counter() - begun))
        free, formed = map(statistics.median, rates.values())
        print(
            f"124M, {speculate=}: {free:.0f} tokens/s free, "
            f"{formed:.0f} in a form ({formed / free:.2f}×)"
        )


if __name__ == "__main__":
    cost()
    variety(Path(sys.argv[1]) if sys.argv[1:] else None)
