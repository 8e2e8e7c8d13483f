"""Typed access to a model's JSON. A value that is missing, mistyped or not implemented is a named error."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lastword.core.errors import ModelError
from lastword.system.files import read_json


class Settings:
    """One JSON object. A null counts as absent, and a value with no default is required."""

    def __init__(self, values: Mapping[str, Any], origin: str = "config.json", prefix: str = "") -> None:
        self.origin = origin
        self._given = dict(values)
        self._values = {name: value for name, value in values.items() if value is not None}
        self._prefix = prefix

    @classmethod
    def read(cls, path: Path) -> "Settings":
        """A file that is absent sets nothing."""
        return cls(read_json(path, optional=True), str(path))

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def names(self) -> list[str]:
        """With those that are null."""
        return list(self._given)

    def raw(self, name: str) -> Any:
        """For a value that files write in several ways."""
        return self._values.get(name)

    def with_defaults(self, **defaults: Any) -> "Settings":
        """For the names that are absent. A null stays, since it turns off what a default would turn on."""
        return Settings(defaults | self._given, self.origin, self._prefix)

    def with_values(self, **values: Any) -> "Settings":
        return Settings(self._given | values, self.origin, self._prefix)

    def count(self, name: str, default: int | None = None, *, least: int = 1) -> int:
        value = self._get(name, default)
        if type(value) is not int or value < least:
            raise self.error(name, f"must be a whole number, {least} or more")
        return value

    def optional_count(self, name: str) -> int | None:
        return self.count(name) if name in self else None

    def number(self, name: str, default: float | None = None) -> float:
        value = self._get(name, default)
        if not _is_positive(value):
            raise self.error(name, "must be a positive number")
        return float(value)

    def numbers(self, name: str, *, length: int) -> list[float]:
        values = self._get(name, None)
        if not isinstance(values, list) or len(values) != length or not all(map(_is_positive, values)):
            raise self.error(name, f"must be a list of {length} positive numbers")
        return values

    def ids(self, name: str) -> list[int]:
        if any(type(value) is not int for value in self.items(name)):
            raise self.error(name, "must be an id or a list of ids")
        return self.items(name)

    def text(self, name: str, default: str | None = None) -> str:
        value = self._get(name, default)
        if not isinstance(value, str):
            raise self.error(name, "must be a string")
        return value

    def texts(self, name: str) -> list[str]:
        if not all(isinstance(value, str) for value in self.items(name)):
            raise self.error(name, "must be a string or a list of strings")
        return self.items(name)

    def items(self, name: str) -> list[Any]:
        """A list, for which files may write its only item, or nothing if it is empty."""
        value = self._values.get(name, [])
        return value if isinstance(value, list) else [value]

    def flag(self, name: str, default: bool) -> bool:
        value = self._get(name, default)
        if not isinstance(value, bool):
            raise self.error(name, "must be true or false")
        return value

    def optional_flag(self, name: str) -> bool | None:
        return self.flag(name, False) if name in self else None

    def choice(self, name: str, implemented: tuple[Any, ...], default: Any = None) -> Any:
        value = self._get(name, default)
        if value not in implemented:
            raise self.error(name, f"lastword implements only {', '.join(map(json.dumps, implemented))}")
        return value

    def choices(self, name: str, implemented: tuple[str, ...], *, length: int) -> list[str]:
        values = self._get(name, None)
        if not isinstance(values, list) or len(values) != length or any(v not in implemented for v in values):
            raise self.error(name, f"must list {length} of {' or '.join(map(json.dumps, implemented))}")
        return values

    def require(self, name: str, *implemented: Any) -> None:
        """The first is the default."""
        self.choice(name, implemented, implemented[0])

    def section(self, name: str) -> "Settings":
        return self.object_in(name, self._values.get(name, {}))

    def object_in(self, name: str, value: Any) -> "Settings":
        """`value` is that of `name`, or one of its items."""
        if not isinstance(value, dict):
            raise self.error(name, "must be an object" if value is self.raw(name) else "must list objects")
        return Settings(value, self.origin, f"{self._prefix}{name}.")

    def allow_only(self, *names: str) -> None:
        self.forbid(*(name for name in self._values if name not in names))

    def forbid(self, *names: str) -> None:
        """An empty object or list asks for nothing."""
        for name in names:
            if name in self and self._values[name] not in ({}, []):
                raise self.error(name, "lastword does not implement that")

    def error(self, name: str, complaint: str) -> ModelError:
        complaint = f"it {complaint}" if complaint.startswith("must") else complaint
        value = json.dumps(self._values.get(name))[:80]
        return ModelError(f"{self.origin} sets {self._prefix}{name} to {value}, but {complaint}")

    def _get(self, name: str, default: Any) -> Any:
        if name not in self._values and default is None:
            raise ModelError(f"{self.origin} does not set {self._prefix}{name}")
        return self._values.get(name, default)


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf
