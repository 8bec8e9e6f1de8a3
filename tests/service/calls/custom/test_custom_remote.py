from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.parts import eventually
from tests.support.tenants import accounts_on, journal, refusal

pytestmark = pytest.mark.e2e

both = pytest.mark.parametrize("tool", ["plain", "mcp"])


@both
def test_the_server_gets_the_arguments_the_operators_headers_and_who_calls(custom_box, tool_servers, tool):
    result = custom_box.ok(tool, act="echo", text="é\r\nHost: other")
    headers, arguments = tool_servers.seen[-1]
    assert arguments == {"act": "echo", "text": "é\r\nHost: other"}
    assert headers["authorization"] == "Bearer operators-own-token"
    who = [headers[f"toolbay-{name}"] for name in ("tenant", "session-id", "call-id")]
    assert who == ["default", custom_box.id, result.call_id]
    assert "Host: other" in result.output
    assert result.untrusted


def test_json_and_structured_content_are_data_too(custom_box):
    data = custom_box.ok("plain", act="echo").data
    assert (data["status"], data["value"]) == (200, {"act": "echo"})
    assert custom_box.ok("add", a=1, b=2).data["value"] == {"sum": 3}
    crowded = custom_box.ok("plain_roomy", act="crowd")
    assert (crowded.data["value"], crowded.output[:5]) == (None, "[0,0,")


@both
def test_a_header_that_the_server_repeats_is_shown_nowhere(custom_server, custom_box, tool):
    result = custom_box.call(tool, act="tell")
    assert result.code == "tool_failed"
    assert "[secret:authorization]" in result.output
    assert "operators-own" not in f"{result} {journal(custom_box)} {custom_server.log()}"


@both
def test_the_sessions_secrets_are_masked(custom_box, tool):
    result = custom_box.ok(tool, act="echo", text="sessions-own-secret")
    assert "[secret:PASSWORD]" in result.output
    assert "sessions-own" not in str(result)


@both
def test_an_answer_over_the_limit_is_refused(custom_box, tool):
    result = custom_box.call(tool, act="flood")
    assert result.code == "too_large"
    assert "65536 bytes" in result.output


@both
def test_a_server_that_is_too_slow_is_hung_up_on(custom_box, tool_servers, tool):
    tool_servers.abandoned.clear()
    assert custom_box.call(f"{tool}_brief", act="hang").code == "timeout"
    assert tool_servers.abandoned.wait(20)


@both
def test_a_repeat_sends_nothing(custom_box, tool_servers, tool):
    def call(**arguments):
        return custom_box.request("POST", f"/tools/{tool}", json=arguments, headers={"Idempotency-Key": tool})

    first, sent = call(act="echo", text="a").json(), len(tool_servers.seen)
    assert call(text="a", act="echo").json() == first
    assert refusal(call(act="echo", text="b")) == (422, "idempotency_key_reused")
    assert len(tool_servers.seen) == sent


@pytest.mark.parametrize(
    ("tool", "act", "code", "said"),
    [
        ("plain_away", "echo", "tool_failed", "can't be reached"),
        ("mcp_away", "echo", "tool_failed", "can't be reached"),
        ("mcp_locked", "echo", "tool_failed", "status 401"),
        ("mcp_missing", "echo", "tool_failed", "Unknown tool"),
        ("mcp", "image", None, "a chart\n[Content of the type image/png was left out.]"),
        ("plain", "redirect", "tool_failed", "status 307"),
        ("plain", "compress", "tool_failed", "is compressed"),
        ("plain", "nothing", None, "status 204"),
        ("plain", "lines", None, "[Cut to the first 10000 of 15000 bytes."),
        ("plain", "latin", None, "café"),
        ("plain", "unlabelled", None, "lacks the right charset"),
        ("plain", "utf16", None, "café"),
        ("plain", "binary", None, "6 bytes that are not text"),
    ],
)
def test_any_answer_is_a_result_that_says_what_happened_and_names_no_address(
    custom_box, tool, act, code, said
):
    result = custom_box.call(tool, act=act)
    assert result.code == code
    assert said in result.output
    assert "127.0.0.1" not in str(result)


def test_calls_under_way_are_limited_and_end_with_their_session(
    custom_server, custom_box, tool_servers, open_box
):
    box, sent = open_box(custom_server), len(tool_servers.seen)
    batch = {"mode": "parallel", "calls": [{"tool": "plain", "arguments": {"act": "hang"}}] * 32}
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(box.request, "POST", "/batch", json=batch)
        eventually(lambda: len(tool_servers.seen) == sent + 64)
        assert custom_box.call("plain", act="echo").code == "limit_reached"
        box.delete()
    eventually(lambda: custom_box.call("plain", act="echo").ok)


def test_a_denied_call_sends_nothing(custom_server, tool_servers, open_box):
    sent = len(tool_servers.seen)
    assert open_box(custom_server, preset="coding").call("plain", act="echo").code == "denied"
    assert len(tool_servers.seen) == sent


def test_another_tenant_has_neither_the_tool_nor_its_cookies(custom_server, custom_box, tool_servers):
    with accounts_on(custom_server) as accounts:
        name, owner = accounts.tenant()
        box = custom_server.session(owner)

        def answers(tool):
            responses = [
                box.request("POST", f"/tools/{tool}", json={"act": "echo"}),
                box.request("POST", "/tokens", json={"tools": [tool]}),
                owner.post("/v1/sessions", json={"policy": {"tools": {tool: {}}}}),
                custom_server.http.patch(f"/v1/tenants/{name}", json={"policy": {"tools": {tool: {}}}}),
            ]
            return [(it.status_code, it.json()["detail"].replace(tool, "NAME")) for it in responses]

        assert answers("mcp") == answers("nobodys")
        assert [status for status, _ in answers("mcp")] == [404, 422, 422, 422]
        custom_box.ok("plain_for_all", act="echo")
        box.ok("plain_for_all", act="echo")
        headers, _ = tool_servers.seen[-1]
        assert (headers["toolbay-tenant"], headers.get("cookie")) == (name, None)
