import os
import random
import shutil

import pytest

from tests.support import churn
from tests.support.checkpoints import git, save, settle
from toolbay_agent.checkpoints import scan
from toolbay_agent.checkpoints.checkout import Restore
from toolbay_agent.checkpoints.permissions import open_file
from toolbay_agent.errors import Cancelled


def picture(desk):
    return churn.picture(os.fsencode(desk.root))


def restore(desk, checkpoint):
    return desk.ok("checkpoints.restore", id=checkpoint).data["changes"]


def state(desk):
    return desk.ok("checkpoints.list", cursor=None, limit=1000).data


def interrupt(desk, monkeypatch, tool, steps, **arguments):
    """Ends the agent's work before a step of a restore. Returns whether there were that many."""
    step, left = Restore._try, iter(range(steps))

    def counted(*arguments):
        if next(left, None) is None:
            raise Cancelled
        step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Restore, "_try", counted)
        result = desk.call(tool, **arguments)
    desk.restart()
    return result.code == "cancelled"


@pytest.mark.parametrize("seed", range(12))
def test_random_trees_come_back_also_after_an_interruption(desk, monkeypatch, seed):
    rng, trees = random.Random(seed), {}
    for _ in range(6):
        for _ in range(20):
            churn.change(rng, os.fsencode(desk.root))
        trees[save(desk)] = picture(desk)
    for target in rng.sample(list(trees), len(trees)):
        start = picture(desk)
        if interrupt(desk, monkeypatch, "checkpoints.restore", rng.randrange(12), id=target):
            assert state(desk)["unfinished_restore"] == target
            before = restore(desk, target)["before"]
            assert picture(desk) == trees[target]
            restore(desk, before)
            assert picture(desk) == start
            restore(desk, target)
        assert picture(desk) == trees[target]
        assert state(desk)["unfinished_restore"] is None


def test_undo_after_a_finished_restore_skips_its_half_done_state(desk, monkeypatch):
    first = save(desk)
    desk.put("a", b"")
    desk.put("b", b"")
    tree = desk.tree()
    assert interrupt(desk, monkeypatch, "checkpoints.restore", 1, id=first)
    save(desk)
    restore(desk, first)
    desk.ok("undo")
    assert desk.tree() == tree


def test_giving_up_a_killed_restore_leaves_no_draft(desk, monkeypatch):
    desk.put("d/f", b"")
    first = save(desk)
    shutil.rmtree(desk.root / "d")
    second = save(desk)
    assert interrupt(desk, monkeypatch, "checkpoints.restore", 1, id=first)
    desk.put("d/.toolbay-0.tmp", b"half")
    restore(desk, second)
    assert desk.tree() == {}


def test_work_done_after_an_interruption_is_what_the_finished_restore_saves(desk, monkeypatch):
    first = save(desk)
    desk.put("a", b"")
    desk.put("b", b"")
    assert interrupt(desk, monkeypatch, "checkpoints.restore", 1, id=first)
    desk.put("later", b"work")
    tree = desk.tree()
    restore(desk, restore(desk, first)["before"])
    assert desk.tree() == tree


