"""Reshapes the OpenAPI document where client generators would make poor code of it."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter

from toolbay.server import sse
from toolbay_agent.schema import Arguments, Data

Schema = dict[str, Any]

# Generated clients take these as class names, so they can't change once released.
_NAMES = {
    "CommandRequest.env": "Environment",
    "FileEntry.target_type": "FileType",
    "FileEntry.type": "FileType",
    "PlacedEntry.target_type": "FileType",
    "PlacedEntry.type": "FileType",
    "ProcessArguments.signal": "Signal",
    "ProcessInfo.state": "ProcessState",
    "ProcessSignal.signal": "Signal",
    "ProcessStatus.state": "ProcessState",
    "SessionRequest.env": "Environment",
    "SessionRequest.secrets": "Secrets",
    "TenantRequest.registries": "Registries",
    "TenantUpdate.registries": "Registries",
}
_PLAIN_MAPS = {
    "JsonObject": {"type": "object", "additionalProperties": True},
    "StringMap": {"type": "object", "additionalProperties": {"type": "string"}},
}
_NULL = {"type": "null"}
_FIELD_KEYWORDS = ("description", "default", "examples", "deprecated")


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def fix_operation(operation: dict[str, Any]) -> None:
    for parameter in operation.get("parameters", []):
        schema = parameter["schema"]
        for repeated in ("title", "description"):
            schema.pop(repeated, None)
        # A query or a header has no null: it is left out.
        if len(options := _options(schema)) == 1 and "anyOf" in schema:
            del schema["anyOf"]
            schema |= options[0]
    if "requestBody" in operation:
        operation["x-codegen-request-body-name"] = "body"
    for response in operation["responses"].values():
        media = response.get("content", {}).get(sse.MEDIA_TYPE, {})
        if {"$ref", "anyOf"} & media.get("schema", {}).keys():
            # Generators would parse the whole stream as one such object.
            event = {key: value for key, value in media["schema"].items() if key in ("$ref", "anyOf")}
            media |= {"schema": {"type": "string"}, "x-event-data": event}


def escape_comment_ends(value: Any) -> None:
    """Escape `*/` in descriptions. Generators copy them into comments, which a glob would end."""
    if isinstance(value, dict):
        if isinstance(value.get("description"), str):
            value["description"] = value["description"].replace("*/", "*\\/")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            escape_comment_ends(item)


def inherit_descriptions(schemas: dict[str, Schema]) -> None:
    """Copy in the descriptions of inherited dataclass fields, whose docstrings Pydantic does not read."""
    pending: list[type] = [Arguments, Data]
    while pending:
        kind = pending.pop()
        pending += kind.__subclasses__()
        fields = schemas.get(kind.__name__, {}).get("properties", {})
        for base in filter(dataclasses.is_dataclass, kind.__mro__[1:]):
            if bare := [key for key, field in fields.items() if "description" not in field]:
                inherited = TypeAdapter(base).json_schema()["properties"]
                for key in bare:
                    if text := inherited.get(key, {}).get("description"):
                        fields[key]["description"] = text


def name_inline_types(schemas: dict[str, Schema]) -> None:
    """Make a component of each enumeration, map and union, for which generators would invent a name."""
    for owner, schema in sorted(schemas.items()):
        for key, field in schema.get("properties", {}).items():
            field.pop("title", None)
            _rewrite_union(field)
            word = key.title().replace("_", "")
            short = re.sub("(?<=.)(Arguments|Data|Request)$", "", owner) + word
            for part in _inline_types(field):
                _rewrite_map(part)
                body = {name: part.pop(name) for name in list(part) if name not in _FIELD_KEYWORDS}
                plain = next((name for name, each in _PLAIN_MAPS.items() if each == body), None)
                name = _NAMES.get(f"{owner}.{key}") or plain or (word if key == "labels" else short)
                if schemas.setdefault(name, body) != body:
                    name = owner + word
                    if schemas.setdefault(name, body) != body:
                        raise ValueError(f"{owner}.{key} needs a name of its own for its type.")
                part |= reference(name)


def type_batch_calls(schemas: dict[str, Schema], tools: dict[str, str]) -> None:
    """Give each tool's call in a batch its own arguments. `tools` has the name of their schema."""
    general = schemas["BatchCall"]
    tool, arguments = general["properties"]["tool"], general["properties"]["arguments"]
    names = {name: schema.removesuffix("Arguments") + "BatchCall" for name, schema in tools.items()}
    for name, schema in tools.items():
        schemas[names[name]] = general | {
            "title": names[name],
            "properties": {
                "tool": {"type": "string", "const": name, "description": tool["description"]},
                "arguments": reference(schema) | {"description": arguments["description"]},
            },
            "required": ["tool", "arguments"] if schemas[schema].get("required") else ["tool"],
        }
    schemas["CustomBatchCall"] = general | {
        "title": "CustomBatchCall",
        "description": "A call of a tool that the operator has added.",
        "properties": {"tool": tool | {"not": {"enum": list(tools)}}, "arguments": arguments},
    }
    schemas["BatchCall"] = {"oneOf": [*map(reference, names.values()), reference("CustomBatchCall")]}


def _options(schema: Schema) -> list[Schema]:
    return [option for option in schema.get("anyOf", []) if option != _NULL]


def _rewrite_union(field: Schema) -> None:
    """Turn an `anyOf` of distinct types into `oneOf`. typescript-fetch makes `anyOf` an empty interface."""
    if isinstance(field.get("type"), list):
        field["anyOf"] = [{"type": kind} for kind in field.pop("type")]
    options = _options(field)
    kinds = {option.get("type") for option in options}
    if len(options) > 1 and len(kinds - {None}) == len(options) and not {"integer", "number"} <= kinds:
        if _NULL in field.pop("anyOf"):
            field["anyOf"] = [{"oneOf": options}, _NULL]
        else:
            field["oneOf"] = options


def _rewrite_map(schema: Schema) -> None:
    """Rewrite `patternProperties`, which generators ignore, so that the values keep their type."""
    if len(schema.get("patternProperties", ())) == 1:
        ((pattern, values),) = schema.pop("patternProperties").items()
        schema["propertyNames"] = schema.get("propertyNames", {}) | {"pattern": pattern}
        schema["additionalProperties"] = values
    elif schema.get("type") == "object":
        schema.setdefault("additionalProperties", True)


def _inline_types(schema: Schema) -> Iterator[Schema]:
    if (
        "enum" in schema
        or "oneOf" in schema
        or (schema.get("type") == "object" and "properties" not in schema)
    ):
        yield schema
    elif schema.get("type") == "array":
        yield from _inline_types(schema.get("items", {}))
    else:
        for option in _options(schema):
            yield from _inline_types(option)
