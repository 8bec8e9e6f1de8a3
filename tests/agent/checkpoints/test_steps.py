"""`undo` takes back the last step and no other, and names what it could not restore."""

import shutil
from dataclasses import replace

import pytest

from tests.support.box import Box
from tests.support.checkpoints import COMMIT, MANY_MODULES, REPOSITORY, left, restore, save, take
from tests.support.parts import eventually


@pytest.fixture
def project(open_box, local_server):
    def open_(commands="", **options):
        box = open_box(local_server, **{"checkpoints": "auto"} | options)
        box.sh(f"set -e; {REPOSITORY}; {commands}")
        return box

    return open_


@pytest.fixture
def auto_desk(desk):
    def set_policy(**policy):
        type(desk).set_policy(desk, **policy)
        desk.session.setup = replace(desk.session.setup, auto_checkpoints=True)

    desk.set_policy = set_policy
    set_policy()
    return desk


def test_an_ignored_file_comes_back_whatever_changed_it(project):
    box = project("mkdir build; echo out >build/out; seq 400000 >big.log")
    box.ok("write", path="good.txt", content="good")
    state = "cat .env good.txt build/* big.log | cksum; ls -A . build"
    before = box.sh(state)
    patch = "--- a/build/out\n+++ b/build/out\n@@ -1 +1 @@\n-out\n+patched\n"
    for step in (
        lambda: box.ok("write", path=".env", content="wrong"),
        lambda: box.ok("edit", path="build/out", old_string="out", new_string="wrong"),
        lambda: box.ok("patch", patch=patch),
        lambda: box.ok("write", path="build/new/deep", content="new"),
        lambda: box.ok("delete", path="build", recursive=True),
        lambda: box.ok("delete", path="big.log"),
        lambda: box.put("big.log", b"wrong"),
        lambda: box.request("POST", "/files/move", json={"source": "build", "destination": "/tmp/b"}),
        lambda: box.sh("rm .env"),
        lambda: box.sh("sed -i s/1/2/ .env; touch new.log"),
    ):
        for path in (".env", "build/out", "big.log"):
            box.ok("read", path=path, limit=1)
        step()
        assert left(box.ok("undo")) == {}
        assert box.sh(state) == before


def test_the_checkpoints_that_results_name_take_back_an_ignored_file_too(project):
    box = project()
    written = box.ok("write", path=".env", content="new").changes
    assert written["changed"] == [".env"]
    restore(box, written["before"])
    assert box.get(".env") == b"KEY=1\n"
    redone = box.ok("undo")
    assert box.get(".env") == b"new"
    box.ok("undo", checkpoint=redone.changes["before"])
    assert box.get(".env") == b"KEY=1\n"


def test_undo_of_git_clean_keeps_the_step_before_and_names_what_is_gone(project):
    box = project("mkdir build; touch build/out")
    box.ok("write", path="main.py", content="new")
    box.sh("git clean -xfdq")
    result = box.ok("undo")
    assert (box.get("main.py"), box.get(".env")) == (b"new", b"KEY=1\n")
    assert left(result) == {"build/": ("removed", "ignored")}
    assert "Gone for good: build/." in result.output
    box.ok("undo")
    assert box.get("main.py") == b"old\n"


def test_without_auto_an_ignored_file_is_named_and_restored_only_if_asked_for(project):
    box = project(checkpoints="manual")
    first = take(box)["id"]
    box.sh("rm .env")
    for result in (box.ok("diff"), box.ok("undo")):
        assert ".env" in result.output
        assert "Nothing differs" not in result.output
        assert "No file changed" not in result.output
    restored = box.request("POST", f"/checkpoints/{first}/restore").json()
    assert restored["not_restored"] == [
        {"path": ".env", "status": "removed", "reason": "ignored", "saved": True}
    ]
    box.request("POST", f"/checkpoints/{first}/restore", params={"include_ignored": True}).raise_for_status()
    assert box.get(".env") == b"KEY=1\n"


@pytest.mark.parametrize("holds_ignored", [False, True])
def test_patches_show_an_ignored_file_only_if_asked_to(project, holds_ignored):
    box = project(checkpoints="manual")
    first = take(box, include_ignored=holds_ignored)["id"]

    def patches(**asked):
        raw = box.request("GET", f"/checkpoints/{first}/patch", params=asked).text
        return raw, box.ok("diff", format="patch", **asked).output

    for command in ("echo KEY=2 >.env; echo new >main.py", "true" if holds_ignored else "rm .gitignore"):
        box.sh(command)
        for patch in patches():
            assert ".env" in patch
            assert "+new" in patch
            assert "KEY" not in patch
        assert all("-KEY=1\n+KEY=2\n" in patch for patch in patches(include_ignored=True))
    box.put("/tmp/patch", patches()[0].encode())
    assert box.sh("git apply -R /tmp/patch; cat main.py") == "old\n"


