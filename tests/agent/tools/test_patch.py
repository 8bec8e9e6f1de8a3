import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.desk import Desk

HEAD = "--- a/f\n+++ b/f\n"
ABC = b"a\nb\nc\n"


def envelope(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def update(*lines):
    return envelope("*** Update File: f", *lines)


def new_link(path, target):
    header = f"diff --git a/{path} b/{path}\nnew file mode 120000\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1 @@\n+{target}\n\\ No newline at end of file\n"


def test_one_patch_adds_updates_moves_and_deletes(box):
    box.sh("printf 'a\\nb\\n' | tee f moved >gone; chmod 750 moved")
    patch = envelope(
        *(
            "*** Add File: d/new",
            "+hello",
            "*** Delete File: gone",
            "*** Update File: f",
            "@@",
            " a",
            "-b",
            "+B",
        ),
        *("*** Update File: moved", "*** Move to: e/there", "-a", "+A"),
    )
    result = box.ok("patch", patch=patch)
    assert [(file["action"], file["path"], file["old_path"]) for file in result.data["files"]] == [
        ("added", "d/new", None),
        ("deleted", "gone", None),
        ("updated", "f", None),
        ("moved", "e/there", "moved"),
    ]
    assert [box.get(path) for path in ("d/new", "f", "e/there")] == [b"hello\n", b"a\nB\n", b"A\nb\n"]
    assert box.sh("stat -c %a e/there; ls -A").split() == ["750", "d", "e", "f"]


def test_a_disk_that_fills_half_way_leaves_every_file_as_it_was(cramped_box):
    box = cramped_box
    box.sh("echo a | tee f linked moved >gone; ln linked other")
    state = "find . -type f -printf '%p %i %s %T@\\n' -o -print | sort; cat *"
    before = box.sh(state)
    patch = envelope(
        *(
            "*** Update File: f",
            "-a",
            "+b",
            "*** Update File: linked",
            "-a",
            "+longer",
            "*** Delete File: gone",
        ),
        *("*** Update File: moved", "*** Move to: d/there", "*** Add File: e/big", "+" + "x" * (2 << 20)),
    )
    result = box.call("patch", patch=patch)
    assert (result.code, "Nothing was changed" in result.output) == ("no_space", True)
    assert box.sh(state) == before


def test_a_file_moves_to_another_file_system(cramped_box):
    cramped_box.sh("echo a >f; chmod 700 f")
    cramped_box.ok("patch", patch=update("*** Move to: /workspace/g", "-a", "+b"))
    assert cramped_box.sh("ls -A; stat -c %a /workspace/g; cat /workspace/g").split() == ["700", "b"]


def test_a_read_only_file_undoes_the_files_before_it(box):
    box.sh("echo a | tee f >g; chmod 444 g")
    result = box.call("patch", patch=update("-a", "+b", "*** Update File: g", "-a", "+b"))
    assert result.code == "permission_denied"
    assert box.sh("cat f g; ls -A").split() == ["a", "a", "f", "g"]


@pytest.mark.parametrize(
    ("content", "patch", "expected"),
    [
        pytest.param(ABC, HEAD + "@@ -1,9 +1,7 @@\n a\n-b\n+B\n", b"a\nB\nc\n", id="counts-too-large"),
        pytest.param(ABC, HEAD + "@@ -1 +1 @@\n a\n-b\n+B\n c\n+d", b"a\nB\nc\nd\n", id="counts-too-small"),
        pytest.param(ABC, HEAD + "@@ -70,2 +70,2 @@\n a\n-b\n+B\n", b"a\nB\nc\n", id="wrong-line"),
        pytest.param(ABC, HEAD + "@@ ... @@\n-b\n+B\n", b"a\nB\nc\n", id="no-numbers"),
        pytest.param(
            ABC, HEAD + "@@ -3 +3 @@\n-c\n+C\n@@ -1 +1 @@\n-a\n+A\n", b"A\nb\nC\n", id="out-of-order"
        ),
        pytest.param(ABC, HEAD + "@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n", b"A\nb\nC\n", id="shared-context"),
        pytest.param(ABC, HEAD + "@@\n-a\n+A\n\n" + HEAD + "@@\n-A\n+Z\n", b"Z\nb\nc\n", id="file-twice"),
        pytest.param(ABC, f"So:\n```diff\n{HEAD}@@ -2 +2 @@\n-b\n+B\n```\n- done", b"a\nB\nc\n", id="fence"),
        pytest.param(ABC, "--- f.orig\t2024\n+++ f\t2024\n@@ -2 +1,0 @@\n-b\n", b"a\nc\n", id="backup-name"),
        pytest.param(ABC, "--- old/f\n+++ new/f\n@@ -1,0 +2 @@\n+x\n", b"a\nx\nb\nc\n", id="two-folders"),
        pytest.param(ABC, "diff --git a/f b/f\n@@ -2 +2 @@\n-b\n+B\n", b"a\nB\nc\n", id="no-markers"),
        pytest.param(ABC, "\ufeff--- f\r\n+++ f\r\n@@\r\n-b\r\n+B\r\n", b"a\nB\nc\n", id="saved-on-windows"),
        pytest.param(b"a\n\nb\n", HEAD + "@@ -1,3 +1,3 @@\n a\n\n-b\n+B\n\n\n", b"a\n\nB\n", id="bare-blank"),
        pytest.param(b"a\nx\na\n", HEAD + "@@ -3 +3 @@\n-a\n+A\n", b"a\nx\nA\n", id="number-decides"),
        pytest.param(b"-- a\n", HEAD + "@@ -1 +1 @@\n--- a\n+++ b\n", b"++ b\n", id="lines-like-headers"),
        pytest.param(b"a\r\nb\r\n", HEAD + "@@ -1,2 +1,3 @@\n a\n+x\n b\n", b"a\r\nx\r\nb\r\n", id="crlf"),
        pytest.param(b"a\r\nb", update(" b", "+c"), b"a\r\nb\r\nc", id="crlf-without-last-newline"),
        pytest.param(b"a\nb", HEAD + "@@ -1,2 +1,2 @@\n a\n-b\n+B\n", b"a\nB", id="unsaid-last-newline"),
        pytest.param(b"\xef\xbb\xbfa\n", update("-a", "+b"), b"\xef\xbb\xbfb\n", id="bom"),
        pytest.param(b"\xff\xfea\0\n\0", update("-a", "+b"), b"\xff\xfeb\0\n\0", id="utf16"),
        pytest.param(b"\xe9\na\n", update(" \ufffd", "-a", "+b"), b"\xe9\nb\n", id="latin1"),
        pytest.param(b"th\xe9 1\n", update("-th\ufffd 1", "+th\ufffd 2"), b"th\xe9 2\n", id="as-read-showed"),
        pytest.param(b"\xe2\x80\x94 \na\n", update(" -", "-a", "+b"), b"\xe2\x80\x94 \nb\n", id="loose"),
        pytest.param(b"a\nx\na\n", update("-a", "+A", "*** End of File"), b"a\nx\nA\n", id="end-of-file"),
        pytest.param(b"p\nx\nq\nx\nr\nx\n", update("@@ q", "-x", "+X"), b"p\nx\nq\nX\nr\nx\n", id="anchor"),
        pytest.param(
            b"A\n f\nx\nB\n f\nx\n", update("@@ B", "@@ f", "-x"), b"A\n f\nx\nB\n f\n", id="anchors"
        ),
        pytest.param(b"x\nq\nx\n", update("@@ q", " q", "-x"), b"x\nq\n", id="anchor-repeated-as-context"),
        pytest.param(
            b"x\nx\n", update("@@", "-x", "+1", "", "@@", "-x", "+2"), b"1\n2\n", id="order-decides"
        ),
        pytest.param(ABC, update("-c", "+C", " "), b"a\nb\nC\n", id="blank-context-past-the-end"),
        pytest.param(b"- \na\n", HEAD + "@@\n-- \nDone.", b"a\n", id="like-a-signature"),
        pytest.param(ABC, HEAD + "@@ -2 +2 @@\n-b\n+B\n   \n", b"a\nB\nc\n", id="blanks-after-the-patch"),
        pytest.param(ABC, update("-b").replace("\n", "\r"), b"a\nc\n", id="saved-with-bare-cr"),
        pytest.param(ABC, update("@@", "+d"), b"a\nb\nc\nd\n", id="append"),
        pytest.param(ABC, update("@@ a", "+x"), b"a\nx\nb\nc\n", id="insert-at-anchor"),
        pytest.param(ABC, f"apply_patch <<'E'\n{update('-b')}\nE\n", b"a\nc\n", id="here-document"),
        pytest.param(
            ABC, envelope("*** Delete File: f", "*** Add File: f", "+x", "", "+y"), b"x\n\ny\n", id="anew"
        ),
    ],
)
def test_what_models_write_is_applied(desk, content, patch, expected):
    desk.put("f", content)
    desk.ok("patch", patch=patch)
    assert desk.tree() == {"f": (expected, False)}


@pytest.mark.parametrize(
    ("patch", "code", "said"),
    [
        ("hello", "invalid_patch", "no file"),
        ("@@ -1 +1 @@\n-x\n+y\n", "invalid_patch", "Line 1"),
        (HEAD, "invalid_patch", "no `@@`"),
        (HEAD + "@@ -1,3 +1,3 @@\n-x\n+y\nmiddle\n-x\n+y\n", "invalid_patch", "Line 6"),
        (
            HEAD + "@@\n-x\n+y\n\nmiddle\n more\n@@ -3 +3 @@\n-x\n",
            "invalid_patch",
            "Line 7 of the patch ('middle')",
        ),
        (HEAD + "@@\n-middle\n+1\n@@\n-middle\n+2\n", "invalid_patch", "same lines"),
        (HEAD + "@@ -9 +9 @@\n-x\n+y\n", "ambiguous_match", "lines 1, 3"),
        (HEAD + "@@ -9,0 +10 @@\n+y\n", "no_match", "context"),
        (HEAD + "@@ -2 +2 @@\n-middel\n+y\n", "no_match", "     2\tmiddle"),
        (HEAD + "@@ -2 +2 @@\n-old\n+middle\n", "no_match", "applied before"),
        (HEAD + "@@ -2 +2 @@\n-middle\n+middle\n", "unchanged", "as it is"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "no_match", "does not list"),
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+x\n", "already_exists", "f already"),
        (
            "diff --git a/f b/f\nindex 1..2 100644\nBinary files a/f and b/f differ\n",
            "invalid_patch",
            "--binary",
        ),
        ("diff --git a/f b/f\nGIT binary patch\nliteral 3\nCxyz\n\n", "invalid_patch", "damaged"),
        ("diff --git a/f b/f\nGIT binary patch\nliteral 9999999999\nCxyz\n\n", "too_large", "limit"),
        ("diff --git a/s b/s\nindex 1..2 160000\n", "invalid_patch", "submodule"),
        ("diff --cc f\n", "invalid_patch", "merge"),
        (update("-x", "+y"), "ambiguous_match", "lines 1, 3"),
        (update("@@ nowhere", "-x"), "no_match", "nowhere"),
        (HEAD + "@@\n-middle\n```\n+lost\n", "invalid_patch", "Line 5"),
        (envelope("*** Add File: " + "a/" * 3000), "invalid_patch", "characters"),
        (update("middle"), "invalid_patch", "Line 3"),
        (update("*** Move to: d/g"), "already_exists", "d/g"),
        ("*** Begin Patch\n*** Add File: g\n+half", "invalid_patch", "cut short"),
        (envelope("*** Add File: g", "no plus"), "invalid_patch", "`+`"),
        (envelope("*** Update File: ff", "-x"), "not_found", "ff"),
        (envelope("*** Delete File: d"), "not_a_file", "directory"),
        (envelope("*** Add File: d", "+x"), "not_a_file", "directory"),
        (envelope("*** Add File: f/g", "+x"), "not_a_directory", "f/g"),
        (envelope("*** Add File: ../g", "+x"), "path_blocked", "roots"),
        (envelope("*** Add File: .git/hooks/x", "+x"), "path_blocked", ".git"),
        (envelope("*** Add File: a\0b", "+x"), "invalid_argument", "NUL"),
        (new_link("l", "..") + "--- /dev/null\n+++ b/l/g\n@@ -0,0 +1 @@\n+x\n", "not_a_directory", "link"),
    ],
)
def test_a_refused_patch_says_why_and_changes_nothing(desk, patch, code, said):
    desk.put("f", b"x\nmiddle\nx\n")
    desk.put("d/g", b"")
    before = desk.tree()
    result = desk.call("patch", patch=patch)
    assert result.code == code, result.output
    assert said in result.output
    assert desk.tree() == before


@pytest.mark.parametrize(("content", "said"), [(b"", "empty"), (b"a\rb\r", "bare CR"), (b"a\n\0", "NUL")])
def test_a_file_that_no_hunk_could_fit_says_why(desk, content, said):
    desk.put("f", content)
    assert said in desk.call("patch", patch=update("-a", "+b")).output


def test_an_update_goes_through_a_link_and_a_delete_does_not(desk):
    desk.put("target", b"a\n")
    (desk.root / "f").symlink_to("target")
    desk.ok("patch", patch=update("-a", "+b"))
    desk.ok("patch", patch=envelope("*** Delete File: f"))
    assert desk.tree() == {"target": (b"b\n", False)}


def test_a_file_that_is_deleted_and_added_again_keeps_its_mode_and_links(desk):
    desk.put("f", b"a\n")
    (desk.root / "f").chmod(0o755)
    os.link(desk.root / "f", desk.root / "g")
    desk.ok("patch", patch=envelope("*** Delete File: f", "*** Add File: f", "+b"))
    assert desk.tree() == {"f": (b"b\n", True), "g": (b"b\n", True)}


def test_a_patch_of_thousands_of_files_applies_and_its_list_is_cut(desk):
    result = desk.ok("patch", patch=envelope(*(f"*** Add File: d/{n}\n+{n}" for n in range(2500))))
    assert (result.truncated, len(result.data["files"]), len(desk.tree())) == (True, 2500, 2501)


NAME = st.sampled_from(
    ["a", "b", "linked", "d", "d/e", "d/new/f", "a/f", "link", "link/e", "new", "n/" + "n" * 300]
)
SECTION = st.one_of(
    NAME.map("*** Add File: {}\n+added".format),
    NAME.map("*** Delete File: {}".format),
    NAME.map("*** Update File: {}\n-old\n+newer".format),
    st.builds("*** Update File: {}\n*** Move to: {}".format, NAME, NAME),
)


@settings(max_examples=400)
@given(sections=st.lists(SECTION, min_size=1, max_size=4), doomed=st.booleans())
def test_a_failed_patch_changes_nothing(tmp_path, sections, doomed):
    desk = Desk(tmp_path)
    for name in ("a", "b", "d/e", "full/f"):
        desk.put(name, b"old\n")
    os.link(desk.root / "b", desk.root / "linked")
    (desk.root / "link").symlink_to("d")
    before = desk.tree()
    # That a directory is in the way shows only once the files before it have been changed.
    result = desk.call("patch", patch=envelope(*sections, *["*** Add File: full\n+x"] * doomed))
    assert not (result.ok and doomed)
    assert result.ok or desk.tree() == before
    assert not [name for name in desk.tree() if ".toolbay" in name]


def test_a_hunk_that_is_short_of_its_header_never_loses_lines_in_silence(desk):
    desk.put("f", b"a\nb\nc\nd\n")
    new = "--- /dev/null\n+++ b/n\n@@ -0,0 +1,4 @@\n+a\n+b\n"
    for patch in (f"{new}c\nd\n", "--- a/f\n+++ b/f\n@@ -1,4 +1,4 @@\n a\n-b\n-c\n"):
        assert desk.call("patch", patch=patch).code == "invalid_patch"
    assert (desk.get("f"), desk.call("read", path="n").code) == (b"a\nb\nc\nd\n", "not_found")
    assert "check that none are missing" in desk.ok("patch", patch=new).output
