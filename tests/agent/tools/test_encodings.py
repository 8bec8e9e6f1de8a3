"""A file is UTF-8, or has a BOM, or its caller names an encoding. Nothing is guessed."""

import pytest

from tests.support.changes import TOOLS, as_read, change
from tests.support.images import busybox_image
from tests.support.trees import body, plant
from toolbay_agent.files.safe_open import CHUNK_BYTES

MIB = 1 << 20
SAMPLES = [
    ("gbk", "# 获取用户信息\nn = 1\n", "# 数量\n"),
    ("shift_jis", "// ソースコード\nn = 1;\n", "// 2\u00d73\n"),
    ("big5", "# 許功蓋\nn = 1\n", "# 功\n"),
    ("euc_kr", "# 한글\nn = 1\n", "# 수\n"),
    ("cp1252", "# café\nn = 1\n", "# thé €\n"),
    ("koi8-r", "# привет\nn = 1\n", "# да\n"),
]


def assert_names_encoding(result):
    assert (result.code, "`encoding`" in result.output) == ("invalid_argument", True), result.output


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("codec", "text", "added"), SAMPLES)
def test_text_that_is_not_ascii_needs_the_encoding(desk, tool, codec, text, added):
    desk.put("f", text.encode(codec))
    shown = as_read(desk)
    assert_names_encoding(desk.call(tool, **change(tool, shown, shown + added)))
    assert desk.get("f") == text.encode(codec)
    assert as_read(desk, encoding=codec) == text
    desk.ok(tool, **change(tool, text, text + added), encoding=codec)
    assert desk.get("f") == (text + added).encode(codec)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("codec", "text", "added"), SAMPLES)
def test_a_change_that_is_certain_needs_none(desk, tool, codec, text, added):
    desk.put("f", text.encode(codec))
    shown = as_read(desk)
    desk.ok(tool, **change(tool, shown, shown.replace("n = 1", "n = 2")))
    assert desk.get("f") == text.replace("n = 1", "n = 2").encode(codec)


@pytest.mark.parametrize(
    ("codec", "text", "old"),
    [
        ("shift_jis", "ソ a\\b\n", "\\"),
        ("big5", "功n\n", "\\n"),
        ("gbk", "丂 @\n", "@"),
        ("gb18030", "ß 0\n", "0"),
    ],
)
def test_half_a_character_is_never_replaced(desk, codec, text, old):
    desk.put("f", text.encode(codec))
    arguments = {"path": "f", "old_string": old, "new_string": "/", "replace_all": True}
    assert_names_encoding(desk.call("edit", **arguments))
    desk.call("edit", **arguments, encoding=codec)
    assert desk.get("f") == text.replace(old, "/").encode(codec)


@pytest.mark.parametrize("tool", TOOLS)
def test_half_a_character_is_never_changed_inside_a_longer_text(desk, tool):
    desk.put("f", "a ソ b\n".encode("shift_jis"))
    assert_names_encoding(desk.call(tool, **change(tool, "a \ufffd\\ b\n", "a \ufffd/ b\n")))


@pytest.mark.parametrize("tool", TOOLS)
def test_lines_that_are_shown_alike_are_not_mixed_up(desk, tool):
    desk.put("f", b"# \xe9\nf()\n# \xe8\ng()\n")
    assert_names_encoding(desk.call(tool, **change(tool, as_read(desk), "# \ufffd\ng()\n")))


@pytest.mark.parametrize("head", [b"", b"x\n" * MIB])
def test_adding_lines_looks_at_the_whole_file(desk, head):
    desk.put("f", content := head + "总\n".encode("gbk"))
    insert = {"path": "f", "old_string": "", "new_string": "和", "insert_line": 0}
    assert_names_encoding(desk.call("write", path="f", content="和\n"))
    assert_names_encoding(desk.call("write", path="f", content="和\n", append=True))
    assert_names_encoding(desk.call("edit", **insert))
    desk.ok("write", path="f", content="ascii\n", append=True)
    desk.ok("write", path="f", content="和\n", append=True, encoding="gbk")
    desk.ok("edit", **insert, encoding="gbk")
    assert desk.get("f") == "和\n".encode("gbk") + content + "ascii\n和\n".encode("gbk")


@pytest.mark.parametrize(
    "codec",
    ["iso2022_jp", "iso2022_kr", "utf-16-le", "utf-16-be", "utf-32-be", "utf-16", "utf-8-sig", "cp500"],
)
def test_stateful_wide_and_marked_codecs_work_in_every_tool(desk, codec):
    word = "é" if codec == "cp500" else "日本"
    desk.ok("write", path="f", content=f"a {word}\nb {word}\n", encoding=codec)
    desk.ok("edit", path="f", old_string="b", new_string=word, encoding=codec)
    desk.ok("patch", **change("patch", f"a {word}\n", f"{word} c\n"), encoding=codec)
    text = f"{word} c\n{word} {word}\n"
    assert desk.get("f") == text.encode(codec)
    desk.ok("write", path="f", content=f"{word}\n", append=True, encoding=codec)
    assert desk.get("f").decode(codec) == f"{text}{word}\n"
    assert as_read(desk, offset=2, encoding=codec) == f"{word} {word}\n{word}\n"


