"""The rule that `glob` and `grep` share. Each test holds both to it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.trees import plant


@pytest.fixture(params=["glob", "grep"])
def search(request):
    """Finds the files that a glob matches; for `grep`, those among them that hold "hit"."""

    def call(box, pattern="*", **arguments):
        if request.param == "glob":
            return box.call("glob", pattern=pattern, **arguments)
        return box.call("grep", pattern="hit", glob=pattern, **arguments)

    return call


def hits(*paths):
    return dict.fromkeys(paths, "hit\n")


def test_braces_expand_unless_escaped(quick_box, search):
    plant(quick_box, hits("a.c", "b.h", "{x} y.md"))
    assert search(quick_box, "*.{c,h}").data["paths"] == ["a.c", "b.h"]
    assert search(quick_box, r"\{x\} y.md").data["paths"] == ["{x} y.md"]
    assert search(quick_box, "!*.{c,h}").data["paths"] == ["{x} y.md"]
    assert search(quick_box, "*.{c").code == "invalid_argument"


def test_dot_files_are_found_and_version_control_is_not(quick_box, search):
    plant(quick_box, hits(".ci/a.yml", ".b.yml", ".hg/c.yml", "d/.svn/d.yml"))
    quick_box.sh("mkdir .git; echo hit >.git/e.yml")
    assert search(quick_box, ".ci/*.yml").data["paths"] == [".ci/a.yml"]
    for include_ignored in (False, True):
        found = search(quick_box, "**/*.yml", include_ignored=include_ignored)
        assert found.data["paths"] == [".b.yml", ".ci/a.yml"]


def test_an_ignore_file_reaches_neither_a_sibling_nor_a_repository_inside(quick_box, search):
    plant(quick_box, {"p/.gitignore": "*\n"} | hits("q/k.py", "p/r/k.py"))
    quick_box.sh("git init -q p/r")
    assert search(quick_box, "k.py").data["paths"] == ["q/k.py"]
    assert search(quick_box, "k.py", path="p/r").data["paths"] == ["p/r/k.py"]


@pytest.mark.parametrize("setup", [":", "git init -q"])
def test_ignore_files_win_over_a_glob_and_the_reply_names_the_switch(quick_box, search, setup):
    plant(
        quick_box, {".gitignore": "out/\r\n*.log\n/s/gen\n"} | hits("out/m.js", "a.log", "s/gen/g", "s/t/gen")
    )
    quick_box.sh(setup)
    for pattern, path in [("*.js", "out/m.js"), ("a.log", "a.log")]:
        nothing = search(quick_box, pattern)
        assert (nothing.ok, nothing.data["paths"]) == (True, [])
        assert f"Ignore files hid 1 matching file ({path}). Pass include_ignored=true" in nothing.output
        assert search(quick_box, pattern, include_ignored=True).data["paths"] == [path]
    assert search(quick_box, "out/m.js").data["paths"] == ["out/m.js"]
    assert search(quick_box, path="s").data["paths"] == ["s/t/gen"]
    assert "include_ignored" not in search(quick_box, "*.none").output


@pytest.mark.parametrize("setup", [":", "git init -q"])
def test_a_subdirectory_is_searched_alone_under_the_ignore_files_above_it(
    open_box, local_server, search, setup
):
    box = open_box(local_server, policy={"blocked_paths_add": ["a b/src/key"]})
    inside = hits(*(f"a b/src/{name}" for name in ("f", "key", "t/gen", "t/out", "t/u/f")))
    beside = hits("f", "a/f", "a b2/f", "a b/s/f", "a b/sr", "a b/srx/f", "a b/src2/f")
    plant(box, {".gitignore": "a b/src/gen\n", "a b/.ignore": "src/t/out\n"} | inside | beside)
    box.sh(f"{setup}; mkdir -m0 closed 'a b/src/closed'; cd 'a b/src'")
    result = search(box)
    assert result.data["paths"] == ["f", "t/gen", "t/u/f"]
    assert "1 entry denied by the path policy; 1 unreadable entry (closed)" in result.output
    assert search(box, "*/*").data["paths"] == ["t/gen"]


def test_configuration_from_the_environment_has_no_effect(open_box, local_server, search):
    box = open_box(local_server, env={"RIPGREP_CONFIG_PATH": "/tmp/rc", "XDG_CONFIG_HOME": "/tmp"})
    box.sh(
        "echo '--glob=!a' >/tmp/rc; mkdir /tmp/git; echo b >/tmp/git/ignore; git init -q; echo hit | tee a b"
    )
    assert search(box).data["paths"] == ["a", "b"]


def test_links_are_followed_only_when_named(quick_box, search):
    quick_box.sh("mkdir d; echo hit >d/f; ln -s .. d/up; ln -s d link; mkfifo d/pipe")
    assert search(quick_box, "**/f").data["paths"] == ["d/f"]
    assert search(quick_box, path="link").data["paths"] == ["d/f"]


@pytest.mark.parametrize("filters", [{}, {"glob": "*.md"}, {"type": "md"}, {"encoding": "latin-1"}])
def test_grep_counts_the_links_that_it_passes_over(quick_box, filters):
    quick_box.sh("mkdir d; echo hit >a.md; ln -s a.md b.md; ln -s d folder")
    result = quick_box.ok("grep", pattern="hit", **filters)
    assert (result.data["paths"], result.data["skipped"]["links"]) == (["a.md"], 2)
    assert "(b.md, folder)" in result.output


def test_a_bad_entry_is_counted_and_discards_nothing(box, search):
    box.sh("echo hit >f; ln -s gone dangling; mkdir closed; echo '[z-a]' >.gitignore; chmod 0 closed")
    result = search(box, "f")
    assert (result.ok, result.data["paths"], result.data["skipped"]["unreadable"]) == (True, ["f"], 1)
    assert "1 unreadable entry (closed)" in result.output
    assert search(box, "none").ok
    assert search(box, path="closed").code == "permission_denied"


def test_blocked_paths_are_counted_and_nothing_of_them_shows(open_box, local_server, search):
    blocked = ["s[e]c ret{,}", "d/key", "new\nline", "s[e]c ret{,}/inner", "absent"]
    box = open_box(local_server, policy={"blocked_paths_add": blocked})
    plant(box, hits("s[e]c ret{,}/inner/leak", "d/key", "d/keys", "new\nline/leak", "sec ret1"))
    box.sh(r"ln -s s?e* link; mkdir -m0 $'new\nline/leak-closed'")
    for include_ignored in (False, True):
        result = search(box, include_ignored=include_ignored)
        assert (result.data["paths"], result.data["total"]) == (["d/keys", "sec ret1"], 2)
        assert (result.data["skipped"]["denied"], result.data["skipped"]["unreadable"]) == (3, 0)
        assert "3 entries denied" in result.output
    assert "leak" not in search(box, "leak*").output
    for pattern in ("link/*", "/etc/*", "~/.ssh/*", "../*", "/**/passwd"):
        assert search(box, pattern).code == "path_blocked"
    assert search(box, path="link").code == "path_blocked"


def test_a_pattern_can_start_anywhere_that_a_path_can(open_box, local_server, search):
    box = open_box(local_server, policy={"roots": ["/workspace", "/tmp", "~"]})
    plant(box, hits("a/x", "a/b/x", "c/x", "a/-d/-x"))
    home = box.sh("echo hit | tee /tmp/x >~/x; cd a; echo ~").strip()
    expected = {
        "./x": ["x"],
        "../c/*": ["/workspace/c/x"],
        "/workspace/a/b/*": ["b/x"],
        "/tmp/?": ["/tmp/x"],
        "~/x": [f"{home}/x"],
        "{b,-d}/*": ["-d/-x", "b/x"],
        "-x": ["-d/-x"],
    }
    assert {pattern: search(box, pattern).data["paths"] for pattern in expected} == expected
    assert search(box, path="-d").data["paths"] == ["-d/-x"]
    assert "no directory nowhere" in search(box, "nowhere/*").output
    assert search(box, path="nowhere").code == "not_found"


def test_odd_names_come_back_whole_and_one_to_a_line(quick_box, search):
    quick_box.sh(r"echo hit | tee $'a\nb.t' c:1:d.t $'caf\xe9.t' 日本.t")
    result = search(quick_box, "*.t")
    assert result.data["paths"] == ["a\nb.t", "c:1:d.t", "caf\ufffd.t", "日本.t"]
    names = [line.removesuffix(":1:hit") for line in result.output.split("\n")]
    assert names == [r"$'a\nb.t'", "c:1:d.t", r"$'caf\xe9.t'", "日本.t"]


def test_a_timeout_says_so_and_leaves_no_process(open_box, local_server, search):
    box = open_box(local_server, policy={"search_timeout_ms": 500})
    box.sh("mkdir d; mkfifo d/.gitignore")
    result = search(box)
    assert (result.code, result.truncated, result.data["timed_out"]) == ("timeout", True, True)
    assert "rg" not in box.sh("cat /proc/[0-9]*/comm").split()


FILL_PROCESS_TABLE = """
import os, time
children = []
try:
    while True:
        children.append(os.fork() or time.sleep(300))
except OSError:
    os.kill(children[-1], 9)
    os.wait()
"""


def test_a_search_works_with_no_room_for_threads(open_box, docker_server, search):
    box = open_box(docker_server, limits={"pids": 40})
    plant(box, hits("a", "b/c"))
    # Or the agent might start a thread in the last place.
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(box.sh, ["sleep 0.5"] * 4))
    # Leaves room for two: the last child, and Python itself.
    box.sh(f"exec python3 -c '{FILL_PROCESS_TABLE}'")
    found = search(box)
    assert found.ok, found.output
    assert found.data["paths"] == ["a", "b/c"]
