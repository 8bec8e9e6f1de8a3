import json
import re

import pytest

from scripts.dump_openapi import render
from tests.support import ROOT
from toolbay.server.errors import MEDIA_TYPE
from toolbay.server.middleware import PUBLIC_PATHS
from toolbay_agent import tools

COMMITTED = ROOT / "openapi" / "openapi.json"


@pytest.fixture(scope="module")
def document():
    return json.loads(render())


@pytest.fixture(scope="module")
def operations(document):
    return [(path, operation) for path, item in document["paths"].items() for operation in item.values()]


def test_the_committed_document_is_what_the_server_gives(document, local_server):
    assert json.loads(COMMITTED.read_text()) == document, "run `make openapi`"
    assert local_server.http.get("/openapi.json").json() == document


def test_operation_ids_are_short_and_unique(operations):
    ids = [operation["operationId"] for _, operation in operations]
    assert len(set(ids)) == len(ids)
    assert [id_ for id_ in ids if not re.fullmatch("[a-z_]{2,24}", id_)] == []
    assert set(tools.NAMES) <= set(ids)


def test_every_operation_parameter_and_field_is_described(document, operations):
    bare = [operation["operationId"] for _, operation in operations if not operation.get("description")]
    for _, operation in operations:
        bare += [item["name"] for item in operation.get("parameters", []) if not item.get("description")]
    for name, schema in document["components"]["schemas"].items():
        fields = schema.get("properties", {})
        bare += [f"{name}.{field}" for field in fields if not fields[field].get("description")]
    assert bare == []


def test_schema_names_are_fit_for_generated_classes(document):
    assert [name for name in document["components"]["schemas"] if not name.isalnum()] == []


def test_every_guarded_operation_declares_the_key_and_its_problems(document, operations):
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    for path, operation in operations:
        public = path in PUBLIC_PATHS
        assert operation.get("security", document["security"]) == ([] if public else [{"bearer": []}])
        assert public or {"401", "403", "422"} <= operation["responses"].keys()
        for status, response in operation["responses"].items():
            assert status < "400" or list(response["content"]) == [MEDIA_TYPE]


@pytest.mark.parametrize("name", tools.NAMES)
def test_each_tools_example_is_accepted(document, quick_box, name):
    body = document["paths"][f"/v1/sessions/{{session_id}}/tools/{name}"]["post"]["requestBody"]
    (example,) = body["content"]["application/json"]["examples"].values()
    assert quick_box.call(name, **example["value"]).code != "internal_error"
