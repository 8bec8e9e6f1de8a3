"""A rule on a path holds for every file that a call meets, not only for those that it names."""

import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import tars
from tests.support.box import Box
from tests.support.judging import PATIENCE_S, layer
from tests.support.parts import eventually
from tests.support.server import API_KEY
from tests.support.tenants import refusal
from toolbay import Toolbay
from toolbay.policy.evaluate import judge
from toolbay.policy.path_rules import select
from toolbay.policy.rules import Rule
from toolbay.policy.subjects import Action
from toolbay_agent.rules.access import Access
from toolbay_agent.rules.path_rules import PathRules

MARK = "hunter2"
DENIED = (403, "denied")
# Rules see the words of a command, so the tests reach the files by a name that they can't know.
PLANT = (
    f"e=.env; s=secrets; mkdir -p app/$s; echo PASSWORD={MARK} | tee $e app/$e app/$s/a app/$s/b >/dev/null; "
    "echo PASSWORD=public > app/main.py"
)


def rule(path, decision="deny", *tools, **fields):
    return {"path": path, "decision": decision} | ({"tools": tools} if tools else {}) | fields


@pytest.fixture
def ruled(local_server, open_box):
    def open_(*rules, default="allow", **body):
        shell = {"tools": ["bash"], "decision": "allow", "priority": 100}
        rules = [*rules, *[shell] * body.pop("with_shell", True)]
        box = open_box(
            local_server,
            policy={"rules": rules, "default_decision": default, "approval_timeout_s": 20},
            **body,
        )
        box.sh(PLANT)
        return box

    return open_


@pytest.fixture
def guarded(ruled):
    return ruled(rule(".env", reason="Ask for the value."), rule("secrets"))


@pytest.fixture
def approved(local_accounts):
    """Makes a call that must be held, and approves it with another key."""

    def call(box, tool, **arguments):
        approver = Box(local_accounts.key("default", "owner"), box.session)
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(box.call, tool, **arguments)
            (held,) = eventually(lambda: box.request("GET", "/approvals?state=pending").json()["items"])
            approver.request("POST", f"/approvals/{held['id']}/approve").raise_for_status()
            return result.result()

    return call


def checkpoint(box):
    return box.request("POST", "/checkpoints", json={}).raise_for_status().json()["id"]


def test_a_search_skips_and_counts_denied_files(guarded):
    for mode in ("content", "count", "files_with_matches"):
        found = guarded.ok("grep", pattern="PASSWORD", output_mode=mode).data
        assert (found["paths"], found["total"], found["skipped"]["denied"]) == (["app/main.py"], 1, 3)
    found = guarded.ok("glob", pattern="**/*").data
    assert (found["paths"], found["skipped"]["denied"]) == (["app/main.py"], 3)
    assert guarded.call("grep", pattern="P", glob="app/secrets/*").code == "denied"


def test_a_search_tells_nothing_of_what_a_denied_file_holds(guarded):
    guarded.sh("echo .env > .gitignore; printf '\\0' >> app/secrets/a")
    right, wrong = (guarded.ok("grep", pattern=guess) for guess in (MARK, "hunter3"))
    assert (right.output, right.data) == (wrong.output, wrong.data)


def test_listings_and_suggestions_leave_out_denied_names(guarded):
    listed = guarded.ok("ls", path="app").data
    assert ([entry["name"] for entry in listed["entries"]], listed["skipped"]["denied"]) == (["main.py"], 2)
    tree = guarded.ok("tree").data
    assert (tree["entries"], tree["skipped"]["denied"]) == (["app/", "app/main.py"], 3)
    assert "Did you mean" not in guarded.call("read", path=".envv").output


def test_another_unicode_form_of_a_name_is_no_way_in(ruled):
    box = ruled(rule("caf\u00e9"))
    box.sh(f"mkdir c d; echo {MARK} | tee c/caf\u00e9 d/cafe\u0301")
    for path in ("c/cafe\u0301", "d/cafe\u0301"):
        result = box.call("read", path=path)
        assert (result.ok, MARK in result.output) == (False, False)


def test_a_link_is_judged_by_where_it_leads(guarded):
    guarded.sh("ln -s .env x; ln -s app/secrets d")
    update = "*** Begin Patch\n*** Update File: x\n@@\n-PASSWORD=hunter\n+A\n*** End Patch"
    for tool, arguments in [
        ("read", {"path": "x"}),
        ("read", {"path": "d/a"}),
        ("grep", {"path": "x", "pattern": "P"}),
        ("ls", {"path": "d"}),
        ("edit", {"path": "x", "old_string": "PASSWORD", "new_string": "A"}),
        ("write", {"path": "d/new", "content": ""}),
        ("delete", {"path": "d/a"}),
        ("patch", {"patch": update}),
    ]:
        result = guarded.call(tool, **arguments)
        assert (result.code, MARK in result.output) == ("denied", False), tool
    assert "Ask for the value" in guarded.call("read", path="x").output
    assert refusal(guarded.request("GET", "/files", params={"path": "x"})) == DENIED
    assert refusal(guarded.request("PUT", "/files", params={"path": "x"}, content=b"")) == DENIED
    guarded.ok("delete", path="x")
    assert MARK in guarded.sh("cat .env")


