"""Real git is the judge of what is ignored."""

import os
import random
import shutil

import pytest

from tests.support.checkpoints import git, save, settle
from toolbay_agent.checkpoints.gitignore import Patterns

NAMES = ["a", "b", "ab", "a.log", "B.LOG", "a b", "a ", "#a", "!a", "[a]", "é", "a*", "-"]
PIECES = [
    *("a", "b", "ab", "*", "**", "?", "??", "*.log", "a*", "*b", "*a*", "[ab]", "[!a]", "[a-c]*", "[]a[]*"),
    *(
        "[[:upper:]]*",
        "[[:nope:]]",
        "[a",
        "[z-a]",
        "[a-]",
        r"\#a",
        r"\!a",
        r"a\ ",
        "a ",
        r"a\*",
        "a**",
        "é",
        "#a",
    ),
]


def held(desk):
    """The files that a checkpoint holds now."""
    save(desk)
    entries = desk.ok("diff", checkpoint="empty").data["entries"]
    return {entry["path"] for entry in entries if entry["kind"] != "directory"}


def seen_by_git(top):
    listed = git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return set(os.fsdecode(listed).split("\0")[:-1])


@pytest.fixture
def desk(desk):
    save(desk, label="empty")
    return desk


def ignore_file(rng):
    lines = [
        rng.choice(["", "", "", "!"])
        + rng.choice(["", "", "/"])
        + "/".join(rng.choices(PIECES, k=rng.choice([1, 1, 1, 2, 3])))
        + rng.choice(["", "", "/"])
        for _ in range(rng.randrange(1, 6))
    ]
    return (rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines)).encode()


@pytest.mark.parametrize("seed", range(4))
def test_random_ignore_files_mean_what_they_mean_to_git(desk, seed):
    rng = random.Random(seed)
    git(desk.root, "init", "-q")
    for directory in ("", "a/", "a/b/", "a/b/a/", "b/", "b/a.log/"):
        (desk.root / directory).mkdir(exist_ok=True)
    for directory in [desk.root, *(path for path in desk.root.rglob("*") if ".git" not in path.parts)]:
        for name in NAMES:
            if not (directory / name).exists():
                (directory / name).touch()
    settle()
    sizes, files = set(), {}
    for _ in range(40):
        path = rng.choice([".gitignore", "a/.gitignore", ".git/info/exclude", "../.config/git/ignore"])
        desk.put(path, ignore_file(rng))
        files[path] = desk.get(path)
        expected = seen_by_git(desk.root)
        assert held(desk) == expected, files
        sizes.add(len(expected))
    assert len(sizes) > 5


@pytest.mark.parametrize(("version", "hashes"), [(2, "sha1"), (3, "sha1"), (4, "sha1"), (2, "sha256")])
def test_tracked_files_are_not_ignored(desk, version, hashes):
    git(desk.root, "init", "-q", f"--object-format={hashes}")
    desk.put(".gitignore", b"*.log\ndist/\n")
    tracked = ["a.log", "dist/" + "long" * 50 + "/f", "dist/z", "later.log"]
    for path in (*tracked, "b.log", "dist/other", "dist/deep/other"):
        desk.put(path, b"")
    settle()
    assert held(desk) == {".gitignore"}
    git(desk.root, "add", "-f", *tracked[:-1])
    git(desk.root, "add", "-f", *(["--intent-to-add"] if version > 2 else []), tracked[-1])
    git(desk.root, "update-index", f"--index-version={version}")
    assert held(desk) == seen_by_git(desk.root) == {".gitignore", *tracked}


def test_a_nested_repository_has_only_its_own_rules(desk):
    desk.put(".gitignore", b"*.log\n")
    desk.put("inner/.gitignore", b"*.tmp\n")
    for path in ("a.log", "a.tmp", "inner/a.log", "inner/a.tmp", "inner/private"):
        desk.put(path, b"")
    git(desk.root / "inner", "init", "-q", f"--separate-git-dir={desk.directory}/elsewhere")
    desk.put("../elsewhere/info/exclude", b"private\n")
    assert held(desk) == {".gitignore", "a.tmp", "inner/.gitignore", "inner/a.log"}


def test_a_workspace_inside_a_repository_has_its_rules(desk):
    git(desk.directory, "init", "-q")
    desk.put("../.gitignore", b"/workspace/a\n")
    desk.put("../.gitconfig", b"[core]\n\texcludesFile = ~/mine # a comment\n")
    desk.put("../mine", b"b\n")
    for name in "abc":
        desk.put(name, b"")
    assert held(desk) == seen_by_git(desk.root) == {"c"}


def test_broken_git_files_hold_up_nothing(desk):
    desk.put(".git/index", b"DIRC\0\0\0\4\xff\xff\xff\xff" + b"\xff" * 500)
    os.mkfifo(desk.root / ".git/config")
    desk.put(".gitignore", b"a\n\\\n\0[\n")
    desk.put("a", b"")
    assert held(desk) == {".gitignore"}
    shutil.rmtree(desk.root / ".git")
    desk.put(".git", b"gitdir: \0nowhere")
    assert held(desk) == {".gitignore"}


def test_no_pattern_stalls_the_agent():
    patterns = Patterns(b"*a" * 50 + b"b\n" + b"**/a/" * 30 + b"b\n")
    assert patterns.verdict(b"a/" * 150 + b"a" * 255, b"a" * 255) is None
