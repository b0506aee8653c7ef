"""`mpengine train`: teach a model a folder of songs."""

from collections.abc import Sequence

from mpengine.cli.flags import Settings
from mpengine.options.training import Recipe, RunOptions
from mpengine.training.api import train


def run(arguments: Sequence[str]) -> int:
    settings = Settings("train", [Recipe, RunOptions], arguments)
    train(**settings.of(Recipe).given(), **settings.of(RunOptions).given())
    return 0
