import os

import pytest

MIB = 1 << 20


def test_write_makes_parents_and_appends(box):
    created = box.ok("write", path="a/b/f", content="one \u00e9\n")
    appended = box.ok("write", path="a/b/f", content="two", append=True)
    assert box.get("a/b/f") == "one \u00e9\ntwo".encode()
    assert (created.data["created"], appended.data["created"], appended.data["size_bytes"]) == (
        True,
        False,
        10,
    )
    assert box.sh("stat -c %a a/b/f; ls -A a/b").split() == ["644", "f"]


@pytest.mark.parametrize("mode", ["444", "000"])
def test_a_file_that_the_user_may_not_write_is_refused(box, mode):
    box.sh(f"echo keep >f; chmod {mode} f")
    assert box.call("write", path="f", content="x").code == "permission_denied"
    assert box.call("write", path="f", content="x", append=True).code == "permission_denied"
    assert box.call("edit", path="f", old_string="keep", new_string="x").code == "permission_denied"
    assert box.sh("chmod 600 f; cat f; ls -A").split() == ["keep", "f"]


def test_a_writable_file_in_an_unwritable_directory_is_written(box):
    box.sh("mkdir d; echo a long line >d/f; echo old >d/g; chmod 555 d")
    box.ok("write", path="d/f", content="short")
    box.put("d/g", b"streamed")
    assert (box.get("d/f"), box.get("d/g")) == (b"short", b"streamed")
    assert box.call("write", path="d/new", content="x").code == "permission_denied"


def test_a_full_disk_loses_nothing(cramped_box):
    box = cramped_box
    box.sh("printf keep >f; printf keep >linked; ln linked other")
    for arguments in (
        {"path": "f"},
        {"path": "f", "append": True},
        {"path": "linked"},
        {"path": "new/dir/f"},
    ):
        assert box.call("write", content="x" * 2 * MIB, **arguments).code == "no_space"
    assert box.sh("cat f other; echo; ls -A").split() == ["keepkeep", "f", "linked", "other"]


def test_a_file_can_be_changed_where_no_copy_of_it_fits(cramped_box):
    cramped_box.sh("(echo first; head -c 800000 /dev/zero | tr '\\0' x) >f")
    cramped_box.ok("edit", path="f", old_string="first", new_string="the first")
    assert cramped_box.get("/dev/shm/w/f") == b"the first\n" + b"x" * 800000


def test_write_goes_through_a_link(desk):
    (desk.root / "link").symlink_to("target")
    desk.ok("write", path="link", content="x")
    assert desk.tree() == {"link": "target", "target": (b"x", False)}


def test_write_never_guesses_a_name(desk):
    desk.put("e\u0301", b"old")
    desk.ok("write", path="\u00e9", content="new")
    assert (desk.get("e\u0301"), desk.get("\u00e9")) == (b"old", b"new")


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("d", "not_a_file"),
        ("new/", "not_a_file"),
        ("d/f/x", "not_a_directory"),
        ("../outside", "path_blocked"),
        (".git/config", "path_blocked"),
        ("new/" + "n" * 300, "invalid_argument"),
    ],
)
def test_a_bad_path_changes_nothing(desk, path, code):
    desk.put("d/f", b"")
    before = desk.tree()
    assert desk.call("write", path=path, content="x").code == code
    assert desk.tree() == before


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (b"a\r\nb\r\n", b"\xc3\xa9\r\n", "CRLF"),
        (b"\xef\xbb\xbfa\n", b"\xef\xbb\xbf\xc3\xa9\n", "BOM"),
        (b"\xff\xfea\0\r\0\n\0", b"\xff\xfe\xe9\0\r\0\n\0", "UTF-16LE"),
    ],
)
def test_a_file_keeps_its_conventions_unless_told_otherwise(desk, old, new, said):
    desk.put("f", old)
    assert said in desk.ok("write", path="f", content="\u00e9\n").output
    assert desk.get("f") == new
    desk.ok("write", path="f", content="\u00e9\n", verbatim=True)
    assert desk.get("f") == b"\xc3\xa9\n"


@pytest.mark.parametrize("old", [b"a\r\nb\n", b"\0\xffbinary\r\n", b"", "\u00e9".encode() * MIB + b"!"])
def test_a_file_without_conventions_gets_the_content_as_given(desk, old):
    desk.put("f", b"x" + old)
    desk.ok("write", path="f", content="\u00e9\n")
    assert desk.get("f") == b"\xc3\xa9\n"


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_text_that_a_legacy_file_may_not_hold_never_converts_it(desk, append, encoding):
    desk.put("f", b"caf\xe9\n")
    result = desk.call("write", path="f", content="\u65e5", append=append, encoding=encoding)
    assert (result.code, "`encoding`" in result.output) == ("invalid_argument", True)
    assert desk.get("f") == b"caf\xe9\n"


def test_what_read_replaced_is_not_written_back(desk):
    desk.put("f", b"caf\xe9\n")
    assert desk.call("write", path="f", content="th\ufffd\nmore\n").code == "invalid_argument"
    desk.ok("write", path="f", content="caf\ufffd\nmore\n")
    assert desk.get("f") == b"caf\xe9\nmore\n"


def test_the_lines_that_stay_keep_their_mixed_endings(desk):
    desk.put("f", b"a\r\nb\nc\r\n")
    desk.ok("write", path="f", content="a\nb\nC\n")
    assert desk.get("f") == b"a\r\nb\nC\r\n"


def test_append_never_corrupts_utf16(desk):
    desk.put("f", "\ufeffa\r\n".encode("utf-16-be"))
    desk.put("cut", b"\xff\xfea\0b")
    desk.ok("write", path="f", content="b\n", append=True)
    assert desk.call("write", path="f", content="c", append=True, verbatim=True).code == "invalid_argument"
    assert desk.call("write", path="cut", content="c", append=True).code == "invalid_argument"
    assert desk.get("f").decode("utf-16") == "a\r\nb\r\n"


def test_append_leaves_a_huge_file_where_it_is(desk):
    desk.put("f", b"start\n")
    os.truncate(desk.root / "f", 4 << 30)
    before = (desk.root / "f").stat()
    desk.ok("write", path="f", content="end\n", append=True)
    after = (desk.root / "f").stat()
    assert (after.st_ino, after.st_size) == (before.st_ino, before.st_size + 4)
    assert after.st_blocks < 1000
