import asyncio
import json

import httpx
import pytest
from websockets.sync.client import connect

from tests.support.server import API_KEY
from toolbay.client import AsyncToolbay, InvalidRequest, NotFound, Toolbay, Unauthorized, models


def test_a_session_works_and_is_gone_after_its_block(server):
    bay = Toolbay(server.url, API_KEY)
    with bay.session(
        env={"WHO": "world"}, limits={"memory_mb": 256} if server.backend == "docker" else None
    ) as s:
        assert s.write("a.txt", "one\n").data.created
        assert s.edit("a.txt", "one", "two").ok
        result = s.bash("cat a.txt; echo $WHO")
        assert isinstance(result, models.ToolResult)
        assert (result.data.exit_code, str(result).split()) == (0, ["two", "world"])
    with bay, pytest.raises(NotFound) as caught:
        bay.get_session(s.id)
    assert (caught.value.status, caught.value.code) == (404, "session_not_found")


@pytest.mark.anyio
async def test_the_async_client_does_the_same(local_server, tmp_path):
    (tmp_path / "a").write_text("A")
    async with AsyncToolbay(local_server.url, API_KEY) as bay:
        async with bay.session() as s:
            results = await asyncio.gather(*(s.bash(f"echo {n}") for n in range(3)))
            assert [result.output.strip() for result in results] == ["0", "1", "2"]
            await s.upload(tmp_path, "in")
            await s.download("in", tmp_path / "out")
            process = await s.start_process("cat in/a")
            assert [chunk.data async for chunk in s.follow_process(process.id)] == [b"A"]
        assert (tmp_path / "out" / "a").read_text() == "A"
        other = await asyncio.create_task(bay.session())
        ids = {each.id for each in await bay.list_sessions()}
        await other.destroy()
        assert ids & {s.id, other.id} == {other.id}


@pytest.mark.anyio
async def test_a_session_whose_creation_is_cancelled_is_deleted(local_server):
    answered, seen = asyncio.Event(), []

    async def on_response(response):
        seen.append((response.request.method, response.status_code))
        if response.status_code == 201:
            creation.cancel()
        else:
            answered.set()

    async with httpx.AsyncClient(event_hooks={"response": [on_response]}, trust_env=False) as http:
        creation = asyncio.create_task(AsyncToolbay(local_server.url, API_KEY, http=http).session())
        with pytest.raises(asyncio.CancelledError):
            await creation
        await asyncio.wait_for(answered.wait(), 60)
    assert seen == [("POST", 201), ("DELETE", 204)]


def test_a_failed_tool_is_a_result_and_a_failed_request_raises(session, local_server):
    assert session.read("missing").error.code == "not_found"
    with pytest.raises(InvalidRequest) as caught:
        session.tool("read", {"pth": "a"})
    assert any("pth" in error.location for error in caught.value.errors)
    with Toolbay(local_server.url, "wrong") as stranger, pytest.raises(Unauthorized):
        stranger.list_sessions()


def test_exec_carries_exact_bytes_and_keeps_an_argv_from_the_shell(session):
    result = session.exec("cat; echo $V >&2; exit 3", stdin=bytes(range(256)), env={"V": "v"})
    assert (result.stdout, result.stderr, result.exit_code) == (bytes(range(256)), b"v\n", 3)
    assert session.exec(["echo", "$HOME; x"]).stdout == b"$HOME; x\n"


def test_a_process_takes_input_and_is_waited_for(session):
    process = session.start_process("read n; exit $n")
    session.write_to_process(process.id, data="7\n")
    assert session.wait_for_process(process.id).exit_code == 7


def test_an_update_changes_what_is_given_and_refreshes_the_info(bay):
    with bay.session(labels={"a": "b"}, budget=models.Budget(calls=5)) as s:
        s.update(idle_timeout_s=100)
        assert (s.info.budget.calls, s.info.idle_timeout_s, s.info.labels) == (5, 100, {"a": "b"})


def test_a_list_holds_every_page(session):
    session.exec("mkdir many; cd many; touch $(seq 1100)")
    assert len({entry.name for entry in session.list_files("many")}) == 1100
    assert len(session.list_files("many", limit=3)) == 3


def test_every_list_can_be_had(bay, session):
    lists = [
        getattr(owner, name) for owner in (bay, session) for name in dir(owner) if name.startswith("list_")
    ]
    assert {type(method()) for method in lists} == {list}


@pytest.mark.parametrize("id_", ["..", ".", "../keys", "a?b", "a#b"])
def test_an_id_cannot_name_another_route(session, id_):
    with pytest.raises(NotFound):
        session.remove_process(id_)
    assert session.refresh().state == "running"


def test_the_journal_is_followed_until_the_session_is_deleted(session):
    session.bash("echo '\u2028'")
    events = session.follow_events()
    first = next(events)
    session.destroy()
    rest = list(events)
    assert [first, *rest] == session.list_events()
    assert rest[-1].type == "session.deleted"
    assert list(session.follow_events(cursor=str(rest[-1].seq))) == []
    assert b"".join(session.export_events()).count(b"\n") == len(rest) + 1


def test_a_watch_ends_with_its_directory(session):
    session.make_directory("d")
    changes = session.watch_files("d")
    assert next(changes).type == "ready"
    session.exec("mkdir d/a; rm -r d")
    assert [(change.type, change.path) for change in changes][-1] == ("deleted", "/workspace/d")


def test_the_terminals_address_opens_one(session):
    url, headers = session.terminal_address(command="exit 5")
    with connect(url, additional_headers=headers, proxy=None) as socket:
        assert json.loads(list(socket)[-1])["exit_code"] == 5


def test_an_error_in_the_block_is_not_hidden_by_a_failed_deletion(own_server):
    server = own_server("local")
    with pytest.raises(KeyError) as caught, Toolbay(server.url, API_KEY, retries=0).session() as s:
        server.stop() or {}["mine"]
    assert s.id in caught.value.__notes__[0]
