"""`released/v1` is the checkpoints directory of an `auto` session, as the first release's agent wrote it.

It took `all` (with ignored files) and `start`, then wrote `src/a.py` and `b.py`.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

START = {
    ".gitignore": (b".env\nbuild/\n", False),
    "empty": None,
    "link": "run",
    "run": (b"#!/bin/sh\n", True),
    "src": None,
    "src/a.py": (b"1\n", False),
}
IGNORED = {".env": (b"KEY=1\n", False), "build": None, "build/out": (b"out\n", False)}


@pytest.fixture
def desk(desk):
    shutil.copytree(Path(__file__).parent / "released/v1", desk.directory / "state/v1/checkpoints")
    desk.session.setup = replace(desk.session.setup, auto_checkpoints=True)
    return desk


def test_its_checkpoints_are_listed_compared_and_restored_whole(desk):
    items = desk.ok("checkpoints.list", cursor=None, limit=10).data["items"]
    assert [each["label"] or each["kind"] for each in items] == ["all", "start", "call", "call"]
    assert "-1\n+2\n" in desk.ok("diff", checkpoint="start", to="cp_4", format="patch").output
    left = desk.ok("undo", checkpoint="start").data["not_restored"]
    assert desk.tree() == START
    assert [(each["path"], each["status"]) for each in left] == [(".env", "removed"), ("build", "removed")]
    desk.ok("undo", checkpoint="all")
    assert desk.tree() == START | IGNORED


def test_undo_walks_on_from_new_steps_into_its_steps(desk):
    for path, what in (START | IGNORED | {"src/a.py": (b"2\n", False), "b.py": (b"b\n", False)}).items():
        if what is None:
            (desk.root / path).mkdir()
        elif isinstance(what, str):
            (desk.root / path).symlink_to(what)
        else:
            desk.put(path, what[0])
            (desk.root / path).chmod(0o755 if what[1] else 0o644)
    assert desk.ok("write", path=".env", content="wrong").ok
    undone = [desk.ok("undo").data for _ in range(3)]
    assert [each["checkpoint"] for each in undone] == ["cp_4", "cp_3", "cp_2"]
    assert [each["not_restored"] for each in undone] == [[], [], []]
    assert desk.tree() == START | IGNORED