def test_a_nested_repository_that_comes_goes_or_commits_is_named(project):
    box = project("git clone -q . sub")
    box.sh(f"cd sub; git status -s; {COMMIT} --allow-empty; cd ..")
    box.sh("git clone -q . c")
    box.sh("rm -rf sub")
    assert left(box.ok("undo")) == {"sub/.git/": ("removed", "repository")}
    assert box.get("sub/main.py") == b"old\n"
    result = box.ok("undo")
    assert left(result)["c/.git/"] == ("added", "repository")
    assert "c/.git/" in result.output
    assert box.sh("ls -A c") == ".git\n"
    assert box.ok("undo").output.startswith("Nothing was restored")
    assert box.get("sub/main.py") == b"old\n"


def test_a_new_cache_and_a_look_at_the_repository_are_no_steps(project):
    box = project()
    box.ok("write", path="main.py", content="new")
    for command in ("mkdir __pycache__; touch __pycache__/m.pyc", "git status", "git diff; git log"):
        assert box.ok("bash", command=command).changes is None
    result = box.ok("undo")
    assert box.get("main.py") == b"old\n"
    assert left(result) == {"__pycache__": ("added", "cache")}
    assert "3 later calls made no step" in result.output


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (f"{COMMIT} -a", {".git/": ("changed", "repository")}),
        ("git branch -D side", {".git/": ("changed", "repository")}),
        ("rm -rf .git", {".git/": ("removed", "repository")}),
        ("git clean -xfd __pycache__", {"__pycache__": ("removed", "cache")}),
        ("echo 2 >f", {"/tmp/other/": ("changed", "outside")}),
    ],
)
def test_undo_stops_at_a_step_that_it_cannot_take_back_and_a_repeat_goes_on(project, command, named):
    box = project("git branch side; mkdir __pycache__ /tmp/other; touch __pycache__/m.pyc /tmp/other/f")
    box.ok("write", path="main.py", content="new")
    box.sh("cd /tmp/other" if "/tmp/other/" in named else "true")
    box.sh(command)
    result = box.ok("undo")
    assert (left(result), box.get("main.py")) == (named, b"new")
    assert result.output.startswith("Nothing was restored")
    box.ok("undo")
    assert box.get("main.py") == b"old\n"


def test_a_saved_file_with_the_name_of_a_cache_is_a_step_of_its_own(project):
    box = project()
    box.ok("write", path="main.py", content="new")
    for path in (".vite/config.js", "__pycache__/note"):
        box.ok("write", path=path, content="")
        assert box.ok("undo").changes["removed"] == [path]
    assert box.get("main.py") == b"new"


def test_a_call_that_changes_a_file_that_a_process_has_open_is_a_step(project):
    box = project("touch server.log")
    box.ok("bash", command="exec >>server.log; echo up; exec sleep 60", background=True)
    eventually(lambda: box.get("server.log") == b"up\n")
    box.ok("write", path="main.py", content="new")
    box.ok("write", path="server.log", content="more\n", append=True)
    box.ok("undo")
    assert box.get("main.py") == b"new"
    before = box.get("server.log")
    box.put("server.log", b"wrong")
    box.ok("undo")
    assert (box.get("main.py"), box.get("server.log")) == (b"new", before)


def test_hard_links_are_kept_and_one_that_leads_outside_is_named(project):
    box = project("echo 1 >a; ln a b; echo 1 >c; ln c .git/objects/c")
    for command in ("echo 2 >>a", "rm a", "cp b new; mv new b", "ln -f main.py b"):
        box.sh(command)
        assert left(box.ok("undo")) == {}
        assert box.sh("test a -ef b && cat b") == "1\n"
    box.sh("echo 2 >c")
    assert left(box.ok("undo")) == {"c": ("changed", "hard_link")}


@pytest.mark.parametrize("directory", ["/workspace", "/workspace/d"])
def test_a_closed_directory_gets_its_mode_back(project, directory):
    box = project("mkdir d; touch d/f d/a.log")
    mode = box.sh(f"stat -c %a {directory}")
    box.sh(f"chmod 000 {directory}")
    assert left(box.ok("undo")) == {}
    assert box.sh(f"stat -c %a {directory}; ls d") == f"{mode}a.log\nf\n"


def test_steps_in_a_worktree_and_in_tmp_are_taken_back(project):
    box = project()
    box.ok("write", path="main.py", content="kept")
    worktree = box.ok("worktree", action="enter", name="side").data["path"]
    box.ok("write", path="main.py", content="edited")
    box.sh("echo KEY=2 >.env; touch new")
    assert "+++ b/main.py" in box.ok("diff", checkpoint="cp_4", path=".", format="patch").output
    assert "KEY" not in box.ok("diff", path=".", format="patch").output
    box.ok("write", path="/tmp/made/f", content="1")
    box.sh("echo 2 >/tmp/made/f")
    box.ok("undo")
    assert box.get("/tmp/made/f") == b"1"
    assert [left(box.ok("undo")) for _ in range(3)] == [{}, {}, {}]
    assert box.sh("git status -s --ignored; ls /tmp | grep made; cat main.py") == "old\n"
    assert left(box.ok("undo"))[f"{worktree}/"] == ("added", "worktree")
    box.sh("touch unsaved")
    box.ok("worktree", action="exit")
    assert f"{worktree}/" in left(box.ok("undo"))
    assert box.get("main.py") == b"kept"


