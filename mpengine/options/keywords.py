"""Showing editors and type checkers the keywords of `Engine`, which `EngineOptions` declares."""

from collections.abc import Callable
from inspect import Parameter, Signature
from os import PathLike
from typing import TYPE_CHECKING, Any, Concatenate, cast

from pydantic import Field

from mpengine.options.base import Options
from mpengine.options.engine import EngineOptions

if TYPE_CHECKING:

    class EngineKeywords(EngineOptions):
        """What a caller may pass: paths of any kind, and the model without its keyword."""

        model: str | PathLike[str] | None = Field(default=None, kw_only=False)  # type: ignore[assignment]
        base_model: str | PathLike[str] | None = None  # type: ignore[assignment]
        tokenizer: str | PathLike[str] | None = None  # type: ignore[assignment]

else:
    EngineKeywords = EngineOptions


def takes_keywords_of[**Keywords](
    options: Callable[Keywords, Options],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, Keywords], None]]:
    """Give an `__init__(self, first, **others)` the parameters of a class of options."""

    def decorate(init: Callable[..., None]) -> Callable[Concatenate[Any, Keywords], None]:
        # Type checkers follow the annotations above. Notebooks and `help` read `__signature__`.
        first, *others = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in cast(type[Options], options).model_fields.items()
        ]
        self = Parameter("self", Parameter.POSITIONAL_ONLY)
        first = first.replace(kind=Parameter.POSITIONAL_OR_KEYWORD)
        init.__signature__ = Signature([self, first, *others])  # type: ignore[attr-defined]
        return init

    return decorate
