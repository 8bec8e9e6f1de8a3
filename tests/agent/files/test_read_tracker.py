import os

import pytest

CHANGES = {
    "write": {"path": "f", "content": "new\n"},
    "edit": {"path": "f", "old_string": "a", "new_string": "new"},
    "patch": {"patch": "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+new\n"},
}


def test_a_change_by_a_command_must_be_read_first(box):
    box.ok("write", path="f", content="a\n")
    box.sh("echo b >>f")
    assert box.call("edit", **CHANGES["edit"]).code == "stale_read"
    box.ok("read", path="f", limit=1)
    box.ok("edit", **CHANGES["edit"])


def test_a_touch_and_our_own_writes_are_not_changes(desk):
    desk.put("f", b"a\n")
    desk.ok("read", path="./f")
    os.utime(desk.root / "f", (1, 1))
    desk.ok("edit", path=str(desk.root / "f"), old_string="a", new_string="b")
    desk.ok("edit", path=str(desk.root / "f"), old_string="b", new_string="a")
    desk.ok("write", path="f", content="z\n", append=True)
    desk.ok("patch", **CHANGES["patch"])
    desk.ok("write", **CHANGES["write"])


@pytest.mark.parametrize("tool", CHANGES)
def test_other_bytes_with_the_same_size_and_time_are_stale_even_after_a_restart(desk, tool):
    desk.put("f", b"a\n1\n")
    status = (desk.root / "f").stat()
    desk.ok("read", path="f")
    desk.put("f", b"a\n2\n")
    os.utime(desk.root / "f", ns=(status.st_atime_ns, status.st_mtime_ns))
    desk.restart()
    assert desk.call(tool, **CHANGES[tool]).code == "stale_read"
    assert desk.get("f") == b"a\n2\n"


@pytest.mark.parametrize("tool", CHANGES)
def test_policy_can_require_a_read(desk, tool):
    desk.set_policy(require_read=True)
    desk.ok("write", path="new", content="needs no read")
    desk.put("f", b"a\n")
    assert desk.call(tool, **CHANGES[tool]).code == "read_required"
    desk.ok("read", path="f")
    desk.restart()
    desk.ok(tool, **CHANGES[tool])


def test_a_file_that_was_deleted_since_can_be_written_again(desk):
    desk.ok("write", path="f", content="a\n")
    (desk.root / "f").unlink()
    assert desk.call("edit", **CHANGES["edit"]).code == "not_found"
    assert "deleted since" in desk.ok("write", **CHANGES["write"]).output


def test_what_delete_removed_is_forgotten(desk):
    desk.ok("write", path="d/f", content="a\n")
    desk.ok("delete", path="d", recursive=True)
    desk.put("d/f", b"made by a command\n")
    desk.ok("write", path="d/f", content="b\n")


def test_reading_a_file_that_turned_binary_clears_the_way(desk):
    desk.ok("write", path="f", content="a\n")
    desk.put("f", b"\0")
    assert desk.call("read", path="f").code == "binary_file"
    desk.ok("write", **CHANGES["write"])


def test_a_change_to_a_file_too_large_to_hash_is_noticed(desk):
    desk.put("f", b"a\n" * 8000)
    os.truncate(desk.root / "f", 4 << 30)
    desk.ok("read", path="f", limit=1)
    desk.ok("write", path="f", content="ours", append=True)
    with (desk.root / "f").open("ab") as file:
        file.write(b"theirs")
    assert desk.call("write", **CHANGES["write"]).code == "stale_read"


@pytest.mark.parametrize("place", [{"offset": 99}, {"offset": 2, "column": 99}])
def test_a_read_that_shows_nothing_does_not_count(desk, place):
    desk.set_policy(require_read=True)
    desk.put("f", b"a\nb\n")
    desk.ok("read", path="f", **place)
    assert desk.call("write", **CHANGES["write"]).code == "read_required"
    desk.ok("read", path="f")
    desk.put("f", b"a\nc\n")
    desk.ok("read", path="f", **place)
    assert desk.call("write", **CHANGES["write"]).code == "stale_read"


def test_reading_a_file_that_was_emptied_clears_the_way(desk):
    desk.ok("write", path="f", content="a\n")
    desk.put("f", b"")
    desk.ok("read", path="f")
    desk.ok("write", **CHANGES["write"])