@pytest.mark.parametrize("wait", [lambda: None, settle], ids=["at once", "settled"])
def test_a_change_with_the_same_size_and_mtime_is_seen(desk, wait):
    desk.put("f", b"one")
    status = os.stat(desk.root / "f")
    wait()
    first = save(desk)
    desk.put("f", b"two")
    os.utime(desk.root / "f", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert restore(desk, first)["changed"] == ["f"]
    assert desk.get("f") == b"one"


def test_only_changed_files_are_read_again_also_by_a_new_agent(desk, monkeypatch):
    for number in range(1100):
        desk.put(f"d{number % 2}/{number}", b"%d" % number)
    settle()
    save(desk)
    desk.restart()
    desk.put("d0/0", b"changed")
    desk.put("d0/new", b"new")
    opened = []
    monkeypatch.setattr(scan, "open_file", lambda name, *rest: opened.append(name) or open_file(name, *rest))
    taken = desk.ok("checkpoints.take").data
    assert sorted(opened) == [b"0", b"new"]
    assert (taken["files"], taken["counts"]) == (1101, {"added": 1, "changed": 1, "removed": 0})


def test_a_restore_writes_through_no_link(desk):
    desk.put("d/f", b"inside")
    desk.put("g", b"inside")
    first = save(desk)
    outside = desk.directory / "outside"
    (desk.root / "d").rename(outside)
    (outside / "f").write_bytes(b"outside")
    (desk.root / "d").symlink_to(outside)
    (desk.root / "g").unlink()
    os.link(outside / "f", desk.root / "g")
    restore(desk, first)
    assert desk.tree() == {"d": None, "d/f": (b"inside", False), "g": (b"inside", False)}
    assert (outside / "f").read_bytes() == b"outside"


def test_unchanged_files_keep_their_times(desk):
    desk.put("same", b"same")
    first = save(desk)
    stamp = os.stat(desk.root / "same").st_ctime_ns
    desk.put("other", b"")
    restore(desk, first)
    assert os.stat(desk.root / "same").st_ctime_ns == stamp


def test_no_git_directory_is_touched_at_any_depth(desk):
    desk.put("f", b"1")
    desk.put("inner/g", b"1")
    for top in (desk.root / "inner", desk.root):
        git(top, "init", "-q")
        git(top, "add", ".")
        git(top, "commit", "-qm", "first")
    first = save(desk, include_ignored=True)
    desk.put("f", b"2")
    git(desk.root, "stash", "-q")
    desk.put("inner/g", b"2")
    git(desk.root / "inner", "commit", "-qam", "second")
    git(desk.root, "clone", "-q", "inner", "cloned")

    def own_files():
        paths = [path for path in desk.root.rglob("*") if ".git" in path.parts]
        return {path: path.lstat().st_ctime_ns for path in paths}

    before = own_files()
    restore(desk, first)
    assert own_files() == before
    assert desk.get("inner/g") == b"1"
    assert os.listdir(desk.root / "cloned") == [".git"]


def test_a_removed_workspace_comes_back(desk):
    desk.put("d/f", b"1")
    first = save(desk)
    shutil.rmtree(desk.root)
    assert restore(desk, first)["added"] == ["d/f"]


def test_what_no_checkpoint_can_hold_is_named_and_never_lost(desk):
    desk.set_policy(max_checkpoint_file_bytes=10)
    desk.put("grows", b"small")
    desk.put("other", b"1")
    first = save(desk)
    desk.put("grows", b"x" * 11)
    desk.put("other", b"2")
    desk.put("large", b"x" * 11)
    os.mkfifo(desk.root / "pipe")
    assert desk.ok("checkpoints.take").data["left_out"] == [
        {"path": "grows", "reason": "too_large"},
        {"path": "large", "reason": "too_large"},
        {"path": "pipe", "reason": "special"},
    ]
    assert "not compared: grows, large" in desk.ok("diff", checkpoint=first).output
    failed = desk.call("checkpoints.restore", id=first)
    assert failed.code == "restore_incomplete"
    assert "grows: the file in its place is too large" in failed.output
    assert (desk.get("grows"), desk.get("other")) == (b"x" * 11, b"1")
    (desk.root / "grows").unlink()
    restore(desk, first)
    assert sorted(os.listdir(desk.root)) == ["grows", "large", "other", "pipe"]


def test_a_tree_deeper_than_a_path_can_be_long(desk):
    fd = os.open(desk.root, os.O_RDONLY)
    for _ in range(205):
        os.mkdir("d" * 30, dir_fd=fd)
        fd, parent = os.open("d" * 30, os.O_RDONLY, dir_fd=fd), fd
        os.close(parent)
    os.close(fd)
    taken = desk.ok("checkpoints.take").data
    assert [each["reason"] for each in taken["left_out"]] == ["too_deep"]
    shutil.rmtree(desk.root / ("d" * 30))
    assert restore(desk, taken["id"])["counts"]["added"] == 1


class TestIgnoredFiles:
    def test_are_left_out_and_left_alone(self, desk):
        desk.put(".gitignore", b"*.log\nbuild/\n")
        desk.put("old.log", b"1")
        first = save(desk)
        for path in ("old.log", "new.log", "build/out", "new/deep.log", "new/code"):
            desk.put(path, b"2")
        assert restore(desk, first)["removed"] == ["new/code"]
        assert {desk.get(path) for path in ("old.log", "new.log", "build/out", "new/deep.log")} == {b"2"}

    def test_are_restored_if_asked_for(self, desk):
        desk.put(".gitignore", b"*.log\n")
        desk.put("old.log", b"1")
        first, tree = save(desk, include_ignored=True), desk.tree()
        desk.put("old.log", b"2")
        desk.put("new.log", b"2")
        later = desk.tree()
        before = restore(desk, first)["before"]
        assert desk.tree() == tree
        restore(desk, before)
        assert desk.tree() == later

    def test_stay_if_only_the_checkpoint_ignores_them(self, desk):
        desk.put(".gitignore", b"*.env\ncache/\n")
        desk.put("old.env", b"1")
        first = save(desk)
        (desk.root / ".gitignore").unlink()
        for path in ("old.env", "new.env", "cache/f"):
            desk.put(path, b"2")
        assert restore(desk, first)["removed"] == []
        assert {desk.get(path) for path in ("old.env", "new.env", "cache/f")} == {b"2"}

    @pytest.mark.parametrize("steps", [1, 100])
    def test_stay_if_they_are_ignored_only_now(self, desk, monkeypatch, steps):
        first = save(desk)
        desk.put(".gitignore", b"modules/\n")
        desk.put("modules/f", b"1")
        desk.put("code", b"1")
        if interrupt(desk, monkeypatch, "checkpoints.restore", steps, id=first):
            restore(desk, first)
        assert desk.tree() == {"modules": None, "modules/f": (b"1", False)}

    def test_that_the_checkpoint_holds_are_saved_and_then_restored(self, desk):
        desk.put("data/f", b"1")
        desk.put("notes", b"1")
        first = save(desk)
        desk.put(".gitignore", b"data/\nnotes\n")
        for path in ("data/f", "data/new", "notes"):
            desk.put(path, b"2")
        later = desk.tree()
        changes = restore(desk, first)
        assert changes["changed"] == ["data/f", "notes"]
        assert desk.get("data/new") == b"2"
        restore(desk, changes["before"])
        assert desk.tree() == later

    def test_that_git_tracks_are_like_any_other(self, desk):
        git(desk.root, "init", "-q")
        desk.put(".gitignore", b"dist/\n")
        desk.put("dist/tracked", b"1")
        git(desk.root, "add", "-f", "dist/tracked")
        first = save(desk)
        (desk.root / "dist/tracked").unlink()
        desk.put("dist/other", b"2")
        second = save(desk)
        assert restore(desk, first)["added"] == ["dist/tracked"]
        assert restore(desk, second)["removed"] == ["dist/tracked"]
        assert desk.get("dist/other") == b"2"

    def test_in_the_way_stop_only_their_own_path(self, desk):
        desk.put(".gitignore", b"*.pyc\n")
        desk.put("module", b"a file")
        first = save(desk)
        (desk.root / "module").unlink()
        desk.put("module/code.pyc", b"kept")
        desk.put("other", b"")
        failed = desk.call("checkpoints.restore", id=first)
        assert "module: the directory in its place holds ignored files" in failed.output
        assert set(desk.tree()) == {".gitignore", "module", "module/code.pyc"}


class TestUndo:
    def test_walks_back_and_can_be_taken_back(self, desk):
        assert desk.call("undo").code == "not_found"
        for content in (b"1", b"2"):
            desk.put("f", content)
            save(desk, label=f"at {content.decode()}")
        desk.put("f", b"3")
        first = desk.ok("undo")
        assert desk.get("f") == b"2"
        assert first.output.startswith("Went back to cp_2: changed f.")
        desk.ok("undo")
        assert desk.get("f") == b"1"
        assert desk.call("undo").code == "unchanged"
        desk.ok("undo", checkpoint=first.data["changes"]["before"])
        assert desk.get("f") == b"3"
        desk.ok("undo", checkpoint="at 2")
        assert desk.get("f") == b"2"
        desk.ok("undo")
        assert desk.get("f") == b"3"

    def test_gets_past_what_it_has_to_leave(self, desk):
        desk.put(".gitignore", b"*.pyc\n")
        save(desk)
        desk.put("first", b"")
        save(desk)
        desk.put("package/code.py", b"")
        desk.put("package/code.pyc", b"")
        desk.ok("undo")
        desk.ok("undo")
        assert set(desk.tree()) == {".gitignore", "package", "package/code.pyc"}
        assert desk.call("undo").code == "unchanged"

    def test_repeated_finishes_one_that_was_interrupted(self, desk, monkeypatch):
        save(desk)
        desk.put("a", b"")
        desk.put("b", b"")
        assert interrupt(desk, monkeypatch, "undo", 1)
        assert desk.ok("undo").data["changes"]["removed"] == ["a", "b"]

    def test_keeps_to_the_path_policy(self, desk):
        desk.put("private/key", b"1")
        desk.put("f", b"1")
        save(desk)
        desk.set_policy(blocked_paths=["private"])
        desk.put("private/key", b"2")
        desk.put("f", b"2")
        result = desk.ok("undo")
        assert (desk.get("private/key"), desk.get("f"), result.data["denied"]) == (b"2", b"1", 1)
        assert "key" not in result.output + str(result.data)

    def test_names_the_files_that_it_could_not_take_back(self, desk):
        desk.set_policy(max_checkpoint_file_bytes=10, blocked_paths=["private"])
        desk.put("lost", b"x" * 11)
        save(desk)
        (desk.root / "lost").rename(desk.root / "new")
        desk.put("private", b"x" * 11)
        desk.put("f", b"")
        assert "so not taken back: lost, new." in desk.ok("undo").output

    def test_restores_a_root_whose_parent_is_gone(self, desk):
        desk.put("a/root/f", b"1")
        save(desk)
        desk.set_policy(roots=["a/root"])
        shutil.rmtree(desk.root / "a")
        desk.ok("undo")
        assert desk.get("a/root/f") == b"1"

    def test_leaves_a_working_directory_that_it_removed(self, desk):
        save(desk)
        desk.put("new/f", b"")
        desk.session.cwd = str(desk.root / "new")
        assert "The working directory is gone" in desk.ok("undo").output
        assert desk.session.cwd == str(desk.root)

    def test_names_the_checkpoints_that_there_are(self, desk):
        save(desk, label="start")
        assert "The newest are cp_1 (start)." in desk.call("undo", checkpoint="cp_9").output
