"""Validation of user settings from TOML files or keyword arguments."""

import re
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from harness.exceptions import InputError, make_unknown_name_error


class Settings(BaseModel):
    """Base class of immutable, strictly typed settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise make_unknown_name_error("setting", key, cls.model_fields)
        return values

    @classmethod
    def from_mapping(cls, settings: dict[str, Any], source: object = "Options") -> Self:
        """Validate `settings` and build an instance.

        Raises
        ------
        InputError
            For the first invalid key or value. The message starts with `source`, such as a file's path.
        """
        try:
            return cls.model_validate(settings)
        except ValidationError as validation_error:
            error = validation_error.errors()[0]
            location = f", {_format_location(error['loc'])}" if error["loc"] else ""
            value_text = "" if error["type"] == "missing" else f", not {error['input']!r}"
            reason = error.get("ctx", {}).get("error") or f"{error['msg']}{value_text}."
            if isinstance(reason, InputError):
                reason = reason.format_message()
            raise InputError(f"{source}{location}: {reason}") from None


def _format_location(location: tuple[int | str, ...]) -> str:
    """Format the path to a value, such as "data.pumps.file" or "claim 3, published". List items count from 1."""
    path = ".".join(f"[{key + 1}]" if isinstance(key, int) else key for key in location)
    return re.sub(r"\.\[(\d+)\]\.?", r" \1, ", path).removesuffix(", ")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, with or without a byte order mark. Raise InputError if it is invalid."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
