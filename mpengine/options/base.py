"""What all groups of options share."""

import unicodedata
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from mpengine.errors import InputError

PathText = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v)]
# Typed text is compared with what the model writes, which is in Unicode's composed form.
COMPOSED = AfterValidator(lambda text: unicodedata.normalize("NFC", text))
Typed = Annotated[str, COMPOSED]


def option(default: Any, description: str, **limits: Any) -> Any:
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

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError(self._explain(error.errors()[0])) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        if problem["type"] == "value_error":
            return str(problem["ctx"]["error"])
        name = str(problem["loc"][0]) if problem["loc"] else "an option's name"
        if problem["type"] == "extra_forbidden":
            similar = get_close_matches(name, cls.model_fields, n=1)
            return f"unknown option {name}" + "".join(f"; did you mean {s}?" for s in similar)
        return (
            f"{name}: {problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r:.60}"
        )

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.given() | changes)
