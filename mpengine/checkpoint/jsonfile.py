"""The JSON files in a model's folder, with values that are checked as they are taken."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from mpengine.errors import InputError

_MAX_SIZE = 1 << 31


class Settings(NamedTuple):
    """A JSON object. To the typed getters, null and an absent key both mean the default."""

    path: Path
    values: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Settings":
        try:
            values = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is truncated or not JSON ({error})") from None
        if not isinstance(values, dict):
            raise InputError(f"{path} is not a JSON object")
        return cls(path, values)

    @classmethod
    def read_if_present(cls, path: Path) -> "Settings":
        return cls.read(path) if path.exists() else cls(path, {})

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 0 < value < _MAX_SIZE:
            self.refuse(key, "a positive whole number")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            self.refuse(key, "a positive number")
        return float(value)

    def rate(self, key: str, default: float) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 <= value < 1:
            self.refuse(key, "at least 0 and less than 1")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key, default)
        if value not in (True, False):
            self.refuse(key, "true or false")
        return bool(value)

    def text(self, key: str, default: str) -> str:
        value = self.get(key, default)
        if not isinstance(value, str):
            self.refuse(key, "a string")
        return value

    def items(self, key: str, kind: type) -> list[Any]:
        """A list of values of one type. A single value may stand without the brackets."""
        value = self.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(type(item) is kind for item in items):
            self.refuse(key, f"a list of {kind.__name__} values")
        return items

    def section(self, key: str) -> "Settings":
        value = self.get(key, {})
        if not isinstance(value, dict):
            self.refuse(key, "an object")
        return Settings(self.path, value)

    def refuse(self, key: str, expected: str) -> NoReturn:
        found = f"{self.values[key]!r:.60}" if key in self.values else "missing"
        raise InputError(f"{key} in {self.path} is {found}, but must be {expected}")


def write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, ensure_ascii=False, indent=2) + "\n", "utf-8")
