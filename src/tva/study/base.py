"""The base class of all config models, and the formatting of their validation errors."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tva.errors import suggest_name


class BaseConfig(BaseModel):
    """Immutable settings that reject unknown keys. A field's docstring is its description in the JSON schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}: {suggest_name(str(key), cls.model_fields)}")
        return values


def format_validation_error(error: ValidationError) -> str:
    lines = []
    for detail in error.errors():
        message = detail["msg"].removeprefix("Value error, ")
        # A `*_env` field may hold a pasted secret instead of a variable name, so its value is never shown.
        is_secret = any(str(key).endswith("_env") for key in detail["loc"])
        if detail["type"] not in ("value_error", "missing") and not isinstance(detail["input"], dict) and not is_secret:
            message += f", not {detail['input']!r}"
        lines.append(": ".join(filter(None, [".".join(map(str, detail["loc"])), message])))
    return "\n  ".join(lines)
