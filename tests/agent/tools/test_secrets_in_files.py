"""The file tools show no part of a secret, and write back what they masked."""

import base64
import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.changes import TOOLS, as_read, change
from tests.support.desk import Desk
from tests.support.trees import body, plant
from toolbay_agent.files.safe_open import CHUNK_BYTES

TOKEN = "Zq7Kw9Xv3Jm5Qp8Rt2Yh"
WIDE = "Gé4Vñ6Büx1Nö0"
KEY_LINES = [base64.b64encode(random.Random(n).randbytes(30)).decode() for n in range(4)]
KEY = "\n".join(["-----BEGIN KEY-----", *KEY_LINES, "U8w=", "-----END KEY-----"])
SECRETS = {"DB": "postgres", "TOKEN": TOKEN, "WIDE": WIDE, "KEY": KEY}
ENCODED = base64.b64encode(TOKEN.encode()).decode()


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, secrets=SECRETS)


def assert_hidden(text):
    for secret in (TOKEN, WIDE, *KEY_LINES, "U8w="):
        for at in range(len(secret) - 3):
            assert secret[at : at + 4] not in text


def everything(result):
    return json.dumps([result.output, result.error, result.data], ensure_ascii=False)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("stand_in", ["[secret:DB]", "*" * 8])
@pytest.mark.parametrize(("old", "new"), [("n = 1", "n = 2"), ("ql://a", "ql://b"), ("url", "uri")])
def test_what_was_masked_is_restored_in_its_file(desk, tool, stand_in, old, new):
    desk.put("f", (text := "url = postgresql://a\nn = 1\n").encode())
    shown = text.replace("postgres", stand_in)
    desk.ok(tool, **change(tool, shown, shown.replace(old, new)))
    assert desk.get("f").decode() == text.replace(old, new)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("stand_in", ["[secret:TOKEN]", "*" * len(TOKEN)])
def test_a_new_line_gets_the_secret_only_in_the_file_that_holds_it(desk, tool, stand_in):
    desk.put("f", f"A={TOKEN}\n".encode())
    desk.put("other", b"a\n")
    desk.ok(tool, **change(tool, f"A={stand_in}\n", f"A={stand_in}\nB={stand_in}\n"))
    assert desk.get("f").decode() == f"A={TOKEN}\nB={TOKEN}\n"
    result = desk.call(tool, **change(tool, "a\n", f"a\nB={stand_in}\n", path="other"))
    assert (result.code, "in a command" in result.output) == ("invalid_argument", True)
    assert desk.get("other") == b"a\n"


def test_no_way_of_adding_text_writes_a_placeholder(desk):
    desk.put("f", b"a\n")
    for result in (
        desk.call("write", path="new", content="[secret:DB]"),
        desk.call("write", path="f", content="[secret:DB]", append=True),
        desk.call("write", path="f", content="[secret:DB]", verbatim=True),
        desk.call("edit", path="f", old_string="", new_string="[secret:DB]", insert_line=1),
        desk.call("patch", patch="*** Begin Patch\n*** Add File: new\n+[secret:DB]\n*** End Patch"),
    ):
        assert (result.code, "$DB" in result.output) == ("invalid_argument", True)
    assert desk.tree() == {"f": (b"a\n", False)}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("see [secret:DB]\n", "see [secret:DB] and [secret:DB]\n[secret:DB]\n"),
        ("a\n", "[secret:OTHER]\nmask = '********'\n"),
        ("postgres\n", "postgres\n# ********\npostgres 2\n"),
    ],
)
def test_what_stands_for_no_secret_is_written_as_it_is(desk, tool, old, new):
    desk.put("f", old.encode())
    desk.ok(tool, **change(tool, old, new))
    assert desk.get("f").decode() == new


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("text", "changed"),
    [
        (f"a {TOKEN}\nb {ENCODED}\n", lambda shown: shown + "c [secret:TOKEN]\n"),
        (f"a {TOKEN}\nb [secret:TOKEN]\n", lambda shown: shown + "c [secret:TOKEN]\n"),
        (f"{KEY}\n", lambda shown: shown.partition("\n")[2]),
    ],
)
def test_a_placeholder_with_several_meanings_is_not_guessed(desk, tool, text, changed):
    desk.put("f", text.encode())
    result = desk.call(tool, **change(tool, as_read(desk), changed(as_read(desk))))
    assert (result.code, "several different texts" in result.output) == ("invalid_argument", True)
    assert desk.get("f").decode() == text


