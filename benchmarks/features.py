"""Every feature through every interface, on the bundled model: python -m benchmarks.features

A cell is its time over a floor: the time that the same request spends inside the kernels on one
rank. For a whole command, the floor also has the import of its libraries and one read of the
weights.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import pexpect

from benchmarks.processes import command, complete, generate, serving
from benchmarks.tables import markdown_table
from benchmarks.workloads import GPT2
from mpengine import Engine, SamplingParams
from mpengine.checkpoint import open_checkpoint
from mpengine.checkpoint.locate import BUNDLED
from mpengine.kernels.cpu.tape import Tape
from mpengine.options import EngineOptions
from mpengine.text.families import load_tokenizer

Fields = dict[str, Any]  # a request's options, as flags and HTTP requests name them
Interface = Callable[[str, Fields], float]  # runs a request, and returns its seconds

PROMPT = "江南春色"
RANKS = (1, 2)
SIZES = {"tiny": 16, "large": 2560}  # new tokens; the default is 256
FEATURES: dict[str, Fields] = {
    "plain": {"temperature": 1, "top_p": 1},
    "top-k": {"top_k": 40, "top_p": 1},
    "top-p": {"top_p": 0.9},
    "penalties": {"repetition_penalty": 1.2, "no_repeat_ngram_size": 4},
    "stop": {"stop": "春风又绿江南岸"},
    "beams": {"num_beams": 4},
    "contrastive": {"penalty_alpha": 0.6, "top_k": 4},
    "form": {"line_lengths": "7,7,5,5", "rhyme_scheme": "AAxA", "line_candidates": 1},
    "candidates": {"line_lengths": "7,7,5,5", "rhyme_scheme": "AAxA"},
}
# These end by themselves, and are written from no prompt. The last is ten times a usual song.
FORMS: dict[str, Fields] = {
    "theme": {"tune": "七绝", "theme": "归舟"},
    "short tune": {"tune": "忆江南"},
    "long tune": {"tune": "莺啼序"},
    "couplet": {"couplet": "千山暮雪随云去"},
    "acrostic": {"tune": "七律", "acrostic": "山高水远天长地久"},
    "blanks": {"template": "小楼__听春雨，_____卖花。"},
    "song": {"structure": "pop", "theme": "远方"},
    "Cantonese tones": {"tones": "0243342,3420243", "language": "cantonese"},
    "400 lines": {"line_lengths": ",".join(["7,5"] * 200), "rhyme_scheme": "xA" * 200},
}
_REPEATS = 3
_RUN_ONCE = ("one-shot", "batch file")  # these interfaces start a process for each request


class Row(NamedTuple):
    work: str
    ranks: int
    floor: float  # seconds
    seconds: dict[str, float]  # by interface


def seconds(work: Callable[[], object]) -> float:
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


def median_seconds(work: Callable[[], object]) -> float:
    return statistics.median(seconds(work) for _ in range(_REPEATS))


def command_seconds(words: list[str]) -> float:
    return median_seconds(partial(subprocess.run, words, check=True, capture_output=True))


def kernel_seconds(work: Callable[[], object]) -> float:
    """The part of the work's time that goes to replaying recorded steps."""
    replay = Tape.replay
    replay_seconds = []

    def timed_replay(tape: Tape) -> None:
        replay_seconds.append(seconds(partial(replay, tape)))

    with patch.object(Tape, "replay", timed_replay):
        work()
    return sum(replay_seconds)


def reading_seconds(model: str | Path) -> float:
    checkpoint = open_checkpoint(EngineOptions(model=model))
    names = checkpoint.config.weight_shapes()
    return median_seconds(lambda: [checkpoint.read(name, slice(None)).clone() for name in names])


def flags_of(fields: Fields, scratch: Path) -> list[str]:
    if "template" in fields:  # which the command reads from a file
        file = scratch / "template.txt"
        file.write_text(fields["template"], encoding="utf-8")
        fields = fields | {"template": file}
    flags = []
    for name, value in fields.items():
        flag = f"--{name.replace('_', '-')}"
        flags.append(flag if value is True else f"{flag}={value}")
    return flags


@contextmanager
def interfaces(ranks: int, scratch: Path) -> Iterator[dict[str, Interface]]:
    """Each way to make a request, by name. PROMPT is too short for the prefix cache to hold."""
    on_ranks = ["--model-parallel", ranks]
    batch_file = scratch / "in.jsonl"
    with ExitStack() as stack:
        engine = stack.enter_context(Engine(model_parallel=ranks))
        server = stack.enter_context(serving(*on_ranks))
        program, *words = command("generate", *on_ranks)
        terminal = stack.enter_context(pexpect.spawn(program, words, encoding="utf-8", timeout=120))
        terminal.delaybeforesend = None
        terminal.expect_exact(">>>")

        def token_count(prompt: str, fields: Fields) -> int:
            """The commands report only a rate. The same seed gives the same tokens here."""
            if "max_new_tokens" in fields:
                return fields["max_new_tokens"]
            return len(engine.generate([prompt], SamplingParams.from_flat(fields))[0].token_ids)

        def in_python(prompt: str, fields: Fields) -> float:
            return seconds(lambda: engine.generate([prompt], SamplingParams.from_flat(fields)))

        def over_http(prompt: str, fields: Fields) -> float:
            return seconds(partial(complete, server, fields | {"prompt": prompt}))

        def at_the_prompt(prompt: str, fields: Fields) -> float:
            terminal.send(f"/reset\r/set {' '.join(flags_of(fields, scratch))}\r{prompt}\r")
            terminal.expect(r"([\d.]+) tokens/s", searchwindowsize=4000)
            tokens_per_second = float(terminal.match[1])
            return token_count(prompt, fields) / tokens_per_second

        def by_command(prompt: str, fields: Fields, *source: object) -> float:
            run = generate(scratch, *on_ranks, *source, *flags_of(fields, scratch))
            return token_count(prompt, fields) / run.tokens_per_second

        def in_a_batch(prompt: str, fields: Fields) -> float:
            batch_file.write_text(json.dumps({"prompt": prompt, "seed": 1}))
            return by_command(prompt, fields, "--input-file", batch_file)

        yield {
            "API": in_python,
            "HTTP": over_http,
            "prompt": at_the_prompt,
            "one-shot": lambda prompt, fields: by_command(prompt, fields, "--prompt", prompt),
            "batch file": in_a_batch,
        }


