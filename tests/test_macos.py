"""The service runs without the parts of the standard library that macOS lacks. Typeshed says which."""

import ast
import importlib.resources
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

SERVICE = Path(__file__).parents[1] / "service/toolbay"
STUBS = {
    "os": "os/__init__",
    "socket": "_socket",
    **{name: name for name in ("errno", "fcntl", "mmap", "resource", "select", "signal", "termios", "time")},
}
ALLOWED = {
    ("backends/local.py", "os.pipe2"),  # That back end refuses to start elsewhere.
    ("store/reserve.py", "os.posix_fallocate"),  # It does without.
}


def defined(statements, platform):
    """Yield the names that a stub's statements define on a platform."""
    scope = {"sys": SimpleNamespace(platform=platform, version_info=sys.version_info)}
    for node in statements:
        if isinstance(node, ast.If):
            is_true = eval(ast.unparse(node.test), scope)
            yield from defined(node.body if is_true else node.orelse, platform)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign):
            yield node.target.id
        elif isinstance(node, ast.Assign):
            yield node.targets[0].id


@pytest.fixture(scope="module")
def linux_only():
    names = set()
    for module, stub in STUBS.items():
        body = ast.parse((importlib.resources.files("mypy") / f"typeshed/stdlib/{stub}.pyi").read_text()).body
        names |= {f"{module}.{name}" for name in {*defined(body, "linux")} - {*defined(body, "darwin")}}
    assert {"os.O_PATH", "os.pipe2", "resource.prlimit", "select.epoll", "signal.SIGRTMIN"} <= names
    return names


def dotted_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{node.value.id}.{node.attr}"
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_services_own_code_needs_no_name_that_macos_lacks(linux_only):
    used = {
        (str(path.relative_to(SERVICE)), name)
        for path in SERVICE.rglob("*.py")
        if path.parent.name != "inside"  # Those programs run in containers.
        for name in dotted_names(path)
        if name in linux_only
    }
    assert used - ALLOWED == set()


def test_a_docker_server_starts_and_runs_a_call_without_those_names(linux_only, own_server, open_box):
    program = f"""
import runpy
import psutil  # It has other code for macOS.
for module, name in {[name.split(".") for name in sorted(linux_only)]}:
    vars(__import__(module)).pop(name, None)
runpy.run_module("toolbay", run_name="__main__")
"""
    box = open_box(own_server("docker", command=(sys.executable, "-c", program)))
    assert "SIGTERM" in box.call("bash", command="exit 143").output
    box.ok("write", path="note", content="kept")
    assert box.get("note") == b"kept"
