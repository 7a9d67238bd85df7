"""Validated settings, whose errors name the configuration key."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeAliasType, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from synth.errors import InputError, suggest_name

# A list that also accepts a single scalar.
type OneOrMore[T] = Annotated[
    list[T], BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)
]


class Settings(BaseModel):
    """Immutable settings. Each field declares its valid range, and unknown keys are rejected."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], *, key: str = "") -> Self:
        """Validate `values`. Error messages prefix each field with the configuration key `key`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key also causes a "missing" error, so an unknown key is reported first.
            details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
            raise InputError(_format_validation_error(cls, details, key)) from None


def _format_validation_error(model: type[BaseModel], details: Mapping[str, Any], key: str) -> str:
    path, location = [key] if key else [], details["loc"]
    for depth, part in enumerate(location, 1):
        if details["type"] == "extra_forbidden" and depth == len(location):
            name = ".".join([*path, str(part)])
            return f"{name} is not a setting. {suggest_name(str(part), model.model_fields)}"
        if part in model.model_fields:
            path.append(part)
            model = _find_nested_model(model.model_fields[part].annotation) or model
        elif isinstance(part, int):  # any other part is the tag of a union member, not a key
            path.append(str(part))
    name = ".".join(path)
    if details["type"] == "missing":
        return f"{name} is missing. Set it in the YAML file or as {name}=VALUE."
    if details["type"] == "string_type" and isinstance(details["input"], bool):
        return f'{name} must be a string, but YAML parsed it as a boolean. Put it in quotes, as in "ON".'
    if details["type"] == "value_error":
        cause = str(details["ctx"]["error"])
        return cause if cause.startswith(name) else f"{name}: {cause}"
    return f"{name}={details['input']!r} is not allowed. {details['msg'].replace('Input', 'It', 1)}."


def _find_nested_model(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, TypeAliasType):
        return _find_nested_model(annotation.__value__)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_nested_model, get_args(annotation))), None)
