from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.parts import eventually
from tests.support.tenants import accounts_on, refusal


def test_a_warning_comes_before_the_hard_stop(local_server, open_box):
    box = open_box(local_server, budget={"calls": 5})
    results = [box.call("ls") for _ in range(6)]
    assert [bool(result.warnings) for result in results] == [False, False, False, True, True, False]
    assert "4 of its 5 calls" in results[3].output
    assert [result.code for result in results] == [None] * 5 + ["budget_exceeded"]
    assert refusal(box.request("GET", "/files/list")) == (403, "budget_exceeded")
    box.request("PATCH", json={"budget": {"calls": 6}}).raise_for_status()
    box.ok("ls")


def test_racing_calls_cannot_overdraw_a_tokens_budget(local_accounts, quick_box):
    token = local_accounts.token(quick_box, budget={"calls": 7})
    with ThreadPoolExecutor(20) as pool:
        codes = Counter(pool.map(lambda _: token.call("bash", command="echo >> n").code, range(20)))
    assert codes == {None: 7, "budget_exceeded": 13}
    assert quick_box.get("n") == b"\n" * 7


def test_commands_side_by_side_are_killed_when_their_time_is_used_up(local_server, open_box):
    box = open_box(local_server, budget={"command_ms": 4000})
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: box.call("bash", command="sleep 300"), range(2)))
    assert [result.code for result in results] == ["budget_exceeded"] * 2
    assert box.call("bash", command="true").code == "budget_exceeded"
    assert refusal(box.request("POST", "/exec", json={"argv": ["true"]})) == (403, "budget_exceeded")
    assert box.ok("process", action="list").data["processes"] == []


def test_a_background_command_uses_up_command_time_too(local_server, open_box):
    box = open_box(local_server, budget={"command_ms": 1500})
    box.ok("bash", command="sleep 300", background=True)
    eventually(lambda: box.request("GET").json()["used"]["command_ms"] >= 1500)
    eventually(
        lambda: [one["state"] for one in box.request("GET", "/processes").json()["items"]] == ["killed"]
    )
    assert box.call("bash", command="true").code == "budget_exceeded"


def test_a_session_cannot_ask_for_more_than_its_tenant_allows(accounts):
    _, owner = accounts.tenant(quota={"session_budget": {"calls": 10}})
    box = accounts.server.session(owner, budget={"calls": 99, "command_ms": 5000})
    box.ok("ls")
    (spending,) = owner.get("/v1/usage").json()["sessions"]
    assert (spending["budget"], spending["used"]["calls"]) == ({"calls": 10, "command_ms": 5000}, 1)


def test_what_was_used_stays_used_over_a_restart(own_server):
    server = own_server("local")
    box = server.session(budget={"calls": 3})
    with accounts_on(server) as accounts:
        token = accounts.token(box, budget={"calls": 2})
        token.ok("ls")
        server.stop(9)
        server.start()
        assert [token.call("ls").code, token.call("ls").code] == [None, "budget_exceeded"]
    assert [box.call("ls").code, box.call("ls").code] == [None, "budget_exceeded"]
