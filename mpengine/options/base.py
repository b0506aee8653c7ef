"""What all groups of options share."""

import unicodedata
from difflib import get_close_matches
from os import PathLike, fspath
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from mpengine.errors import InputError


def _path_as_text(value: Any) -> Any:
    return fspath(value) if isinstance(value, PathLike) else value


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


PathText = Annotated[str, BeforeValidator(_path_as_text)]
# Typed text is compared with what the model writes, which is in Unicode's composed form.
COMPOSED = AfterValidator(_compose)
Typed = Annotated[str, COMPOSED]


def option(default: Any, description: str, **limits: Any) -> Any:
    """Declare an option. The description is its line in `--help`, and the limits are pydantic's."""
    return Field(default, description=description, **limits)


class Options(BaseModel):
    """Checked, immutable values that remember which of them were given. None means not given."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
    # The parts of a long group in `--help`: each heading, under the option that it stands above.
    # The first part's heading is the class's docstring.
    HEADINGS: ClassVar[dict[str, str]] = {}

    def __init__(self, /, **values: Any) -> None:
        given = {name: value for name, value in values.items() if value is not None}
        try:
            super().__init__(**given)
        except ValidationError as error:
            raise InputError(self._explain(error.errors()[0])) from None

    def given(self) -> dict[str, Any]:
        """The options that were set, without those left at their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some options changed. None unsets one."""
        return type(self)(**self.given() | changes)

    @classmethod
    def _explain(cls, problem: ErrorDetails) -> str:
        """One of pydantic's findings, as a line that names the option."""
        if problem["type"] == "value_error":  # raised by a validator of ours, in our own words
            return str(problem["ctx"]["error"])
        name = str(problem["loc"][0]) if problem["loc"] else "an option's name"
        if problem["type"] == "extra_forbidden":
            similar = get_close_matches(name, cls.model_fields, n=1)
            hint = f"; did you mean {similar[0]}?" if similar else ""
            return f"unknown option {name}{hint}"
        reason = problem["msg"][0].lower() + problem["msg"][1:]
        return f"{name}: {reason}, not {problem['input']!r:.60}"
