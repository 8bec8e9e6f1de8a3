import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.parts import eventually
from tests.support.tenants import refusal
from toolbay.schemas.recall import BYTES_PER_TOKEN


def show(box, text, path="shown.txt"):
    """A call whose result has the text, and whose arguments don't."""
    box.put(path, text.encode())
    return box.ok("bash", command=f"cat {path}")


def hits(box, query, **more):
    return box.ok("recall", query=query, **more).data["hits"]


def found(box, query, **more):
    return [hit["call_id"] for hit in hits(box, query, **more)]


def whole(box, ref):
    """Put together from `output`'s pages, as its notices say."""
    lines, place = {}, {"offset": 1}
    while place["offset"]:
        page = box.ok("output", ref=ref, **place)
        for number, text in re.findall(r"(?m)^ *(\d+)\t(.*)$", page.output):
            lines[number] = lines.get(number, "") + text
        place = {"offset": page.data["next_offset"]}
        if page.data["next_column"]:
            place = {"offset": page.data["end_line"], "column": page.data["next_column"]}
    return "\n".join(lines.values())


def in_store(server, sql):
    return server.sql(sql)[0][0]


def test_a_result_is_found_and_read_again_after_its_file_is_gone(box):
    lines = [f"test_case_{number} passed" for number in range(600)]
    lines[411] = "AssertionError: invoice total is off by one"
    seen = show(box, "\n".join(lines))
    box.sh("rm shown.txt")
    result = box.ok("recall", query="why was the invoice wrong?")
    (hit,) = result.data["hits"]
    assert (hit["call_id"], hit["tool"], hit["ok"], result.untrusted) == (seen.call_id, "bash", True, True)
    assert f"{hit['ref']} bash: cat shown.txt\n" in result.output
    assert f"   412\t{lines[411]}\n" in result.output
    assert whole(box, hit["ref"]) == whole(box, seen.call_id) == seen.output


