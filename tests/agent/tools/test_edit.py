import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.changes import change
from tests.support.desk import Desk
from tests.support.parts import need_program


def edit(desk, content, old, new, **options):
    desk.put("f", content)
    return desk.call("edit", path="f", old_string=old, new_string=new, **options)


def test_edit_replaces_the_text_and_shows_the_diff(box):
    result = edit(box, b"a\nb\nc\n", "b", "B")
    assert box.get("f") == b"a\nB\nc\n"
    assert result.data["diff"] == "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n"
    assert result.data["diff"].strip() in result.output
    assert (result.data["match"], result.data["replacements"], result.data["first_line"]) == ("exact", 1, 2)


def test_a_hard_link_shows_the_edit(box):
    inode = box.sh("echo old >f; ln f g; stat -c %i f")
    box.ok("edit", path="f", old_string="old", new_string="newer")
    assert (box.get("g"), box.sh("stat -c %i f")) == (b"newer\n", inode)


def test_concurrent_edits_all_land(box):
    box.put("f", "".join(f"<{n}>\n" for n in range(20)).encode())
    box.sh("ln -s f link")

    def change(n):
        box.ok("edit", path="link" if n % 2 else "f", old_string=f"<{n}>", new_string=f"[{n}]")

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(change, range(20)))
    assert box.get("f") == "".join(f"[{n}]\n" for n in range(20)).encode()


@pytest.mark.parametrize("replace_all", [False, True])
@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        pytest.param(b"p\r\nq\r\n", "p\nq", "p\nr\nq", b"p\r\nr\r\nq\r\n", id="crlf"),
        pytest.param(b"p\r\nq", "q", "q\nr", b"p\r\nq\r\nr", id="crlf-last-line"),
        pytest.param(b"p\nq\n", "p\r\nq", "p\r\nr", b"p\nr\n", id="crlf-request"),
        pytest.param(b"p\r\nq\r\n", "\nq", "", b"p\r\n", id="starts-at-line-end"),
        pytest.param(b"p\r\nq\r\n", "\nq", "\nr", b"p\r\nr\r\n", id="keeps-line-end"),
        pytest.param(b"a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\n", id="mixed-span"),
        pytest.param(b"a\r\nb\nc\r\n", "b", "b\nB", b"a\r\nb\nB\nc\r\n", id="mixed-file"),
        pytest.param(b"a\rb\rc", "a\nb", "x\ny", b"x\ry\rc", id="bare-cr"),
        pytest.param(b"a\rb", "\r", "\n", b"a\nb", id="bare-cr-converted"),
        pytest.param(b"a\r\n", "\r\n", "\n", b"a\n", id="only-the-ending"),
        pytest.param(b"\xef\xbb\xbfx=1\n", "x=1", "x=2", b"\xef\xbb\xbfx=2\n", id="bom"),
        pytest.param(b"\xef\xbb\xbfx=1\n", "\ufeffx=1", "\ufeffx=2", b"\xef\xbb\xbfx=2\n", id="bom-given"),
        pytest.param(b"\xff\xfeo\0k\0\n\0", "ok", "\u00e9\n", b"\xff\xfe\xe9\0\n\0\n\0", id="utf16"),
        pytest.param(b"\xff\xfe\0\xd8a\0b", "a", "c", b"\xff\xfe\0\xd8c\0b", id="damaged-utf16"),
        pytest.param(b"# caf\xe9\nn=1\n", "n=1", "n=2", b"# caf\xe9\nn=2\n", id="latin1"),
        pytest.param(b"caf\xe9 1\n", "caf\ufffd 1", "2 caf\ufffd", b"2 caf\xe9\n", id="as-read-showed-it"),
        pytest.param(b"a:\n\ttrue\n", "a:", "b:", b"b:\n\ttrue\n", id="tabs"),
        pytest.param(b"v\n", "v", "'\u2019", b"'\xe2\x80\x99\n", id="curly-new-text"),
        pytest.param(b"<v>", "v", r"$$ $& $' \1 \g<0>", rb"<$$ $& $' \1 \g<0>>", id="literal"),
        pytest.param(b"a  \nb\t\nc \n", "a\nb", "x", b"x\t\nc \n", id="trailing-in-file"),
        pytest.param(b"a\nb\r\nc", "a \nb  ", "x", b"x\r\nc", id="trailing-in-request"),
        pytest.param(b"a \r\nb", "\nb ", "!", b"a !", id="blanks-before-the-span"),
        pytest.param(b"a\t\r\nb", " \nb", "!", b"a!", id="blanks-in-the-span"),
        pytest.param(b"a\xc2\xa0b\xe2\x88\x92c", "a b-", "", b"c", id="spaces-and-dashes"),
        pytest.param(b"it's it\xe2\x80\x99s", "it's", "x", b"x it\xe2\x80\x99s", id="exact-wins"),
    ],
)
def test_only_the_span_changes(desk, content, old, new, expected, replace_all):
    result = edit(desk, content, old, new, replace_all=replace_all)
    assert result.ok, result.output
    assert desk.get("f") == expected


