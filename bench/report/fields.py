"""Reads JSON objects, with errors that name the field."""

import json
from typing import Any

KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list"}


class InputError(Exception):
    pass


class Fields:
    def __init__(self, values: object, where: str = "") -> None:
        if not isinstance(values, dict):
            raise InputError(f"{where or 'the file'} must be a JSON object")
        self.values: dict[str, Any] = values
        self.prefix = where and f"{where}."

    def refuse(self, key: str, wanted: str) -> InputError:
        found = json.dumps(self.values[key])
        return InputError(f"{self.prefix}{key} must be {wanted}, not {found:.40}")

    def require(self, key: str) -> Any:
        if key not in self.values:
            raise InputError(f"{self.prefix}{key} is missing")
        return self.values[key]

    def get(self, key: str, kind: type) -> Any:
        if type(self.require(key)) is not kind:
            raise self.refuse(key, KINDS[kind])
        return self.values[key]

    def count(self, key: str, least: int) -> int:
        value: int = self.get(key, int)
        if not least <= value < 2**64:
            raise self.refuse(key, f"at least {least} and below 2^64")
        return value

    def time(self, key: str) -> float:
        # The bounds keep every ratio finite.
        value = self.require(key)
        if type(value) not in (int, float) or not 1e-9 <= value <= 1e15:
            raise self.refuse(key, "a positive time, from 1e-9 to 1e15 microseconds")
        return float(value)

    def objects(self, key: str) -> list["Fields"]:
        listed = enumerate(self.get(key, list))
        return [Fields(values, f"{self.prefix}{key}[{index}]") for index, values in listed]

    def some_objects(self, key: str) -> list["Fields"]:
        if not self.get(key, list):
            raise InputError(f"{self.prefix}{key} is empty")
        return self.objects(key)