@pytest.mark.parametrize("limit", [300, 200_000])
def test_nothing_is_lost_whatever_the_output_limit(open_box, local_server, limit):
    box = open_box(local_server, policy={"max_output_bytes": limit})
    seen = show(box, "dropped\n" * 9 + "é" * (limit // 2 - 12) + " \n\n\tlast_word")
    assert whole(box, hits(box, "last_word")[0]["ref"]) == seen.output


def test_output_pages_and_searches_a_result(quick_box):
    ref = show(quick_box, "".join(f"row {number}\n" for number in range(1, 31))).call_id

    def rows(**arguments):
        result = quick_box.ok("output", ref=ref, **arguments)
        return re.findall(r"\trow (\d+)", result.output), result.data["next_offset"]

    assert rows(offset=4, limit=2) == (["4", "5"], 6)
    assert rows(offset=-2) == (["29", "30"], None)
    assert rows(pattern="(?i)ROW .?7$", limit=2) == (["7", "17"], 18)
    assert rows(offset=31) == rows(pattern="none") == ([], None)
    assert quick_box.call("output", ref=ref, pattern="(").code == "invalid_argument"


def test_arguments_are_found_too(quick_box):
    content = "filler line\n" * 50 + "def compute_vat(total):\n"
    quick_box.ok("write", path="tax.py", content=content)
    result = quick_box.ok("recall", query="computeVat")
    (hit,) = result.data["hits"]
    assert "def compute_vat(total):" in result.output
    assert hit["arguments_ref"] in result.output
    assert content in whole(quick_box, hit["arguments_ref"]) + "\n"


def test_a_command_that_matches_is_shown_with_how_it_ended(quick_box):
    quick_box.call("bash", command="seq 1000 1100; false # migrate")
    (hit,) = hits(quick_box, "migrate")
    assert (hit["ok"], "\t1100" in hit["excerpt"]) == (False, True)


def test_the_better_match_comes_first(quick_box):
    texts = [
        "error: connection refused by the database",
        "database error: they refused a connection",
        "refused",
        "error one",
        "error two",
    ]
    calls = [show(quick_box, text).call_id for text in texts]
    assert found(quick_box, "error connection refused") == [*calls[:3], calls[4], calls[3]]
    about = show(quick_box, "deadlock found\ndeadlock again\ndeadlock").call_id
    aside = show(quick_box, "other words here\n" * 60 + "deadlock").call_id
    assert found(quick_box, "deadlock") == [about, aside]


def test_names_paths_and_other_scripts_are_found(quick_box):
    texts = {
        "src/auth/login.py": "at /workspace/src/auth/login.py:12",
        "src/login/auth.py": "at /workspace/src/login/auth.py:12",
        "max_retry_count": "const maxRetryCount = 3",
        "数据库": "错误：无法连接数据库服务器",
        "подключ": "Ошибка подключения",
        "3fa9c1d": "commit 3fa9c1d07be2",
        "needle": "x," * 9100 + "needle," + "y," * 9000,
    }
    calls = {query: show(quick_box, text).call_id for query, text in texts.items()}
    assert {query: found(quick_box, query)[0] for query in texts} == calls
    assert "x,needle,y" in hits(quick_box, "needle", max_tokens=60)[0]["excerpt"]


def test_a_query_is_only_text(quick_box):
    call = show(quick_box, "alpha NOT beta").call_id
    queries = [
        '"alpha',
        "alpha NOT beta",
        "-alpha",
        "tool:alpha",
        "NEAR(alpha",
        "^alpha*",
        "alpha'; --",
        "alpha\0",
    ]
    assert [found(quick_box, query) for query in queries] == [[call]] * len(queries)
    for query in ("*", '""', " ", "%", "OR", "al*", "x" * 4096):
        assert found(quick_box, query) == []
    assert refusal(quick_box.request("POST", "/tools/recall", json={"query": ""})) == (422, "invalid_request")


def test_an_answer_keeps_to_its_budget(quick_box):
    for number in range(12):
        show(quick_box, f"warning {number}: {'長い説明 ' * 90}\n" * 20, f"{'n' * 90}{number}")
    counts = []
    for max_tokens in (20, 50, 120, 400, 1500, 100_000):
        result = quick_box.ok("recall", query="warning", max_tokens=max_tokens, limit=12)
        assert len(result.output.encode()) <= max_tokens * BYTES_PER_TOKEN
        assert all(hit["ref"] in result.output for hit in result.data["hits"])
        counts.append(len(result.data["hits"]))
        assert (result.truncated, result.data["total_matches"]) == (counts[-1] < 12, 12)
    assert (counts[0], counts[-1], sorted(counts)) == (1, 12, counts)


def test_recalling_and_repeating_add_no_hits(quick_box):
    latest = [show(quick_box, "zebra").call_id for _ in range(3)][-1]
    quick_box.ok("output", ref=hits(quick_box, "zebra")[0]["ref"])
    assert found(quick_box, "zebra") == [latest]
    read = quick_box.ok("read", path="shown.txt").call_id
    assert found(quick_box, "zebra", tool="read") == [read]
    assert quick_box.call("recall", query="zebra", tool="raed").code == "invalid_argument"


def test_a_refused_call_is_found(open_box, local_server):
    box = open_box(local_server, policy={"rules": [{"decision": "deny", "command": "git push *"}]})
    refused = box.call("bash", command="git push --force origin trunk")
    assert refused.code == "denied"
    assert whole(box, hits(box, "trunk")[0]["ref"]) == refused.output


def test_secrets_stay_masked(open_box, local_server):
    box = open_box(local_server, secrets={"TOKEN": "quokka9wombat"})
    seen = box.sh("echo credential $TOKEN # quokka9wombat")
    (hit,) = hits(box, "credential")
    assert whole(box, hit["ref"]) == seen.strip()
    assert "quokka" not in str(hit) + seen + whole(box, hit["arguments_ref"])
    assert found(box, "quokka") == found(box, "quokka9wombat") == []


def test_another_sessions_calls_are_never_found(quick_box, open_box, local_server):
    other = open_box(local_server)
    theirs = show(other, "pangolin")
    show(quick_box, "armadillo")
    (hit,) = hits(other, "pangolin")
    assert found(quick_box, "pangolin") == []
    for ref in (hit["ref"], hit["arguments_ref"], theirs.call_id):
        assert quick_box.call("output", ref=ref).code == "not_found"


def test_what_a_program_did_is_not_found(quick_box):
    quick_box.request("POST", "/exec", json={"argv": ["echo", "ocelot"]}).raise_for_status()
    assert found(quick_box, "ocelot") == []
    for event in quick_box.request("GET", "/events").json()["items"]:
        if event["tool"] == "exec.run":
            assert quick_box.call("output", ref=event["call_id"]).code == "not_found"
            return
    pytest.fail("the journal has no exec")


def test_a_token_finds_only_the_calls_of_its_own_tools(quick_box, local_accounts):
    command = show(quick_box, "lemur").call_id
    read = quick_box.ok("read", path="shown.txt").call_id
    reader = local_accounts.token(quick_box, tools=["read", "recall", "output"])
    assert found(reader, "lemur") == [read]
    assert found(reader, "lemur", tool="bash") == []
    assert reader.call("output", ref=command).code == "not_found"
    assert set(found(local_accounts.token(quick_box), "lemur")) == {command, read}


def test_searches_at_once_see_every_finished_call(quick_box):
    def round_(number):
        call = quick_box.ok("bash", command=f"echo marker_{number}_end").call_id
        return found(quick_box, f"marker_{number}_end") == [call]

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(round_, range(18)))


def test_the_index_is_lazy_bounded_lasting_and_goes_with_the_session(own_server):
    server = own_server("local", recall={"max_session_mb": 1}, lifetimes={"sweep_interval_s": 0.1})
    box, other = server.session(), server.session()
    oldest = show(box, "aardvark")
    other.ok("recall", query="anything")
    assert in_store(server, "SELECT count(*) FROM recall_1_coverage") == 1
    (hit,) = hits(box, "aardvark")
    kept = show(other, "capybara").call_id
    assert found(other, "capybara") == [kept]
    box.put("log", b"a line of a long log, which says little\n" * 1250)
    sizes = []
    for _ in range(3):
        for _ in range(16):
            latest = box.ok("bash", command="cat log").call_id
        assert found(box, "little") == [latest]
        sizes.append(in_store(server, "SELECT count(*) FROM recall_1"))
    assert sizes[0] < sizes[1] == pytest.approx(sizes[2], abs=40)
    assert "oldest calls are no longer searched" in box.ok("recall", query="aardvark").output
    assert (found(box, "aardvark"), whole(box, hit["ref"])) == ([], oldest.output)

    server.stop(signal.SIGKILL)
    server.start()
    assert found(box, "little") == [latest]
    box.delete()
    eventually(lambda: in_store(server, "SELECT count(*) FROM recall_1_coverage") == 1)
    heir = server.session()
    assert (found(heir, "little"), found(other, "capybara")) == ([], [kept])
    for each in (heir, other):
        each.delete()
    eventually(lambda: in_store(server, "SELECT count(*) FROM recall_1") == 0)