@pytest.mark.parametrize("tool", ["edit", "patch"])
@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (
            'label = "l\u2019onglet"\nsize = 1\n',
            'label = "l\'onglet"\nsize = 1\n',
            'label = "l\'onglet"\nsize = 2\n',
            'label = "l\u2019onglet"\nsize = 2\n',
        ),
        ("a\u00a0\u2014 1 it\u2019s  \n", "a - 1 it's\n", "a - 22 it's\n", "a\u00a0\u2014 22 it\u2019s  \n"),
        ("x = \u201ca\u201d\n", 'x = "a"\n', 'x = f("b", "a")\n', 'x = f("b", \u201ca\u201d)\n'),
        ("it\u2019s fine\n", "it's fine\n", "print('x')\n", "print('x')\n"),
        ("a\u2019\nb\nc\n", "a'\nb\nc\n", "b\nc\na'\n", "b\nc\na\u2019\n"),
        ("a  \r\nb\t\nc\r\n", "a\nb\nc\n", "a\nnew\nb\nC\n", "a  \r\nnew\r\nb\t\nC\r\n"),
        ("a\nb\n", "a \nb\n", "a \nB\n", "a\nB\n"),
        ("a\u2019\n", "a' \n", "a' b\n", "a\u2019 b\n"),
        ("a\u2019 \n", "a' \n", "a'\n", "a\u2019\n"),
        ("a\u2019b\u2014\n", "a'b-\n", "a\u2018b-\n", "a\u2018b\u2014\n"),
    ],
)
def test_what_the_old_and_new_text_share_keeps_its_bytes(desk, tool, content, old, new, expected):
    desk.put("f", content.encode())
    desk.ok(tool, **change(tool, old, new))
    assert desk.get("f").decode() == expected


def test_a_loose_match_is_declared(desk):
    result = edit(desk, b"x \xe2\x80\x94 y  \nit\xe2\x80\x99s\n", "it's", "ok")
    assert desk.get("f") == b"x \xe2\x80\x94 y  \nok\n"
    assert (result.data["match"], "Fuzzy" in result.output) == ("fuzzy", True)


@pytest.mark.parametrize(
    ("content", "old", "new", "code", "said"),
    [
        (b"a\nb\na\n", "a", "x", "ambiguous_match", "lines 1, 3"),
        (b"aaa", "aa", "x", "ambiguous_match", "2 places"),
        (b"a\n" * 99, "a", "x", "ambiguous_match", "more than 20"),
        (b"a \nb\na\t\nb\n", "a\nb", "x", "ambiguous_match", "lines 1, 3"),
        (b"a", "", "x", "invalid_argument", "empty"),
        (b"a", "a", "a", "unchanged", "same"),
        (b"it's", "it\u2019s", "it's", "unchanged", "already"),
        (b"a\0", "a", "b", "binary_file", "binary"),
        (b"", "a", "b", "no_match", "write"),
        (b"a\nb\n", "  ", "x", "no_match", "not found"),
        (b"ab\n", "a ", "x", "no_match", "not found"),
        (b"a\nb\n", "     1\ta\n     2\tb", "x", "no_match", "line numbers"),
        (b"a\nb\n", "1\ta", "x", "no_match", "line numbers"),
        (b"z\nretry_count = 30\n", "retry_cuont = 30", "x", "no_match", "     2\tretry_count = 30"),
        (b"if ready:\n\tstart()\n", "if ready:\n    start()", "x", "no_match", "indentation"),
        (b"one()\ntwo(1)\nthree()\n", "one()\ntwo(2)\nthree()", "x", "no_match", "differs on line 2"),
        (b"timeout = 3000\n", "timeout = 10", "timeout = 3000", "no_match", "already on line 1"),
        (b"caf\xe9 a\n", "a\n", "\u65e5", "invalid_argument", "U+65E5"),
        (b"caf\xe9\n", "caf\ufffd", "th\ufffd", "invalid_argument", "U+FFFD"),
        (b"\xef\xf0\xe8\xe2\xe5\xf2 a", "a", "\u00e9", "invalid_argument", "`encoding`"),
        (b"\xc3\xa9\xff a", "a", "\u00e8", "invalid_argument", "`encoding`"),
        (b"caf\xe9\n", "caf\u00e9", "th\u00e9", "no_match", "`encoding`"),
        (b"\x93a\x94\n", '"a"', '"b"', "no_match", "`encoding`"),
    ],
)
def test_a_refused_edit_says_why_and_changes_nothing(desk, content, old, new, code, said):
    result = edit(desk, content, old, new)
    assert result.code == code
    assert said in result.output
    assert desk.get("f") == content


