"""Coerces arguments as models write them. A value changes only if its schema would reject it as it is."""

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import pydantic_core

from toolbay.core.json_parsing import MAX_JSON_VALUES, has_too_many_values, parse_text
from toolbay.core.pacing import SLICE

_MAX_DEPTH = 32
_TYPE_OF = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_LITERALS = {"true": True, "false": False, "": None, "null": None, "none": None}


class Mistake(Exception):
    """What is wrong with a model's arguments, in words that let it try again."""


def as_object(arguments: Any) -> dict[str, Any]:
    """Get the arguments as a dict. Raises Mistake unless they are an object, nothing, or JSON of either."""
    # Some gateways encode the text a second time.
    for _ in range(2):
        if isinstance(arguments, str):
            try:
                arguments = _parse(arguments) if arguments.strip() else None
            except ValueError as error:
                raise Mistake(f"they are not valid JSON: {error}") from None
    if not isinstance(arguments, dict) and arguments not in (None, []):
        raise Mistake("they must be a JSON object, with a key for each argument")
    return arguments or {}


async def parsed_if_long(arguments: Any, reserve: Callable[[int], None]) -> Any:
    """Parse in slices the JSON text that `as_object` would take too long for."""
    while isinstance(arguments, str) and len(arguments) > SLICE:
        try:
            arguments = await parse_text(arguments, reserve)
        except ValueError as error:
            raise Mistake(f"they are not valid JSON: {error}") from None
    return arguments


def coerce(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Coerce arguments to the types of a schema with no `$ref` where possible, and drop blank ones."""
    return _coerce_object(arguments, schema, 0)


def _coerce_object(value: Mapping[str, Any], schema: Mapping[str, Any], depth: int) -> dict[str, Any]:
    members = {}
    for name, given in value.items():
        if name not in schema.get("properties", ()) and schema.get("additionalProperties") is not False:
            # The keys of a map are data, and so is a null under one.
            members[name] = given
            continue
        choices = _choices(schema.get("properties", {}).get(name))
        member = _coerce_value(given, choices, depth + 1)
        if name in schema.get("required", ()):
            is_absent = member is None and not any("null" in _types(choice) for choice in choices)
        else:
            is_absent = member is None or (member == "" and _rejects_empty(choices))
        if not is_absent:
            members[name] = member
    return members


def _coerce_value(value: Any, choices: list[dict[str, Any]], depth: int) -> Any:
    types = {name for choice in choices for name in _types(choice)}
    if depth > _MAX_DEPTH or not choices or not all(map(_types, choices)):
        return value
    if not _fits(value, types):
        value = _convert(value, types)
    shapes = [choice for choice in choices if _TYPE_OF[type(value)] in _types(choice)]
    if len(shapes) == 1 and isinstance(value, dict):
        return _coerce_object(value, shapes[0], depth)
    if len(shapes) == 1 and isinstance(value, list):
        items = _choices(shapes[0].get("items"))
        return [_coerce_value(item, items, depth + 1) for item in value]
    return value


def _convert(value: Any, types: set[str]) -> Any:
    parsed = _parse_literal(value) if isinstance(value, str) else value
    if isinstance(parsed, float) and parsed.is_integer() and "integer" in types:
        return int(parsed)
    if parsed is None or _fits(parsed, types):
        return parsed
    if "boolean" in types and parsed in (0, 1):
        return bool(parsed)
    if "string" in types and type(value) is int:
        return str(value)
    if "array" in types and isinstance(value, str):
        return [value]
    return value


def _parse_literal(text: str) -> Any:
    if (word := text.strip().lower()) in _LITERALS:
        return _LITERALS[word]
    with contextlib.suppress(ValueError):
        value = _parse(text)
        if not isinstance(value, float) or math.isfinite(value):
            return value
    return text


def _parse(text: str) -> Any:
    if has_too_many_values(encoded := text.encode()):
        raise ValueError(f"there are over {MAX_JSON_VALUES} values")
    return pydantic_core.from_json(encoded, allow_inf_nan=False, cache_strings=False)


def _fits(value: Any, types: set[str]) -> bool:
    return _TYPE_OF[type(value)] in types or (type(value) is int and "number" in types)


def _rejects_empty(choices: list[dict[str, Any]]) -> bool:
    texts = [choice for choice in choices if "string" in _types(choice)]
    return bool(texts) and not any(map(_takes_empty, texts))


def _takes_empty(text: dict[str, Any]) -> bool:
    if text.get("minLength") or "" not in text.get("enum", [""]):
        return False
    try:
        return re.search(text.get("pattern", ""), "") is not None
    except re.error:
        return True


def _types(schema: Mapping[str, Any]) -> list[str]:
    named = schema.get("type") or [_TYPE_OF[type(value)] for value in schema.get("enum", ())]
    return [named] if isinstance(named, str) else named


def _choices(schema: Any) -> list[dict[str, Any]]:
    """List the alternative schemas, of which a value has to fit one."""
    if not isinstance(schema, dict):
        return []
    if branches := "type" not in schema and (schema.get("anyOf") or schema.get("oneOf")):
        return [choice for branch in branches for choice in _choices(branch) or [{}]]
    return [schema]
