"""Base classes of arguments and results. Their validation does not take `true` for 1."""

from typing import Any, ClassVar

_NESTED = ("schema", "fields", "items_schema", "values_schema", "choices")


def strict_numbers(cls: type, /, source: Any, handler: Any) -> Any:
    """Edit a Pydantic schema so that numbers refuse booleans. Strict mode would refuse `5.0` and `"5"`."""
    schema = handler(source)
    _guard_numbers(handler.resolve_ref_schema(schema)["schema"])
    return schema


def _guard_numbers(schema: Any) -> None:
    if isinstance(schema, list):
        for item in schema:
            _guard_numbers(item)
    elif schema["type"] in ("int", "float"):
        number = dict(schema)
        schema.clear()
        schema.update(
            type="function-before", function={"type": "no-info", "function": _refuse_bool}, schema=number
        )
    elif schema["type"] == "model-fields":
        _guard_numbers(list(schema["fields"].values()))
    elif schema["type"] not in ("model", "dataclass"):
        _guard_numbers([schema[name] for name in _NESTED if name in schema])


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


class Arguments:
    """Base of the frozen dataclasses for arguments.

    Their fields are plain JSON values. The service validates them, taking bounds from each field's
    metadata and its description from the docstring under it.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "use_attribute_docstrings": True}
    __get_pydantic_core_schema__: ClassVar[Any] = classmethod(strict_numbers)


class Data:
    """Base of the frozen dataclasses for typed results."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "use_attribute_docstrings": True,
        "json_schema_serialization_defaults_required": True,
    }
