"""Training beside transformers' Trainer: the songs' tokens a second, and the peak memory.

    python -m benchmarks.training SONGS [--model MODEL]

SONGS is anything that `mpengine train --data` takes. Each contender runs in a process of its own,
on all cores, and its first steps are not timed. Padding does not count as tokens, and nor do the
headers and previews that mpengine adds. Neither side's evaluations or checkpoints are timed.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from benchmarks.machine import own_peak_bytes, processor
from benchmarks.tables import markdown_table

_SONGS = 3000
_LARGE_BATCH = 32
_TUNED = {
    "bf16": torch.cpu._is_avx512_bf16_supported(),  # without that, bf16 is far slower
    "per_device_train_batch_size": _LARGE_BATCH,
    "train_sampling_strategy": "group_by_length",
}
CONTENDERS: dict[str, dict[str, Any]] = {
    "mpengine": {},
    "mpengine, 32 songs": {"batch_size": _LARGE_BATCH},
    "mpengine, 32 songs, 2 ranks": {"batch_size": _LARGE_BATCH, "model_parallel": 2},
    "Trainer": {},
    "Trainer, tuned": _TUNED,
    "Trainer, tuned, compiled": _TUNED | {"torch_compile": True},
}


class _TimeIsUp(Exception):
    pass


class Stopwatch:
    """Counts the steps between the warm-up and the end of the time."""

    def __init__(self, warm_up_steps: int, seconds: float) -> None:
        self._warm_up_steps = warm_up_steps
        self._limit = seconds
        self.tokens = 0
        self.seconds = 0.0

    def count(self, tokens: int, started_at: float) -> None:
        self._warm_up_steps -= 1
        if self._warm_up_steps < 0:
            self.tokens += tokens
            self.seconds += time.perf_counter() - started_at
        if self.seconds > self._limit:
            raise _TimeIsUp


def run_ours(songs: Path, model: str, options: dict[str, Any], watch: Stopwatch) -> None:
    import mpengine
    from mpengine.training.batches import NO_TARGET
    from mpengine.training.examples import ExampleStream
    from mpengine.training.loop import Loop

    take = ExampleStream.take
    take_step = Loop._take_step
    taught = []
    starts = []

    def counting_take(stream: ExampleStream, start: int, count: int) -> Any:
        starts.append(time.perf_counter())
        examples = take(stream, start, count)
        taught.append(sum(len(x.targets) - x.targets.count(NO_TARGET) for x in examples))
        return examples

    def timed_step(loop: Loop, examples: Any) -> None:
        take_step(loop, examples)
        watch.count(taught[-1], starts[-1])

    ExampleStream.take = counting_take
    Loop._take_step = timed_step
    mpengine.train(
        songs, songs.with_name("ours"), model=model, overwrite=True, device="cpu", **options
    )


def run_trainer(songs: Path, model: str, options: dict[str, Any], watch: Stopwatch) -> None:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.eos_token
    texts = [json.loads(line)["text"] for line in songs.read_text("utf-8").splitlines()]
    window = transformers.AutoConfig.from_pretrained(model).max_position_embeddings
    spelled = ([*tokenizer(text).input_ids, tokenizer.eos_token_id] for text in texts)
    rows = [{"input_ids": ids[:window]} for ids in spelled]
    # Padding to a multiple spares a compiled model some of its shapes.
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, False, pad_to_multiple_of=8)

    class TimedTrainer(transformers.Trainer):
        last: tuple[int, float] | None = None

        def training_step(self, model: Any, inputs: Any, *rest: Any) -> Any:
            if self.last:
                watch.count(*self.last)
            mask = inputs["attention_mask"]
            self.last = (int(mask.sum()) - len(mask), time.perf_counter())
            return super().training_step(model, inputs, *rest)

    arguments = transformers.TrainingArguments(
        str(songs.with_name("theirs")), use_cpu=True, save_strategy="no", **options
    )
    weights = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    TimedTrainer(weights, arguments, collator, rows).train()


def contend(args: argparse.Namespace) -> None:
    """In a contender's own process."""
    run = run_ours if args.contender.startswith("mpengine") else run_trainer
    watch = Stopwatch(args.warm_up, args.seconds)
    with suppress(_TimeIsUp):
        run(args.songs, args.model, CONTENDERS[args.contender], watch)
    print(json.dumps([watch.tokens / watch.seconds, own_peak_bytes()]))


def main() -> None:
    from mpengine.checkpoint.locate import BUNDLED
    from mpengine.training.corpus import read_corpus

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("songs", type=Path)
    parser.add_argument("--model", default=str(BUNDLED))
    parser.add_argument("--seconds", type=float, default=10, help="timed, for each contender")
    parser.add_argument("--warm-up", type=int, default=5, help="steps")
    parser.add_argument("--only", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contender:
        contend(args)
        return

    documents = read_corpus([args.songs]).documents
    chosen = random.Random(0).sample(documents, min(_SONGS, len(documents)))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        songs = Path(folder, "songs.jsonl")
        songs.write_text("".join(json.dumps({"text": song.text}) + "\n" for song in chosen))
        for name in args.only:
            command = [sys.executable, "-m", "benchmarks.training", str(songs), "--contender", name]
            command += ["--model", args.model, "--seconds", str(args.seconds)]
            command += ["--warm-up", str(args.warm_up)]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            speed, peak = json.loads(output.splitlines()[-1])
            rows.append([name, f"{speed:,.0f}", f"{peak / 1e6:,.0f}"])
            print(*rows[-1], sep="; ", flush=True)
    print(processor())
    print(markdown_table(["", "Tokens/s", "Peak MB (of rank 0)"], rows))


if __name__ == "__main__":
    main()