def all_requests() -> dict[str, tuple[str, Fields]]:
    requests = {
        f"{feature}, {size}": (PROMPT, fields | {"max_new_tokens": tokens, "ignore_eos": True})
        for size, tokens in SIZES.items()
        for feature, fields in FEATURES.items()
    }
    requests |= {name: ("", fields) for name, fields in FORMS.items()}
    return {name: (prompt, fields | {"seed": 1}) for name, (prompt, fields) in requests.items()}


def generating(
    scratch: Path, requests: dict[str, tuple[str, Fields]], rank_counts: list[int]
) -> Iterator[Row]:
    floors = {}
    with Engine() as engine:
        for work, (prompt, fields) in requests.items():
            run = partial(engine.generate, [prompt], SamplingParams.from_flat(fields))
            floors[work] = statistics.median(kernel_seconds(run) for _ in range(_REPEATS))
    for ranks in rank_counts:
        with interfaces(ranks, scratch) as by_name:
            for work, request in requests.items():
                times = {}
                for name, interface in by_name.items():
                    repeats = 1 if name in _RUN_ONCE else _REPEATS
                    times[name] = statistics.median(interface(*request) for _ in range(repeats))
                yield Row(work, ranks, floors[work], times)


def loading(import_seconds: float) -> Iterator[Row]:
    for name, model in {"bundled": BUNDLED, "124M": GPT2}.items():
        floor = import_seconds + reading_seconds(model)
        for ranks in RANKS:
            flags = ["--model", model, "--model-parallel", ranks]
            words = command("generate", "--prompt", "春", "--max-new-tokens", 0, *flags)
            yield Row(f"loading, {name}", ranks, floor, {"one-shot": command_seconds(words)})


def scoring(scratch: Path, text: str, import_seconds: float) -> Iterator[Row]:
    texts = {size: text[:length] for size, length in SIZES.items()}
    with Engine(prefix_cache=False) as engine:
        floors = {size: kernel_seconds(partial(engine.score, texts[size])) for size in texts}
    loading_floor = import_seconds + reading_seconds(BUNDLED)
    file = scratch / "scored.txt"
    for ranks, size in product(RANKS, texts):
        with Engine(model_parallel=ranks, prefix_cache=False) as engine:
            times = {"API": median_seconds(partial(engine.score, texts[size]))}
        yield Row(f"scoring, {size}", ranks, floors[size], times)
        file.write_text(texts[size], encoding="utf-8")
        times = {"one-shot": command_seconds(command("score", file, "--model-parallel", ranks))}
        yield Row(f"loading and scoring, {size}", ranks, loading_floor + floors[size], times)


def print_tokenizer_speed(folder: Path, text: str) -> None:
    tokenizer = load_tokenizer(folder)
    first_use = seconds(partial(tokenizer.encode, PROMPT))
    round_trip = seconds(lambda: tokenizer.decode(tokenizer.encode(text)))
    print(
        f"{folder.name}: first use {1000 * first_use:.0f} ms, "
        f"then {1e6 * round_trip / len(text):.1f} µs a character"
    )


def matrix(rows: list[Row]) -> str:
    """The worst work first. A cell has the ratio for each count of ranks."""
    names = list(dict.fromkeys(name for row in rows for name in row.seconds))
    worst_first = sorted(rows, key=lambda row: max(row.seconds.values()) / row.floor, reverse=True)
    lines = []
    for work in dict.fromkeys(row.work for row in worst_first):
        by_ranks = [row for row in rows if row.work == work]
        line = [work, f"{1000 * by_ranks[0].floor:,.0f}"]
        for name in names:
            ratios = [row.seconds[name] / row.floor for row in by_ranks if name in row.seconds]
            line.append(" / ".join(f"{ratio:.1f}" for ratio in ratios))
        lines.append(line)
    return markdown_table(["Work", "Should cost, ms", *names], lines)


def main() -> None:
    requests = all_requests()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="*", type=Path, help="folders of others to time")
    parser.add_argument("--only", nargs="+", choices=requests, help="just these requests")
    parser.add_argument("--ranks", nargs="+", type=int, default=RANKS, help="for the requests")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        chosen = {name: requests[name] for name in args.only or requests}
        rows = list(generating(scratch, chosen, args.ranks))
        if not args.only:
            text = _long_text()
            for tokenizer in [BUNDLED, *args.tokenizers]:
                print_tokenizer_speed(tokenizer, text * 10)
            import_seconds = command_seconds([sys.executable, "-c", "import torch, numba"])
            rows += [*loading(import_seconds), *scoring(scratch, text, import_seconds)]
    print(matrix(rows))


def _long_text() -> str:
    with Engine() as engine:
        params = SamplingParams(seed=1, max_new_tokens=2 * SIZES["large"], ignore_eos=True)
        return engine.generate([PROMPT], params)[0].text


if __name__ == "__main__":
    main()
