"""What the OpenAPI document says beyond what FastAPI derives from the routes."""

import json
import re
from typing import Any

from pydantic import TypeAdapter

from toolbay.server import openapi_fixups
from toolbay.server.errors import ProblemDetails
from toolbay.server.middleware import PUBLIC_PATHS

DESCRIPTION = """\
A private container and a complete toolbox for each coding agent.

Create a session, call tools in it, and delete it. A tool call that ran answers 200, however it went,
because a model has to read the result. A request that failed is `application/problem+json` with a stable
`code`. Responses may gain fields.
"""

_SCHEMA_REFERENCE = "#/components/schemas/{model}"
_SERVERS = [
    {"url": "/", "description": "The server that gave this document."},
    {"url": "http://127.0.0.1:8750", "description": "A server on this machine, with the default settings."},
]


def complete(document: dict[str, Any]) -> dict[str, Any]:
    """Add the bearer scheme, which is checked before routing, and the schema of a problem."""
    # FastAPI keeps the document that it gave, so all is done to a copy.
    document = dict(_with_whole_bounds(document))
    components = document["components"]
    components["securitySchemes"] = {
        "bearer": {"type": "http", "scheme": "bearer", "description": "An API key or a session token."}
    }
    document["security"] = [{"bearer": []}]
    for path in PUBLIC_PATHS & document["paths"].keys():
        for operation in document["paths"][path].values():
            operation["security"] = []

    document.setdefault("servers", _SERVERS)
    for operation in _operations(document):
        openapi_fixups.fix_operation(operation)

    problem = TypeAdapter(ProblemDetails).json_schema(mode="serialization", ref_template=_SCHEMA_REFERENCE)
    schemas = components["schemas"] | problem.pop("$defs") | {ProblemDetails.__name__: problem}
    openapi_fixups.inherit_descriptions(schemas)
    openapi_fixups.type_batch_calls(schemas, _tool_arguments(document))
    openapi_fixups.name_inline_types(schemas)
    for name in _referenced([operation["responses"] for operation in _operations(document)], schemas):
        # A strict client would break on the first field that is added.
        if schemas[name].get("additionalProperties") is False:
            del schemas[name]["additionalProperties"]
    components["schemas"] = dict(sorted(schemas.items()))
    openapi_fixups.escape_comment_ends(document)
    return document


def _with_whole_bounds(value: Any) -> Any:
    """Turn whole floats into integers. FastAPI makes every bound a float, and generators copy `1.0`."""
    if isinstance(value, dict):
        return {name: _with_whole_bounds(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_whole_bounds, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _operations(document: dict[str, Any]) -> list[dict[str, Any]]:
    return [operation for item in document["paths"].values() for operation in item.values()]


def _tool_arguments(document: dict[str, Any]) -> dict[str, str]:
    """Map each tool to the name of its arguments' schema."""
    return {
        route[1]: item["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition(
            "/"
        )[2]
        for path, item in document["paths"].items()
        if (route := re.search(r"/tools/(\w+)$", path))
    }


def _referenced(value: object, schemas: dict[str, Any]) -> set[str]:
    found: set[str] = set()
    pending = [value]
    while pending:
        names = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(pending.pop()))) - found
        found |= names
        pending += [schemas[name] for name in names]
    return found
