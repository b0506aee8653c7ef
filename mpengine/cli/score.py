"""`mpengine score`: the perplexity of a text."""

import math
from collections.abc import Sequence

from rich.console import Console
from rich.progress import Progress

from mpengine.cli import shutdown
from mpengine.cli.flags import Settings
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import EngineOptions, Options, option
from mpengine.text.files import read_text
from mpengine.text.prompt import encode_reporting


class ScoreOptions(Options):
    """Input."""

    encoding: str | None = option(None, "of the file (default: detected)")


def run(arguments: Sequence[str]) -> int:
    settings = Settings("score", [ScoreOptions, EngineOptions], arguments, positional="file")
    path = settings.flags["file"]
    text = read_text(
        "/dev/stdin" if path == "-" else path, settings.of(ScoreOptions).encoding
    ).strip()
    with Engine(**settings.of(EngineOptions).given()) as engine:
        shutdown.watch(engine.world)
        ids = engine.tokenizer.start_ids + encode_reporting(engine.tokenizer, text)
        if (count := len(ids) - 1) < 1:
            raise InputError(f"{path} is too short to score")
        total, console = 0.0, Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("scoring", total=count)
            for chunk in engine.score_in_parts(ids):
                total += math.fsum(chunk.logprobs)
                bar.advance(task, len(chunk.logprobs))
    print(f"perplexity {math.exp(min(-total / count, 700)):.3f} over {count} tokens")
    return 0
