"""LangChain's own suite, unchanged, then what it leaves out."""

import asyncio
import importlib
import sys

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests import integration_tests

from toolbay.client import NotFound, Toolbay
from toolbay.integrations.deepagents import ToolbaySandbox

pytestmark = pytest.mark.anyio

ABSOLUTE = "the paths of glob are absolute"
CONTRADICTED = {
    "test_write_existing_file_fails": "write overwrites",
    "test_glob_with_directories": "glob matches no directory",
    "test_glob": ABSOLUTE,
    "test_glob_basic_pattern": ABSOLUTE,
    "test_glob_hidden_files_explicitly": ABSOLUTE,
    "test_glob_with_character_class": ABSOLUTE,
    "test_glob_with_question_mark": ABSOLUTE,
}


@pytest.fixture(scope="module")
def shared_sandbox(bay):
    policy = {"rules": [{"command": "shutdown *", "decision": "deny"}]}
    with Toolbay() as client, client.session(policy=policy) as session:
        yield ToolbaySandbox(session)


class TestStandard(integration_tests.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, shared_sandbox):
        return shared_sandbox

    @pytest.fixture(autouse=True)
    def _expect_contradictions(self, request):
        if said := CONTRADICTED.get(request.node.name):
            reason = f"BackendProtocol says that {said}"
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


@pytest.mark.parametrize("pattern", ["*", "*.txt", ".*", "file[12].txt", "file?.txt"])
def test_glob_finds_what_the_frameworks_own_back_end_does(shared_sandbox, tmp_path, pattern):
    names = ["file1.txt", "file3.txt", "file10.txt", "x.py", ".hidden", "below/file2.txt"]
    found = []
    for backend in (FilesystemBackend(tmp_path, virtual_mode=True), shared_sandbox):
        backend.upload_files([(f"/tmp/globbed/{name}", b"") for name in names])
        found.append({match["path"] for match in backend.glob(pattern, "/tmp/globbed").matches})
    assert found[0] == found[1] != set()


def test_write_overwrites_as_the_frameworks_own_back_end_does(shared_sandbox, tmp_path):
    for backend in (FilesystemBackend(tmp_path, virtual_mode=True), shared_sandbox):
        assert [backend.write("/tmp/twice", text).error for text in ("first", "second")] == [None, None]
        assert backend.download_files(["/tmp/twice"])[0].content == b"second"


def test_the_streams_keep_their_order(shared_sandbox):
    result = shared_sandbox.execute("echo 1; echo 2 >&2; echo 3; exit 4")
    assert (result.output, result.exit_code) == ("1\n2\n3\n", 4)


def test_a_timeout_and_a_denial_are_for_the_model_to_read(shared_sandbox):
    late = shared_sandbox.execute("printf begun; sleep 60", timeout=1)
    assert (late.output, late.exit_code) == ("begun\n[Timed out after 1 s.]", 124)
    assert "denied by the session's policy" in shared_sandbox.execute("shutdown now").output


def test_a_syntax_error_is_output_and_a_deleted_session_is_no_missing_file():
    with Toolbay() as client:
        with client.session() as session:
            sandbox = ToolbaySandbox(session)
            assert "syntax error" in sandbox.execute("echo (").output
        with pytest.raises(NotFound):
            sandbox.download_files(["/etc/passwd"])


def test_an_agent_works_in_the_sandbox(shared_sandbox):
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    calls = [
        {
            "name": "write_file",
            "args": {"file_path": "/workspace/a.py", "content": "print(6 * 7)"},
            "id": "1",
        },
        {"name": "execute", "args": {"command": "python a.py"}, "id": "2"},
        {"name": "glob", "args": {"pattern": "a.*", "path": "/workspace"}, "id": "3"},
        {"name": "read_file", "args": {"file_path": "/workspace/a.py"}, "id": "4"},
        {"name": "read_file", "args": {"file_path": "a.py"}, "id": "5"},
    ]
    model = Scripted(
        messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("done")])
    )
    messages = create_deep_agent(model, backend=shared_sandbox).invoke({"messages": "Go."})["messages"]
    assert messages[4].content.startswith("42\n")
    # Why `glob` can't give the relative paths that the suite wants.
    globbed, absolute, relative = (messages[place] for place in (6, 8, 10))
    assert "/workspace/a.py" in globbed.content
    assert ("6 * 7" in absolute.content, "'/a.py': file_not_found" in relative.content) == (True, True)


def test_without_the_framework_the_import_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "toolbay.integrations.deepagents")
    monkeypatch.setitem(sys.modules, "deepagents.backends.protocol", None)
    with pytest.raises(ImportError, match=r"pip install 'toolbay\[deepagents\]'"):
        importlib.import_module("toolbay.integrations.deepagents")


async def test_a_cancelled_command_is_killed(shared_sandbox):
    task = asyncio.create_task(shared_sandbox.aexecute("sleep 602; true"))
    await shared_sandbox.aexecute("until pgrep -xf 'sleep 602'; do sleep .02; done", timeout=20)
    task.cancel()
    waited = await shared_sandbox.aexecute("while pgrep -xf 'sleep 602'; do sleep .02; done", timeout=20)
    assert (task.cancelled(), waited.exit_code) == (True, 0)