def test_a_placeholder_can_be_replaced_by_asterisks_only_of_another_length(desk):
    desk.put("f", b"pw = postgres\n")
    assert desk.call("edit", path="f", old_string="pw = [secret:DB]", new_string="pw = ********").code
    desk.ok("edit", path="f", old_string="[secret:DB]", new_string="*******")
    assert desk.get("f") == b"pw = *******\n"


def test_a_key_survives_a_write_that_drops_the_last_newline(desk):
    desk.put("f", f"a\n{KEY}\n".encode())
    desk.ok("write", path="f", content="b" + as_read(desk)[1:-1])
    assert desk.get("f").decode() == f"b\n{KEY}"


def test_a_secret_is_not_restored_in_another_encoding(desk):
    desk.put("f", f"\ufeff{TOKEN}".encode())
    for verbatim in (False, True):
        assert not desk.call(
            "write", path="f", content="[secret:TOKEN]", encoding="cp500", verbatim=verbatim
        ).ok


def test_an_edit_matches_no_part_of_a_secret_or_of_its_placeholder(desk):
    desk.put("f", f"T={TOKEN} Z secret\n".encode())
    for old in (f"T={TOKEN[:5]}", "T=[secret:TOKEN", "TOKEN]"):
        assert desk.call("edit", path="f", old_string=old, new_string="x").code == "no_match"
    assert (
        desk.call("patch", patch=f"*** Update File: f\n@@ T={TOKEN[:5]}\n+x\n*** End Patch").code
        == "no_match"
    )
    desk.ok("edit", path="f", old_string="Z", new_string="Y", replace_all=True)
    desk.ok("edit", path="f", old_string="secret", new_string="open")
    assert desk.get("f").decode() == f"T={TOKEN} Y open\n"


@pytest.mark.parametrize("before", [CHUNK_BYTES - 60, CHUNK_BYTES - 25, CHUNK_BYTES - 3])
@pytest.mark.parametrize("codec", ["utf-8", "latin-1"])
def test_a_secret_across_chunks_is_masked(desk, before, codec):
    desk.put("f", ("x" * before + f"{TOKEN} {WIDE}\n{KEY}\nend\n").encode(codec))
    expected = "x[secret:TOKEN] [secret:WIDE]\n" + "[secret:KEY]\n" * 7 + "end\n"
    assert as_read(desk, column=before, encoding=codec) == expected
    assert as_read(desk, offset=7, encoding=codec) == "[secret:KEY]\n" * 2 + "end\n"


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "read_as", ["cp500", "utf-16-le", "utf-16-be", "latin-1", "gbk", "cp437", "utf-32-le"]
)
@pytest.mark.parametrize("lead", ["", "é", "a"])
def test_a_wrong_encoding_is_no_way_to_a_secret(desk, saved_as, read_as, lead):
    secrets = [TOKEN, WIDE] if saved_as == "utf-8" else [TOKEN]
    desk.put("f", f"{lead}{' '.join(secrets)} and more\n".encode(saved_as))
    recovered = desk.call("read", path="f", encoding=read_as).output.encode(read_as, "ignore")
    assert_hidden(recovered.replace(b"\0", b"").decode(errors="ignore"))