def test_a_walk_through_a_link_knows_files_by_that_way_too(ruled):
    box = ruled(rule("/workspace/current/secrets"), rule(".env"))
    box.sh("ln -s app current")
    assert box.ok("grep", pattern="PASSWORD", path="current").data["paths"] == ["app/main.py"]


def test_a_directory_that_holds_a_denied_file_is_not_removed_or_moved(guarded):
    assert guarded.call("delete", path="app", recursive=True).code == "denied"
    assert refusal(guarded.request("DELETE", "/files", params={"path": "app", "recursive": True})) == DENIED
    move = {"source": "app", "destination": "b"}
    assert refusal(guarded.request("POST", "/files/move", json=move)) == DENIED
    assert guarded.sh("find app -type f | wc -l") == "4\n"


def test_a_directory_is_not_moved_to_where_its_files_are_denied(ruled):
    box = ruled(rule("/workspace/live/main.py"))
    assert (
        refusal(box.request("POST", "/files/move", json={"source": "app", "destination": "live"})) == DENIED
    )
    box.request("POST", "/files/move", json={"source": "app", "destination": "b"}).raise_for_status()


def test_checkpoints_neither_show_nor_restore_a_denied_file(guarded):
    first = checkpoint(guarded)
    guarded.sh(f"echo {MARK} | tee -a .env app/secrets/new; echo more >> app/main.py")
    diff = guarded.ok("diff", format="patch")
    assert (MARK in json.dumps(vars(diff)), "+more" in diff.output, diff.data["denied"]) == (False, True, 2)
    assert refusal(guarded.request("GET", f"/checkpoints/{first}/patch")) == DENIED
    assert guarded.ok("undo").data["denied"] == 2
    assert guarded.request("POST", f"/checkpoints/{first}/restore").json()["denied"] == 2
    assert (
        guarded.sh("cat .env app/secrets/new app/main.py")
        == f"PASSWORD={MARK}\n{MARK}\n{MARK}\nPASSWORD=public\n"
    )


def test_lists_of_changes_count_a_denied_file_and_do_not_name_it(ruled):
    box = ruled(rule("secrets"), with_shell=False, checkpoints="auto")
    for changes in (
        box.ok("bash", command="s=secrets; touch app/$s/c c").changes,
        box.request("POST", "/exec", json={"command": "s=secrets; touch app/$s/d d"}).json()["changes"],
    ):
        assert (len(changes["added"]), changes["counts"]["added"]) == (1, 2)


def test_an_archive_is_refused_rather_than_packed_with_a_gap(guarded):
    response = guarded.request("GET", "/archive")
    assert (refusal(response), "exclude" in response.text) == (DENIED, True)
    packed = guarded.request("GET", "/archive", params={"exclude": [".env", "secrets"]}).content
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        assert archive.getnames() == ["app", "app/main.py"]


@pytest.mark.parametrize(
    "members",
    [
        [tars.member("app/.env", b"new")],
        [tars.symlink("d", "app/secrets"), tars.member("d/a", b"new")],
        [tars.hard_link("copy", ".env")],
    ],
)
def test_an_archive_does_not_reach_a_denied_file(guarded, members):
    assert refusal(guarded.request("PUT", "/archive", content=tars.tar(*members))) == DENIED
    assert guarded.sh("cat app/.env app/secrets/a; test ! -e copy") == f"PASSWORD={MARK}\n" * 2


def test_a_raw_listing_and_a_feed_say_that_they_leave_something_out(guarded):
    page = guarded.request("GET", "/files/list", params={"path": "app"}).json()
    assert ([item["name"] for item in page["items"]], page["denied"]) == (["main.py"], 2)
    with guarded.http.stream("GET", f"{guarded.url}/files/watch", params={"recursive": True}) as response:
        events = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))
        assert [next(events)["type"], next(events)["type"]] == ["ready", "unwatched"]
        guarded.sh("touch .env app/secrets/c; mkdir last")
        assert next(events)["path"] == "/workspace/last"


def test_a_rule_against_read_holds_for_every_tool_that_shows_content(ruled):
    box = ruled(rule(".env", "deny", "read"), rule("secrets", "deny", "read"))
    checkpoint(box)
    box.sh(f"echo {MARK} >> .env; ln -s .env x")
    assert MARK not in box.ok("grep", pattern="PASSWORD").output + box.ok("diff", format="patch").output
    for name in (".env", "x"):
        assert box.call("grep", pattern="P", path=name).code == "denied"
        assert box.call("edit", path=name, old_string="PASSWORD=hunter3", new_string="").code == "denied"
    for verb in ("rename", "copy"):
        patch = f"diff --git a/.env b/y\nsimilarity index 100%\n{verb} from .env\n{verb} to y\n"
        assert box.call("patch", patch=patch).code == "denied"
    assert ".env" in box.ok("ls").output
    assert MARK.encode() in box.get(".env")