def test_a_character_across_chunks_is_whole(desk):
    text = "x" * (CHUNK_BYTES - 1) + "总\n和 1\n"
    desk.put("f", text.encode("gbk"))
    assert as_read(desk, column=CHUNK_BYTES, encoding="gbk") == "总\n和 1\n"
    desk.ok("edit", path="f", old_string="总\n和 1", new_string="总\n和 2", encoding="gbk")
    assert desk.get("f") == text.replace("1", "2").encode("gbk")


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("content", "codec", "new"),
    [
        pytest.param(b"\xef\xbb\xbfa\n", "latin-1", "b\n", id="contradicts-the-bom"),
        pytest.param(b"\xff\xfea\0\n\0", "utf-16-be", "b\n", id="other-byte-order"),
        pytest.param(b"a\0\n\0", "utf-16", "b\n", id="no-byte-order"),
        pytest.param(b"a\n\xff\xff\n", "gbk", "b\n", id="does-not-decode"),
        pytest.param(b"a\n\x87\x90\n", "cp932", "b\n", id="does-not-round-trip"),
        pytest.param(b"a\n", "cp1252", "日\n", id="has-no-such-character"),
        pytest.param(b"a\n", "shift_jis", "\u00a5\n", id="would-be-another-character"),
    ],
)
def test_a_change_that_would_not_round_trip_is_refused(desk, tool, content, codec, new):
    desk.put("f", content)
    assert_names_encoding(desk.call(tool, **change(tool, "a\n", new), encoding=codec))
    assert desk.get("f") == content


@pytest.mark.parametrize(
    "name",
    ["hex", "rot13", "zlib", "base64", "unicode_escape", "idna", "utf-7", "undefined", "nope", "a\0", "é"],
)
def test_only_encodings_of_text_files_are_taken(desk, name):
    desk.put("f", b"a\n")
    assert_names_encoding(desk.call("read", path="f", encoding=name))
    assert_names_encoding(desk.call("grep", pattern="a", encoding=name))
    for tool in TOOLS:
        assert_names_encoding(desk.call(tool, **change(tool, "a\n", "b\n"), encoding=name))


def test_only_verbatim_converts_a_file(desk):
    for content in ("总\n".encode("gbk"), "text\n".encode("utf-16-le")):
        (desk.root / "f").write_bytes(content)
        assert "`encoding`" in desk.call("read", path="f").output
        assert "verbatim=true" in desk.call("write", path="f", content="和\n").output
        desk.ok("write", path="f", content="和\n", verbatim=True, encoding="big5")
        assert desk.get("f") == "和\n".encode("big5")


def test_the_sandbox_has_the_codecs_and_grep_takes_their_python_names(box):
    for codec in ("gbk", "cp932", "big5hkscs", "johab", "iso2022_jp", "euc_jis_2004", "utf_16_le", "utf_32"):
        box.ok("write", path=codec, content="a\n日本 1\n", encoding=codec)
        assert box.get(codec) == "a\n日本 1\n".encode(codec)
        assert body(box.ok("grep", pattern=r"^日\w", path=codec, encoding=codec)) == [f"{codec}:2:日本 1"]
    assert body(box.ok("grep", pattern="日", path="utf_32")) == ["utf_32:2:日本 1"]


def test_the_kit_has_the_codecs_on_an_image_with_no_python(open_box, docker_server):
    box = open_box(docker_server, image=busybox_image())
    for codec in ("gbk", "shift_jis", "big5", "euc_kr", "iso2022_jp"):
        box.put("f", "日本 1\n".encode(codec))
        assert body(box.ok("grep", pattern="日", encoding=codec)) == ["f:1:日本 1"]
        assert body(box.ok("read", path="f", encoding=codec)) == ["     1\t日本 1"]
        box.ok("edit", path="f", old_string="1", new_string="一", encoding=codec)
        assert box.get("f") == "日本 一\n".encode(codec)


def test_grep_says_which_files_were_not_utf8(quick_box):
    plant(
        quick_box,
        {"d/gbk": "a\n总和 = 1\n".encode("gbk"), "marked": "总和\n".encode("utf-16"), "bin": b"\0\xff\1"},
    )
    for where in ({}, {"path": "d"}, {"path": "d/gbk"}, {"output_mode": "count"}):
        output = quick_box.ok("grep", pattern="总和", **where).output
        assert "Not UTF-8, so matches may be missing: 1 file (d/gbk). Pass its `encoding`" in output
    for pattern in (r"^\w+ =", "= 1"):
        assert "`encoding`" in quick_box.ok("grep", pattern=pattern).output
    assert quick_box.ok("grep", pattern="ascii").output == "No matches found."
    assert quick_box.ok("grep", pattern="总和", encoding="gbk").output == "d/gbk:2:总和 = 1\nmarked:1:总和"
    assert "Not valid ascii" in quick_box.ok("grep", pattern="总和", encoding="ascii").output
    assert quick_box.call("grep", pattern="(", encoding="gbk").code == "invalid_argument"


def test_grep_names_wide_files_that_it_could_not_search(quick_box):
    plant(quick_box, {"a": "needle\n".encode("utf-16-le"), "b": "needle\n".encode("utf-32")})
    assert "2 files (a, b). Pass its `encoding`" in quick_box.ok("grep", pattern="needle").output
    assert body(quick_box.ok("grep", pattern="needle", encoding="utf-16-le")) == ["a:1:needle", "b:1:needle"]


def test_grep_pages_through_many_decoded_files(box):
    plant(
        box,
        {f"{n:03}": ("前\n" + "总\n" * (n % 2) + "x" * 70_000 * (n == 5)).encode("gbk") for n in range(200)},
    )
    result = box.ok("grep", pattern="总", encoding="gbk", offset=70, limit=1, before=1)
    assert (body(result), result.data["total"]) == (["--", "141-1-前", "141:2:总"], 100)
    assert len(box.ok("grep", pattern="总", encoding="gbk").data["matches"]) == 100