def test_the_removal_of_a_worktree_from_inside_is_listed(project):
    box = project()
    worktree = box.ok("worktree", action="enter").data["path"]
    assert box.ok("worktree", action="exit", cleanup=True).changes["removed"] == [f"{worktree}/"]


def test_a_change_deep_in_a_large_ignored_directory_is_a_step_also_in_a_fork(open_box, server):
    box = open_box(server, checkpoints="auto")
    box.sh(f"printf 'node_modules/\nbuild/\n' >.gitignore; mkdir build; touch build/f; {MANY_MODULES}")
    box.sh("touch first")
    box.sh("echo patched >>node_modules/deep/er/index.js")
    box.sh("touch second")
    assert left(box.ok("undo")) == {}
    assert "node_modules/" in box.ok("diff").output
    assert left(box.ok("undo")) == {"node_modules/": ("changed", "ignored")}
    assert box.get("first") == b""
    fork = Box(box.http, box.request("POST", "/fork").raise_for_status().json())
    try:
        for each in (box, fork):
            result = each.ok("undo")
            assert (result.changes["removed"], left(result)) == (["first"], {})
    finally:
        fork.delete()


def test_a_process_that_keeps_writing_does_not_make_undo_useless(project):
    box = project("mkdir build")
    loop = "while :; do echo line; echo line >>build/out; sleep 0.005; done >server.log"
    box.ok("write", path="main.py", content="new")
    box.ok("bash", command=loop, background=True)
    eventually(lambda: "out" in box.ok("ls", path="build").output)
    results = [box.ok("undo") for _ in range(3) if box.get("main.py") == b"new"]
    assert box.get("main.py") == b"old\n"
    assert left(results[-1]) == {"build/": ("changed", "ignored"), "server.log": ("added", "in_use")}


def test_a_file_that_grew_too_large_is_named_and_undo_gets_past_it(auto_desk):
    desk = auto_desk
    desk.set_policy(max_checkpoint_file_bytes=10)
    desk.ok("write", path="f", content="small")
    desk.ok("write", path="g", content="")
    desk.ok("write", path="f", content="x" * 11)
    result = desk.call("undo")
    assert (result.code, left(result)) == ("restore_incomplete", {"f": ("changed", "too_large")})
    assert desk.get("g") == b""
    desk.call("undo")
    assert set(desk.tree()) == {"f"}


def test_auto_resumes_once_the_workspace_fits_and_undo_does_not_jump_the_gap(auto_desk, monkeypatch):
    monkeypatch.setattr("toolbay_agent.checkpoints.auto._BACKOFF_FACTOR", 10**9)
    desk = auto_desk
    desk.set_policy(max_checkpoint_bytes=65536)
    desk.ok("write", path="first", content="")
    (desk.root / "large").mkdir()
    shutil.copy(shutil.which("bash"), desk.root / "large")
    desk.ok("write", path="unsaved", content="")
    desk.ok("delete", path="large", recursive=True)
    desk.ok("write", path="last", content="")
    assert desk.ok("undo").data["changes"]["removed"] == ["last"]
    refused = desk.call("undo")
    assert (refused.code, set(desk.tree())) == ("not_found", {"first", "unsaved"})
    assert 'checkpoint="cp_2"' in refused.output
    assert "not that step alone" in desk.ok("diff").output


def test_undo_does_not_jump_over_a_checkpoint_that_was_evicted(auto_desk):
    desk = auto_desk
    desk.set_policy(max_checkpoints=3)
    save(desk)
    for name in "abcd":
        desk.ok("write", path=name, content="")
    desk.ok("undo")
    assert "had to make room" in desk.call("undo").output
    assert set(desk.tree()) == set("abc")


def test_a_path_that_the_policy_denies_is_neither_saved_nor_named(auto_desk):
    desk = auto_desk
    desk.put("../private", b"hidden content")
    desk.put(".gitignore", b"blocked/\n")
    desk.set_policy(blocked_paths=["blocked"])
    assert desk.call("write", path="../private", content="").code == "path_blocked"
    assert b"hidden content" not in (desk.directory / "state/v1/checkpoints/packs/0").read_bytes()
    desk.put("blocked/f", b"")
    for result in (desk.ok("diff"), desk.ok("undo")):
        assert result.data["denied"] == 1
        assert "blocked" not in result.output + str(result.data)
        assert "Nothing differs" not in result.output
