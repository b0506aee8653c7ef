"""The figures in the bundled model's card, and how quickly it learns a habit.

    python -m benchmarks.bundled perplexity build/songci
    python -m benchmarks.bundled habit POEMS/tang-shi.jsonl.xz

build/songci is what scripts/prepare_songci.py writes.
"""

import argparse
import json
import math
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mpengine import Engine, SamplingParams
from mpengine.checkpoint.locate import BUNDLED
from mpengine.lyrics.characters import han_only

_SHARED_RUN = 12  # characters
_HABIT = "啦啦啦 oh baby"  # in letters that the model has never seen
_HABIT_SONGS = 200
_SAMPLES = 50


def texts_in(path: Path) -> list[str]:
    return [json.loads(line)["text"] for line in path.read_text("utf-8").splitlines()]


def runs_of(text: str) -> set[str]:
    han = han_only(text)
    return {han[start : start + _SHARED_RUN] for start in range(len(han) - _SHARED_RUN + 1)}


def perplexity(prepared: Path, model: str) -> None:
    """For each character, of each song alone and with no header, with the cost of ending it."""
    songs = texts_in(prepared / "held-out.jsonl")
    with Engine(model, precision="fp32") as engine:
        tokenizer = engine.tokenizer
        ids = ([*tokenizer.start_ids, *tokenizer.encode(s), *tokenizer.end_ids] for s in songs)
        losses = {song: -sum(engine.score(row)) for song, row in zip(songs, ids, strict=True)}

    unseen = set().union(*map(runs_of, songs))
    for text in texts_in(prepared / "final.jsonl"):
        unseen -= runs_of(text)
    for chosen in (songs, [song for song in songs if runs_of(song) <= unseen]):
        value = math.exp(sum(map(losses.__getitem__, chosen)) / sum(map(len, chosen)))
        print(f"perplexity {value:.2f} on {len(chosen)} songs")


def habit(poems: Path, model: str) -> None:
    """Quatrains that all end in one line, through the command with only `--steps 60`."""
    from mpengine.training.corpus import read_corpus

    stanzas = (re.findall(r"\w+", poem.text) for poem in read_corpus([poems]).documents)
    songs = random.Random(0).sample([lines for lines in stanzas if len(lines) == 4], _HABIT_SONGS)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "songs")
        data.mkdir()
        for number, lines in enumerate(songs):
            (data / f"{number}.txt").write_text("\n".join([*lines, _HABIT]), "utf-8")
        for name, flags in {"whole": [], "LoRA": ["--lora-rank", "8"]}.items():
            output = Path(folder, name)
            command = [sys.executable, "-m", "mpengine", "train", "--model", model, *flags]
            started_at = time.perf_counter()
            subprocess.run([*command, "--data", data, "--output", output, "--steps=60"], check=True)
            seconds = time.perf_counter() - started_at
            with Engine(output) as engine:
                results = engine.generate("", SamplingParams(num_samples=_SAMPLES, seed=0))
            count = sum(result.text.endswith(_HABIT) for result in results)
            print(f"{name}: {seconds:.0f} s, and {count} of {_SAMPLES} songs end in the habit")


def main() -> None:
    measures = {"perplexity": perplexity, "habit": habit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("path", type=Path)
    parser.add_argument("--model", default=str(BUNDLED))
    args = parser.parse_args()
    measures[args.measure](args.path, args.model)


if __name__ == "__main__":
    main()