def test_the_nearest_text_is_found_among_many_like_it(desk):
    content = "".join(f"def handler_{n}(request):\n    return reply({n})\n" for n in range(5000)).encode()
    result = edit(desk, content, "def handler_4321(request):\n    return answer(4321)", "x")
    assert "  8644\t    return reply(4321)" in result.output


def test_a_missing_file_is_not_guessed(desk):
    desk.put("e\u0301.md", b"a")
    result = desk.call("edit", path="\u00e9.md", old_string="a", new_string="b")
    assert (result.code, "e\u0301.md" in result.output) == ("not_found", True)


def test_replace_all_goes_from_first_to_last(desk):
    assert edit(desk, b"aaaaa", "aa", "a", replace_all=True).data["replacements"] == 2
    assert desk.get("f") == b"aaa"


def test_places_that_differ_only_in_line_endings_are_pointed_out(desk):
    assert "1 more place" in edit(desk, b"a\nb\na\r\nb\r\n", "a\nb", "x", replace_all=True).output


def test_sizes_over_the_limit_are_refused(desk):
    desk.set_policy(max_edit_bytes=100)
    assert edit(desk, b"a" + b"b" * 100, "a", "c").code == "too_large"
    assert edit(desk, b"a" * 50, "a", "bbb", replace_all=True).code == "too_large"
    assert desk.get("f") == b"a" * 50


def test_a_long_diff_is_cut_but_the_edit_is_whole(desk):
    result = edit(desk, b"x = 1\n" * 20_000, "1", "22", replace_all=True)
    assert (result.truncated, result.data["replacements"]) == (True, 20_000)
    assert result.output.count("\n") <= 2001
    assert desk.get("f") == b"x = 22\n" * 20_000


def test_the_diff_of_a_long_line_shows_the_change(desk):
    result = edit(desk, b"a" * 500_000 + b"OLD" + b"z" * 500_000, "OLD", "NEW")
    assert result.truncated
    assert "aOLDz" in result.output
    assert "aNEWz" in result.output


PIECES = ["a", "b", " ", "\t", "\n", "\r\n", "\u00e9", "\u2019", "\u2014", "\u00a0"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
PLAIN = str.maketrans("\u2019\u2014\u00a0", "'- ")
ENCODINGS = [
    ("utf-8", ""),
    ("cp1252", ""),
    *((codec, "\ufeff") for codec in ("utf-8", "utf-16-le", "utf-16-be")),
]


@settings(max_examples=400)
@given(
    parts=st.tuples(TEXT, TEXT, TEXT),
    new=st.text("xy\n\u00e8", max_size=8),
    encoding=st.sampled_from(ENCODINGS),
    sloppy=st.booleans(),
    replace_all=st.booleans(),
)
def test_no_byte_outside_the_span_changes(tmp_path, parts, new, encoding, sloppy, replace_all):
    desk, (codec, bom) = Desk(tmp_path), encoding
    before, span, after = f"{bom}caf\u00e9 {parts[0]}", f"<{parts[1]}>", parts[2]
    content = (before + span + after).encode(codec)
    named = None if codec.startswith("utf") else codec
    old = "\n".join(line.rstrip(" \t\r") for line in span.translate(PLAIN).split("\n")) if sloppy else span
    result = edit(desk, content, old, new, replace_all=replace_all, encoding=named)
    assert result.ok, result.output
    head, tail, changed = before.encode(codec), after.encode(codec), desk.get("f")
    assert changed.startswith(head)
    assert changed.endswith(tail)
    # The blanks before a line end that stays are no part of the change.
    assert (
        re.sub(r"[ \t\r\u00a0]*\n", "\n", changed[len(head) : len(changed) - len(tail)].decode(codec)) == new
    )


@settings(max_examples=300)
@given(
    text=st.text("ab\n", min_size=1, max_size=80),
    old=st.text("ab\n", min_size=1, max_size=4),
    new=st.text("ac\n", max_size=6),
)
def test_git_applies_the_diff_to_the_same_result(tmp_path, text, old, new):
    assume(old in text and old != new)
    desk = Desk(tmp_path)
    diff = edit(desk, text.encode(), old, new, replace_all=True).data["diff"]
    assert desk.get("f") == text.replace(old, new).encode()
    desk.put("f", text.encode())
    subprocess.run([need_program("git"), "apply"], input=diff.encode(), cwd=desk.root, check=True)
    assert desk.get("f") == text.replace(old, new).encode()


@pytest.mark.parametrize(
    ("content", "old", "said"),
    [
        (b"a\nb", "b\n", "no final newline"),
        (b"a\r\nb", "a\nb\n", "no final newline"),
        (b"a\nb\n", "b\n\n", "fewer blank lines at its end"),
        (b"a\nb\n", "\na\n", "at its start"),
        (b"a\nb c\n", "a\nb\n", "line 2 goes on"),
    ],
)
def test_a_miss_by_newlines_alone_names_them(desk, content, old, said):
    result = edit(desk, content, old, "x")
    assert (result.code, desk.get("f")) == ("no_match", content)
    assert said in result.output