@pytest.mark.parametrize("tool", ["write", "edit", "delete"])
def test_a_rule_against_a_change_holds_for_undo_patch_and_a_parents_removal(ruled, tool):
    box = ruled(rule("kept", "deny", tool))
    checkpoint(box)
    box.sh("echo work > app/kept")
    assert box.ok("undo").data["denied"] == 1
    assert (
        box.call("patch", patch="*** Begin Patch\n*** Delete File: app/kept\n*** End Patch").code == "denied"
    )
    assert box.call("delete", path="app", recursive=True).code == "denied"
    assert "work" in box.ok("grep", pattern="work").output
    update = box.call(
        "patch", patch="*** Begin Patch\n*** Update File: app/kept\n@@\n-work\n+more\n*** End Patch"
    )
    assert update.code == (None if tool == "delete" else "denied")


def test_a_higher_allow_outranks_a_denial_in_a_walk(ruled):
    box = ruled(
        rule("secrets"),
        rule("/workspace/app/secrets/a", "allow", priority=1),
        rule(".env", "deny", "read"),
        rule("/workspace/app/.env", "allow", "grep", priority=1),
        rule("main.py", "deny", arguments={"pattern": "^P"}),
    )
    assert box.ok("grep", pattern="PASSWORD").data["paths"] == ["app/.env", "app/secrets/a"]
    assert box.ok("grep", pattern="public").data["paths"] == ["app/main.py"]


@pytest.mark.parametrize("tools", [(), ("read",)])
def test_files_that_need_approval_are_skipped_unless_the_call_named_them(ruled, approved, tools):
    box = ruled(rule("secrets", "ask", *tools), rule(".env", "ask", *tools))
    box.sh("ln -s .env x; cp .env app/secrets")
    assert box.ok("grep", pattern="PASSWORD").data["paths"] == ["app/main.py"]
    assert "approval" in box.call("read", path="x").output
    assert MARK in approved(box, "read", path=".env").output
    found = approved(box, "grep", pattern="PASSWORD", path="app/secrets").data
    assert (found["paths"], found["skipped"]["denied"]) == (["app/secrets/a", "app/secrets/b"], 1)


def test_under_a_default_denial_what_is_allowed_works_and_a_link_leads_no_further(ruled, approved):
    box = ruled(
        {"tools": ["ls", "glob"], "decision": "allow"},
        rule("/workspace/app", "allow", "grep"),
        rule("/workspace/app/**", "allow", "read"),
        rule("/workspace/app/**", "ask", "edit"),
        default="deny",
    )
    box.sh("ln -s ../.env app/out; ln -s main.py app/in")
    assert box.ok("grep", pattern="public", path="app").data["paths"] == ["app/main.py"]
    assert ".env" in box.ok("ls").output
    assert "public" in box.ok("read", path="app/in").output
    assert approved(box, "edit", path="app/main.py", old_string="public", new_string="open").ok
    assert box.call("read", path="app/out").code == "denied"
    assert box.call("grep", pattern="P", path="app", glob="/workspace/*").code == "denied"
    assert approved(box, "edit", path="app/out", old_string="P", new_string="").code == "denied"


def test_the_python_client_warns_of_a_listing_that_lacks_something(guarded, local_server):
    with Toolbay(local_server.url, API_KEY) as bay, pytest.warns(UserWarning, match="2 of its entries"):
        assert [entry.name for entry in bay.get_session(guarded.id).list_files("app")] == ["main.py"]


NAMES = st.sampled_from(["a", "b", "ab", ".e"])
GLOBS = st.builds(
    lambda start, names: start + "/".join(names),
    st.sampled_from(["", "/", "~/"]),
    st.lists(NAMES | st.sampled_from(["*", "**", "a*", "?", "{a,b}", "[!a]"]), min_size=1, max_size=3),
)
DECISIONS = st.sampled_from(["allow", "ask", "deny"])
TOOLS = st.sampled_from([["*"], ["read"], ["grep"], ["ls"]])
RULES = st.builds(Rule, path=st.none() | GLOBS, decision=DECISIONS, priority=st.integers(0, 2), tools=TOOLS)
LAYERS = st.lists(
    st.builds(lambda rules, default: layer(*rules, default=default), st.lists(RULES, max_size=4), DECISIONS),
    max_size=2,
)


@given(LAYERS, st.lists(NAMES, min_size=1, max_size=4))
def test_the_agent_judges_a_path_as_the_service_does(layers, names):
    path = "/" + "/".join(names)
    action = Action("grep", {"path": path}, "/", "/a", access=Access.READ, walk=Access.READ)
    rules = PathRules(select(layers, [action], approved=False), home="/a", workspace="/")
    is_allowed = judge(layers, action, time_limit_s=PATIENCE_S).decision == "allow"
    assert (rules.objection(path, Access.ALL, named=True) is None) == is_allowed
