"""Rewrites a JSON Schema that has no `$ref` into the subset that OpenAI's strict mode takes.

A bound that the subset lacks is left out, and still applies when the call is checked.
"""

from typing import Any

from toolbay.schemas.json_schema import Schema

_MAX_DEPTH = 10
_KEPT = ("type", "description", "enum", "minimum", "maximum", "minItems", "maxItems")
_HAVE_NO_STRICT_FORM = {"allOf", "not", "if", "patternProperties", "prefixItems"}
_LARGEST_USEFUL_BOUND = 2**31


class _NoStrictForm(Exception):
    """The schema is open or very deep, so the subset would refuse what it allows."""


def strict_form(schema: Schema) -> Schema | None:
    """Close every object and require every property, with null for optional ones. None if impossible."""
    try:
        return _rewritten(schema, 0)
    except _NoStrictForm:
        return None


def _rewritten(schema: Any, depth: int) -> Schema:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        raise _NoStrictForm
    branches = schema.get("anyOf") or schema.get("oneOf")
    if _HAVE_NO_STRICT_FORM & schema.keys() or bool(branches) == ("type" in schema):
        raise _NoStrictForm
    strict = {key: schema[key] for key in _KEPT if key in schema and not _is_huge(schema[key])}
    if "const" in schema:
        strict["enum"] = [schema["const"]]
    if branches:
        return strict | {"anyOf": [_rewritten(branch, depth + 1) for branch in branches]}
    if "array" in schema["type"]:
        strict["items"] = _rewritten(schema.get("items"), depth + 1)
    if "object" in schema["type"]:
        strict |= _closed(schema, depth)
    return strict


def _closed(schema: Schema, depth: int) -> Schema:
    given, required = schema.get("properties", {}), schema.get("required", [])
    # An object that lists its properties is taken to list them all, unless it says otherwise.
    is_open = schema.get("additionalProperties", depth > 0 and not given) is not False
    if is_open or not given.keys() >= set(required):
        raise _NoStrictForm
    properties = {name: _rewritten(member, depth + 1) for name, member in given.items()}
    properties |= {name: _nullable(properties[name]) for name in given if name not in required}
    return {"properties": properties, "required": list(properties), "additionalProperties": False}


def _nullable(schema: Schema) -> Schema:
    null = {"type": "null"}
    if "anyOf" in schema:
        return schema if null in schema["anyOf"] else schema | {"anyOf": [*schema["anyOf"], null]}
    types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    nullable = schema | {"type": list(dict.fromkeys([*types, "null"]))}
    if None not in schema.get("enum", [None]):
        nullable["enum"] = [*schema["enum"], None]
    return nullable


def _is_huge(bound: Any) -> bool:
    return isinstance(bound, int | float) and abs(bound) > _LARGEST_USEFUL_BOUND
