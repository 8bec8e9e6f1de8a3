"""Whatever real git prints between two trees turns the first into the second."""

import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from tests.support import ROOT
from tests.support.desk import Desk, tree_of
from tests.support.parts import missing, need_program

REPOSITORY = ROOT
NAMES = [
    "a",
    "b",
    "c.txt",
    "a/b",
    "a/b/c",
    "b/a",
    "with space",
    "d b/e f",
    'q"\\\t',
    "\u00e9\n",
    "~/x",
    "-- ",
]
LINES = [
    "same",
    "same",
    "",
    " ",
    "- ",
    "-- x",
    "++ y",
    "@@ -1 +1 @@",
    "\\ z",
    "```",
    "\ufeff\u00e9",
    "*** End Patch",
]
STYLES = [
    ["diff"],
    ["diff", "--no-renames"],
    ["diff", "-U0"],
    ["diff", "-U1", "--no-prefix"],
    ["diff", "-B", "-M"],
    ["diff", "-C", "--find-copies-harder"],
    ["-c", "core.quotePath=false", "diff"],
]


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "safe.directory=*"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = [need_program("git"), *identity, *arguments]
    return subprocess.run(command, cwd=directory, env=env, check=True, stdout=subprocess.PIPE).stdout


def random_lines(rng, count):
    endings = rng.choice([["\n"], ["\n"], ["\r\n"], ["\n", "\r\n"]])
    texts = (rng.choice([*LINES, *(f"line {rng.random()}" for _ in LINES)]) for _ in range(count))
    return [(text + rng.choice(endings)).encode() for text in texts]


def random_entry(rng, old=None):
    """A link's target, or a file's bytes and whether it runs: new, or a variation of `old`."""
    if rng.random() < 0.12:
        return rng.choice(["a", "b", "..", "no where"])
    if not isinstance(old, tuple):
        binary = [b"\0" + rng.randbytes(rng.randrange(3000))] * (rng.random() < 0.15)
        old = b"".join(binary or random_lines(rng, rng.choice([0, 1, 5, 60]))), False
    lines = io.BytesIO(old[0]).readlines()
    for _ in range(rng.randrange(4)):
        start = rng.randint(b"\0" in old[0], len(lines))
        lines[start : start + rng.randrange(3)] = random_lines(rng, rng.randrange(3))
    content = b"".join(lines)
    return content.removesuffix(b"\n") if rng.random() < 0.2 else content, old[1] ^ (rng.random() < 0.2)


def next_tree(rng, tree):
    result = {}
    for name in rng.sample(NAMES, rng.randint(2, 8)):
        if not any(
            f"{a}/".startswith(f"{b}/") for other in result for a, b in ((name, other), (other, name))
        ):
            old = rng.choice([tree.get(name), tree.get(name), rng.choice([None, *tree.values()])])
            result[name] = old if old and rng.random() < 0.3 else random_entry(rng, old)
    return result


def lay_out(root, tree):
    shutil.rmtree(root, ignore_errors=True)
    for name, entry in tree.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry, str):
            path.symlink_to(entry)
        else:
            path.write_bytes(entry[0])
            path.chmod(0o755 if entry[1] else 0o644)


class History:
    def __init__(self, directory):
        self.store, self.work = directory / "store", directory / "work"
        git(directory, "init", "-q", "--bare", "store")

    def git(self, *arguments):
        return git(self.work, f"--git-dir={self.store}", "--work-tree=.", *arguments)

    def commit(self, tree):
        lay_out(self.work, tree)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Subject\n\n- a point\n+ another")


@pytest.mark.parametrize("seed", range(8))
def test_diffs_between_random_trees_give_the_same_tree(tmp_path, seed):
    rng, history = random.Random(seed), History(tmp_path)
    history.commit(first := next_tree(rng, {}))
    tree = first
    for _ in range(6):
        old, tree = tree, next_tree(rng, tree)
        history.commit(tree)
        for style in STYLES:
            desk = Desk(tmp_path)
            lay_out(desk.root, old)
            before = desk.tree()
            result = desk.call("patch", patch=history.git(*style, "--binary", "HEAD~", "HEAD").decode())
            # With -B, git can print a rename onto a file and not a word on what that file held.
            overwrites = "-B" in style and result.code == "already_exists"
            assert desk.tree() == (before if overwrites else tree_of(history.work)), (style, result.output)
    for series in (["format-patch", "--stdout", "-6"], ["log", "-p", "--binary", "--reverse", "-6"]):
        desk = Desk(tmp_path)
        lay_out(desk.root, first)
        desk.ok("patch", patch=history.git(*series).decode())
        assert desk.tree() == tree_of(history.work), series


def test_two_files_are_swapped(desk):
    desk.put("a", b"1")
    desk.put("b", b"2")
    rename = "diff --git a/{0} b/{1}\nsimilarity index 100%\nrename from {0}\nrename to {1}\n".format
    desk.ok("patch", patch=rename("a", "b") + rename("b", "a"))
    assert desk.tree() == {"a": (b"2", False), "b": (b"1", False)}


def test_git_can_push_a_bom_off_the_first_line(desk, tmp_path):
    history = History(tmp_path)
    history.commit({"f": (b"\xef\xbb\xbfa\n", False)})
    history.commit({"f": (b"new\n\xef\xbb\xbfa\n", False)})
    desk.put("f", b"\xef\xbb\xbfa\n")
    desk.ok("patch", patch=history.git("diff", "-U0", "HEAD~").decode())
    assert desk.tree() == tree_of(history.work)


def test_a_binary_patch_is_refused_on_another_file(desk, tmp_path):
    history = History(tmp_path)
    history.commit({"f": (b"\0old", False)})
    history.commit({"f": (b"\0new", False)})
    desk.put("f", b"\0odd")
    assert desk.call("patch", patch=history.git("diff", "--binary", "HEAD~").decode()).code == "no_match"


def test_a_recursive_diff_of_two_folders_applies(desk, tmp_path):
    old = {"f": (b"a\n", False), "d/gone": (b"x\n", False)}
    lay_out(tmp_path / "old", old)
    lay_out(tmp_path / "new", {"f": (b"b", False), "e/with space": (b"y\n", False)})
    lay_out(desk.root, old)
    diff = subprocess.run([need_program("diff"), "-ruN", "old", "new"], cwd=tmp_path, capture_output=True)
    desk.ok("patch", patch=diff.stdout.decode())
    assert desk.tree() == tree_of(tmp_path / "new")


def files_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {
            os.path.normpath(member.name): member.linkname
            or (tar.extractfile(member).read(), member.mode & 0o100)
            for member in tar
            if not member.isdir()
        }


def test_the_history_of_this_repository_replays_to_the_same_tree(quick_box):
    if not (REPOSITORY / ".git").exists() or b"true" in git(
        REPOSITORY, "rev-parse", "--is-shallow-repository"
    ):
        missing("this checkout has no full git history")
    base, *commits = (
        git(REPOSITORY, "rev-list", "--first-parent", "--reverse", "-301", "HEAD").decode().split()
    )
    upload = quick_box.request(
        "PUT", "/archive", params={"path": "."}, content=git(REPOSITORY, "archive", base)
    )
    upload.raise_for_status()
    replayed = 0
    for parent, commit in zip([base, *commits], commits, strict=False):
        if diff := git(REPOSITORY, "diff", "--binary", parent, commit):
            quick_box.ok("patch", patch=diff.decode())
            replayed += 1
    archive = quick_box.request("GET", "/archive", params={"path": "."}).raise_for_status().content
    assert files_in(archive) == files_in(git(REPOSITORY, "archive", commits[-1]))
    assert replayed >= 100