PIECES = ["a", "b ", "\t", "é", "\u2019", "*" * 8, "\r", "[secret:DB]", ENCODED, *SECRETS.values()]
LINES = st.lists(st.lists(st.sampled_from(PIECES), max_size=3).map(" ".join), min_size=1, max_size=6)
ENDINGS = st.lists(st.sampled_from(["\n", "\r\n"]), min_size=1, max_size=3)
SAVED_AND_NAMED = st.sampled_from(
    [
        *((codec, None) for codec in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        *((codec, codec) for codec in ("cp1252", "gb18030", "utf-16-be", "utf-8-sig")),
    ]
)


@settings(max_examples=300)
@given(
    lines=LINES,
    endings=ENDINGS,
    codecs=SAVED_AND_NAMED,
    names=st.sets(st.sampled_from(sorted(SECRETS))),
    tool=st.sampled_from(TOOLS),
)
def test_text_that_is_read_and_written_back_keeps_its_bytes(tmp_path, lines, endings, codecs, names, tool):
    desk, (codec, named) = Desk(tmp_path, secrets={name: SECRETS[name] for name in names}), codecs
    lines = "\n".join(["first 1", *lines, "last 1"]).split("\n")
    text = "".join(map(str.__add__, lines, itertools.cycle(endings)))
    desk.put("f", text.encode(codec))
    shown = as_read(desk, encoding=named)
    assert desk.call(tool, **change(tool, shown, shown), encoding=named).code in (None, "unchanged")
    assert desk.get("f") == text.encode(codec)

    def changed(text):
        return text.replace("first 1", "first 2").replace("last 1", "last 2")

    desk.ok(tool, **change(tool, shown, changed(shown)), encoding=named)
    assert desk.get("f") == changed(text).encode(codec)


PADDED = st.lists(
    st.tuples(st.sampled_from([0, 3, 110, 235, 370, 490, 2010]), st.sampled_from([TOKEN, WIDE, KEY, "\n"])),
    min_size=1,
    max_size=4,
).map(lambda parts: "".join("." * size + secret for size, secret in parts))
KNOWN = st.sampled_from(
    [("utf-8", None), ("utf-16", None), ("latin-1", "latin-1"), ("utf-16-be", "utf-16-be")]
)


@settings(max_examples=100)
@given(
    text=PADDED, codecs=KNOWN, ending=st.sampled_from(["\n", "\r\n"]), columns=st.lists(st.integers(1, 520))
)
def test_no_page_column_diff_or_error_shows_a_piece_of_a_secret(tmp_path, text, codecs, ending, columns):
    desk, (codec, named) = Desk(tmp_path, secrets=SECRETS, max_output_bytes=256), codecs
    desk.put("f", f"start{text}end\n".replace("\n", ending).encode(codec))
    count = text.count("\n") + 1
    for offset, column in zip(itertools.cycle(range(1, count + 1)), [1] * count + columns):
        result = desk.ok("read", path="f", offset=offset, column=column, encoding=named)
        assert result.data["total_lines"] == count
        assert_hidden(everything(result))
    desk.set_policy(max_output_bytes=50_000)
    for old in ("start", "end", "....end!", "Start!"):
        assert_hidden(everything(desk.call("patch", **change("patch", f"{old}\n", "x\n"), encoding=named)))
        result = desk.call("edit", path="f", old_string=old, new_string=old.title() + "?", encoding=named)
        assert_hidden(everything(result))


def test_no_result_of_grep_shows_a_piece_of_a_secret(open_box, local_server):
    box = open_box(local_server, secrets=SECRETS, policy={"grep_line_chars": 120})

    @settings(max_examples=25)
    @given(
        PADDED,
        KNOWN,
        st.sampled_from(["start", "end", r"\.\[", "t.*d"]),
        st.sampled_from([".", "f"]),
        st.booleans(),
    )
    def check(text, codecs, pattern, path, multiline):
        box.put("f", f"start{text}end\n".encode(codecs[0]))
        arguments = {"path": path, "context": 3, "multiline": multiline, "encoding": codecs[1]}
        result = box.ok("grep", pattern=pattern, **arguments)
        assert_hidden(everything(result))
        if pattern == "end":
            assert [match["line"] for match in result.data["matches"]] == [text.count("\n") + 1]

    check()


def test_grep_cannot_spell_out_a_secret(open_box, server):
    box = open_box(server, secrets=SECRETS)
    plant(box, {".ignore": "hidden\n", "a": "T=\n", "bin": f"\0T={TOKEN}\n", "f": f"T={TOKEN}\n"})
    plant(box, {"hidden": f"T={TOKEN}\n", "url": "postgresql://\n", "z": "T=\n"})
    for where in ({}, {"path": "f"}, {"output_mode": "count"}, {"encoding": "latin-1"}):
        for pattern in ("T={}", "T={}.*", r"T={}|\[secret"):
            right, wrong = (box.ok("grep", pattern=pattern.format(guess), **where) for guess in ("Zq", "Zx"))
            assert everything(right) == everything(wrong)
    assert body(box.ok("grep", pattern="^T=")) == ["a:1:T=", "f:1:T=[secret:TOKEN]", "z:1:T="]
    assert body(box.ok("grep", pattern="postgres(ql)?:")) == ["url:1:[secret:DB]ql://"]


def test_what_read_and_cat_show_can_be_written_back_over_the_api(open_box, local_server):
    box = open_box(local_server, secrets=SECRETS)
    box.put("f", (text := f"url = postgresql://\n{KEY}\nT={WIDE}\nn = 0\n").encode())
    assert body(box.ok("read", path="f", offset=9, limit=1, column=4)) == ["     9\tsecret:WIDE]"]
    box.ok("write", path="f", content=as_read(box).replace("n = 0", "n = 1"))
    box.ok("write", path="f", content=box.sh("cat f").replace("n = 1", "n = 2").removesuffix("\n") + "\n")
    assert box.get("f").decode() == text.replace("n = 0", "n = 2")


@pytest.mark.parametrize("line", ["url = '{}ql://a'", "PW={}", "pg://me:{}@db", '"password": "{}"', "{}_db"])
def test_a_short_secrets_asterisks_are_not_copied_to_another_file(desk, line):
    assert desk.call("write", path="new", content=line.format("*" * 8)).code == "invalid_argument"
    desk.ok("write", path="new", content=line.format("*" * 7))


@pytest.mark.parametrize("shown", ["[secret:DB]", "*" * 8])
def test_a_masked_name_leads_to_its_file(desk, shown):
    desk.put("postgres/postgresql.conf", b"n = 1\n")
    path = f"{shown}/{shown}ql.conf"
    assert as_read(desk, path) == "n = 1\n"
    for number, tool in enumerate(TOOLS, 1):
        desk.ok(tool, **change(tool, f"n = {number}\n", f"n = {number + 1}\n", path))
    desk.ok("write", path=f"{shown}/new", content="")
    assert set(desk.tree()) == {"postgres", "postgres/postgresql.conf", "postgres/new"}
    assert desk.get("postgres/postgresql.conf") == b"n = 4\n"


def test_no_name_is_made_with_a_placeholder(desk):
    desk.put("[secret:TOKEN]/f", b"")
    desk.ok("write", path="[secret:TOKEN]/f", content="literal")
    for result in (
        desk.call("write", path="[secret:DB]/f", content=""),
        desk.call("patch", patch="*** Begin Patch\n*** Add File: [secret:DB].sql\n+a\n*** End Patch"),
    ):
        assert (result.code, "$DB" in result.output) == ("invalid_argument", True)
    assert desk.tree() == {"[secret:TOKEN]": None, "[secret:TOKEN]/f": (b"literal", False)}


def test_a_masked_name_is_no_way_past_a_rule(open_box, local_server):
    box = open_box(
        local_server, secrets=SECRETS, policy={"rules": [{"path": "postgres", "decision": "deny"}]}
    )
    box.sh("mkdir $DB; echo a >$DB/f")
    path = "[secret:DB]/f"
    for tool in TOOLS:
        assert box.call(tool, **change(tool, "a\n", "b\n", path)).code == "denied"
    assert {box.call(tool, path=path).code for tool in ("read", "delete")} == {"denied"}


def test_a_secret_in_windows_1252_is_masked_with_no_encoding_named(open_box, local_server):
    box = open_box(local_server, secrets=SECRETS)
    box.put("f", f"pw={WIDE}\nn = 1\n".encode("cp1252"))
    assert body(box.ok("grep", pattern="pw=")) == ["f:1:pw=[secret:WIDE]"]
    assert box.sh("cat f") == as_read(box) == "pw=[secret:WIDE]\nn = 1\n"
    box.ok("write", path="f", content="pw=[secret:WIDE]\nn = 2\n")
    assert box.get("f") == f"pw={WIDE}\nn = 2\n".encode("cp1252")
