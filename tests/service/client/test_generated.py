import json
import subprocess
import sys

from scripts.generate_client import CLIENT, ROOT, generate
from scripts.generate_client.operations import SESSION_PATH, method_name
from tests.test_imports import imports_under
from toolbay.client import AsyncSession, AsyncToolbay, Session, Toolbay


def test_the_generated_files_are_fresh():
    files = generate()
    assert [path.name for path, text in files.items() if path.read_text() != text] == [], "run `make openapi`"
    assert {path.stem for path in (CLIENT / "synchronous").glob("*.py") if path not in files} == {
        "__init__",
        "runtime",
    }


def test_every_operation_has_a_method():
    document = json.loads((ROOT / "openapi" / "openapi.json").read_text())
    missing = [
        (owner.__name__, operation["operationId"])
        for path, item in document["paths"].items()
        for operation in item.values()
        for owner in ((Session, AsyncSession) if path.startswith(SESSION_PATH) else (Toolbay, AsyncToolbay))
        if not callable(getattr(owner, method_name(operation["operationId"]), None))
    ]
    assert missing == []


def test_the_client_imports_only_httpx_and_pydantic():
    allowed = sys.stdlib_module_names | {"httpx", "pydantic", "pydantic_core", "toolbay"}
    assert [found for found in imports_under(CLIENT) if found[0] not in allowed] == []


def test_the_package_loads_the_client_on_first_use_and_nothing_of_the_server():
    program = """
import sys, toolbay
assert "httpx" not in sys.modules
from toolbay import AsyncToolbay, Toolbay
print(*(name for name in sys.modules if name.startswith("toolbay") and not name.startswith("toolbay.client")))
"""
    assert sorted(subprocess.check_output([sys.executable, "-c", program], text=True).split()) == [
        "toolbay",
        "toolbay._version",
    ]
