"""In every dialect, text that is read and written back keeps its bytes, and shows no secret."""

import random

import pytest

from tests.support.models import Speaker

TOKEN = "Zq7Kw9Xv3Jm5Qp8Rt2Yh"
SECRETS = {"DB": "postgres", "TOKEN": TOKEN}
# The last three are like the advice that a dialect puts in its own terms.
PIECES = [
    TOKEN,
    "postgresql://",
    "é\u2019",
    "\t",
    "\u2028",
    "[Continue with offset=3.]",
    "Use read",
    "`path`",
]
EDITOR = "str_replace_based_edit_tool"
CALLS = {
    "toolbay": ("path", ("read", {}), ("write", {}, "content")),
    "soul": ("path", ("read", {}), ("write", {}, "content")),
    "cursor": ("path", ("Read", {}), ("Write", {}, "contents")),
    "claude-code": ("file_path", ("Read", {}), ("Write", {}, "content")),
    "eliza": ("file_path", ("FILE", {"action": "read"}), ("FILE", {"action": "write"}, "content")),
    "anthropic": ("path", (EDITOR, {"command": "view"}), (EDITOR, {"command": "create"}, "file_text")),
}


@pytest.mark.parametrize("dialect", CALLS)
def test_what_a_dialect_reads_can_be_written_back(open_box, local_server, dialect):
    box, chance = open_box(local_server, secrets=SECRETS), random.Random(dialect)
    model = Speaker(box, dialect)
    path, (read, reading), (write, writing, content) = CALLS[dialect]
    for number in range(12):
        lines = [" ".join(chance.choices(PIECES, k=chance.randrange(4))) for _ in range(6)]
        text = "".join(line + chance.choice(["\n", "\r\n"]) for line in ["n = 1", *lines])
        codec, file = chance.choice(["utf-8", "utf-8-sig", "utf-16"]), {path: f"/workspace/{number}"}
        box.put(str(number), text.encode(codec))
        rows = model.ok(read, **reading, **file).split("\n")
        shown = "".join(f"{row[7:]}\n" for row in rows if not row.startswith("["))
        assert TOKEN[:4] not in shown
        model.ok(write, **writing, **file, **{content: shown.replace("n = 1", "n = 2")})
        assert box.get(str(number)) == text.replace("n = 1", "n = 2").encode(codec)
