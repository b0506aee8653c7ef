"""Going on with a run: its options come from its record, and nothing that it read has changed."""

import os
from typing import Any

from mpengine.errors import InputError
from mpengine.options.training import Recipe
from mpengine.training.folder import Record

# These may move between runs. What they hold is checked by its fingerprint instead.
_PLACES = ("data", "held_out", "model", "base_model", "tokenizer", "revision")


def recorded_options(recipe: Recipe) -> dict[str, Any]:
    """With whole paths, so that the run can be resumed from another working folder."""

    def whole(path: str) -> str:
        return os.path.abspath(path) if os.path.exists(path) else path

    options = recipe.given()
    for name in options.keys() & {"data", "held_out"}:
        options[name] = list(map(whole, options[name]))
    for name in options.keys() & {"model", "base_model", "tokenizer"}:
        options[name] = whole(options[name])
    return options


def resumed_recipe(given: Recipe, record: Record) -> Recipe:
    """An option may be repeated or left out, but not changed."""
    recorded = Recipe(**record.recipe)
    for name, value in given.given().items():
        if name not in _PLACES and value != getattr(recorded, name):
            raise InputError(
                f"the run was started with {name} {getattr(recorded, name)}, not {value}: "
                "leave that option out to resume, or start again with --overwrite"
            )
    return recorded.replace(**given.given())


def finished(record: Record) -> Record:
    """Without the user's paths, since people publish the folder."""
    recipe = {name: value for name, value in record.recipe.items() if name not in _PLACES}
    return record.model_copy(update={"recipe": recipe, "is_finished": True})


def check_unchanged(record: Record, data_fingerprint: str, base_fingerprint: str) -> None:
    if data_fingerprint != record.data_fingerprint:
        raise InputError("the songs have changed since the run was started, so it cannot resume")
    if base_fingerprint != record.base_fingerprint:
        raise InputError("the base is not the model that the run was started from")
