"""`true` is no number, in any body that the OpenAPI document describes."""

import json

import pytest

from tests.support import ROOT

DOCUMENT = json.loads((ROOT / "openapi" / "openapi.json").read_text())


def bodies_with_true(schema):
    """For each number in a schema, its name and the smallest value that has `true` there."""
    if "$ref" in schema:
        schema = DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    types = schema.get("type", [])
    if {"integer", "number"} & set([types] if isinstance(types, str) else types):
        yield "", True
    for choice in schema.get("anyOf", ()):
        yield from bodies_with_true(choice)
    if isinstance(schema.get("items"), dict):
        yield from ((f".0{name}", [value]) for name, value in bodies_with_true(schema["items"]))
    for field, inner in schema.get("properties", {}).items():
        yield from ((f".{field}{name}", {field: value}) for name, value in bodies_with_true(inner))


def test_true_is_refused_for_every_number(quick_box):
    tried = set()
    for path, operations in DOCUMENT["paths"].items():
        url = path.replace("{session_id}", quick_box.id).replace("{", "").replace("}", "").replace("_id", "")
        for method, operation in operations.items():
            schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            for name, body in bodies_with_true(schema.get("schema", {})):
                errors = quick_box.http.request(method, url, json=body).json().get("errors") or []
                assert any(
                    f"body{name}" in json.dumps(error) and "not true or false" in json.dumps(error)
                    for error in errors
                ), (path, name, errors)
                tried.add(name)
    assert {".port", ".limit", ".limits.cpus", ".policy.rules.0.priority"} <= tried


@pytest.mark.parametrize("number", [1, 1.0, "1"])
def test_other_spellings_of_a_number_are_taken(quick_box, number):
    assert quick_box.ok("ls", limit=number).ok


def test_true_is_no_number_in_a_batch_or_a_models_call(quick_box):
    call = {"arguments": {"limit": True}}
    (batched,) = quick_box.request("POST", "/batch", json={"calls": [call | {"tool": "ls"}]}).json()[
        "results"
    ]
    called = quick_box.request("POST", "/calls", json=call | {"name": "ls"}).json()
    assert batched["error"]["code"] == called["error"]["code"] == "invalid_argument"


@pytest.mark.parametrize(
    ("dialect", "name", "arguments", "field", "number"),
    [
        ("soul", "bash", {"command": "true"}, "timeout", "{}"),
        ("eliza", "FILE", {"action": "read", "file_path": "/workspace/f"}, "offset", "{}"),
        (
            "anthropic",
            "str_replace_based_edit_tool",
            {"command": "view", "path": "f"},
            "view_range",
            "[1, {}]",
        ),
    ],
)
def test_true_is_no_number_that_a_dialect_converts(quick_box, dialect, name, arguments, field, number):
    quick_box.put("f", b"a\nb\n")
    for spelling, is_taken in (("true", False), ("1", True), ("1.0", True), ('"1"', True)):
        given = arguments | {field: json.loads(number.format(spelling))}
        call = {"dialect": dialect, "name": name, "arguments": given}
        assert quick_box.request("POST", "/calls", json=call).json()["ok"] == is_taken
