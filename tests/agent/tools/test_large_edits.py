"""A change of a large file works or is refused. It never takes the sandbox down."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.changes import change
from toolbay_agent.text import document, matching

MAKE = "(echo 'one \U0001f30d it\u2019s'; yes '{line}' | head -c {size}M; echo; echo last) >f"


def test_a_large_file_with_one_emoji_is_changed_in_little_memory(open_box, docker_server):
    box = open_box(docker_server, limits={"memory_mb": 512})
    box.sh(MAKE.format(line="a line of plain text, as long as most are", size=56))
    box.ok("edit", path="f", old_string="one", new_string="two")
    box.ok("edit", path="f", old_string="it's", new_string="it's so")
    box.ok("patch", **change("patch", "last\n", "end\n"))
    assert (
        "     1\ttwo" in box.call("edit", path="f", old_string="two \U0001f30d it was", new_string="x").output
    )
    assert box.sh("head -1 f; tail -1 f").splitlines() == ["two \U0001f30d it\u2019s so", "end"]


def test_a_change_that_memory_is_short_for_is_refused(open_box, docker_server):
    box = open_box(docker_server, limits={"memory_mb": 128})
    box.sh(MAKE.format(line="", size=40) + "; yes a | head -c 100K >small")
    before = box.sh("cksum f small")
    for result in (
        box.call("edit", path="f", old_string="one", new_string="two"),
        box.call("patch", **change("patch", "last\n", "end\n")),
        box.call("edit", path="small", old_string="a", new_string="b" * 1200, replace_all=True),
        box.call("patch", **change("patch", "", "\n" * 1_000_000, path="small")),
        box.call("write", path="small", content="\U0001f30d" + "x" * (20 << 20)),
    ):
        assert (result.code, "memory" in result.output) == ("too_large", True), result.output
    assert box.sh("cksum f small") == before


@given(st.text(" \t\r\na\u00a0\u2019", max_size=12), st.integers(0, 12), st.booleans())
def test_where_chunks_meet_makes_no_difference_to_a_search(text, before, trim):
    padding = b"x" * (document.CHUNK_BYTES - before)
    expected = b"x" + matching.reduced(b"x" + text.encode(), matching.fold, trim=trim)[1:]
    assert matching.reduced(padding + text.encode(), matching.fold, trim=trim) == padding[1:] + expected
