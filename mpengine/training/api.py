"""`mpengine.train`."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from mpengine.options.training import Recipe, RunOptions
from mpengine.runtime.startup import open_world
from mpengine.training.result import TrainingResult

__all__ = ["TrainingResult", "train"]

type AnyPath = str | PathLike[str]


def train(
    data: AnyPath | Sequence[AnyPath] | None = None, output: AnyPath | None = None, **options: Any
) -> TrainingResult:
    """Train a model on the songs in `data`, and leave it in the folder `output`.

    The keywords are the flags of `mpengine train`. Missing ranks are started here. Under a launcher
    this returns on rank 0 only. Ctrl-C saves the run, and then raises as usual.
    """
    options |= {"data": data, "output": output}
    for_run = {name: options.pop(name) for name in options.keys() & RunOptions.model_fields}
    recipe = Recipe(**options)
    run_options = RunOptions(**for_run)
    processes = (run_options.model_parallel or 1) * (run_options.replicas or 1)
    with open_world(processes) as world:
        # Only now, so that the other ranks import torch while this one does.
        from mpengine.training.run import run_training

        return run_training(world, recipe, run_options)
