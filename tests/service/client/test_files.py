import io
import os
import subprocess
from pathlib import PurePosixPath

import pytest

from tests.support.tars import member, tar
from toolbay.client import BadArgument, NotFound, Progress, TooLarge

BIG = bytes(range(256)) * 5000


def picture(root):
    found = {}
    for path in root.rglob("*"):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[str(path.relative_to(root))] = (content, path.lstat().st_mode & 0o700)
    return found


def test_a_directory_comes_back_as_it_went(session, tmp_path):
    source = tmp_path / "source"
    for name in ("empty", "deep/" + "d" * 200, "deep/.git"):
        (source / name).mkdir(parents=True)
    (source / "big").write_bytes(BIG)
    (source / "deep" / "é & \n?.txt").write_bytes(b"a\r\n")
    (source / os.fsdecode(b"latin\xe9")).touch(0o755)
    (source / "deep" / "link").symlink_to("../big")
    os.mkfifo(source / "pipe")
    up, down = [], []

    sent = session.upload(source, "copy", exclude=[".git"], progress=up.append)
    got = session.download("copy", tmp_path / "back", progress=down.append)

    expected = {name: item for name, item in picture(source).items() if name not in ("pipe", "deep/.git")}
    assert picture(tmp_path / "back") == expected
    assert (sent.path, sent.skipped, got.skipped) == ("/workspace/copy", ("pipe",), ())
    assert (sent.files, sent.size_bytes) == (got.files, got.size_bytes) == (len(expected), len(BIG) + 3)
    assert len(up) > 1
    assert up[-1].done_bytes == up[-1].total_bytes
    assert down[-1].done_bytes > len(BIG)


def test_a_file_keeps_its_mode_and_goes_into_a_directory(session, tmp_path):
    (tmp_path / "run").write_text("#!/bin/sh\necho ran")
    (tmp_path / "run").chmod(0o755)
    assert session.upload(tmp_path / "run").path == "/workspace/run"
    assert session.upload(tmp_path / "run", "new/").path == "/workspace/new/run"
    assert session.upload(tmp_path / "run", "other").path == "/workspace/other"
    seen = []
    assert session.download("other", tmp_path, progress=seen.append).path == str(tmp_path / "other")
    assert subprocess.check_output([tmp_path / "other"]) == b"ran\n"
    assert seen[-1] == Progress(18, 18)


def test_content_can_be_text_bytes_a_file_or_a_pipe(session):
    partly_read = io.BytesIO(b"skip" + BIG)
    partly_read.read(4)
    with subprocess.Popen(["echo", "piped"], stdout=subprocess.PIPE) as echo:
        for content, expected in [
            ("é", "é".encode()),
            (b"", b""),
            (partly_read, BIG),
            (echo.stdout, b"piped\n"),
        ]:
            session.upload_file("a b&c", content)
            assert session.download_file("a b&c") == b"".join(session.stream_file("a b&c")) == expected


def test_archives_pass_through(session):
    assert session.upload_archive("t", tar(member("top/a", b"A")), strip_components=1).members == 1
    session.upload_archive("u", b"".join(session.download_archive("t", gzip=True)))
    assert session.download_file("u/a") == b"A"


def test_a_failed_download_leaves_the_destination_as_it_was(session, tmp_path):
    session.upload_file("d/big", BIG)
    (tmp_path / "kept").write_text("old")
    for path, error in [("d/big", TooLarge), ("d", TooLarge), ("missing", NotFound)]:
        with pytest.raises(error):
            session.download(path, tmp_path / "kept", max_bytes=1000)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def test_a_pipe_or_a_link_that_the_caller_names_is_written_to_and_not_replaced(session, tmp_path):
    session.upload_file("f", BIG)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("real")
    with subprocess.Popen(["timeout", "60", "wc", "-c", tmp_path / "pipe"], stdout=subprocess.PIPE) as count:
        session.download("f", tmp_path / "pipe")
        assert int(count.stdout.read().split()[0]) == len(BIG)
    session.download("f", tmp_path / "link")
    assert (tmp_path / "pipe").is_fifo()
    assert (tmp_path / "real").read_bytes() == BIG


def test_arguments_are_taken_as_python_writes_them(bay, session, tmp_path):
    session.upload_file("a", bytearray(b"a"), mode=0o644)
    assert (session.stat_file("a").mode, session.download_file("a")) == ("0644", b"a")
    session.download("a", tmp_path)
    assert session.upload(tmp_path / "a", PurePosixPath("b")).path == "/workspace/b"
    session.update(labels={"owner": session.id})
    assert [it.id for it in bay.list_sessions(label={"owner": session.id})] == [session.id]

    for content in (tmp_path / "a", io.StringIO("a")):
        with pytest.raises(BadArgument, match="Give bytes"):
            session.upload_file("a", content)
    with pytest.raises(BadArgument, match="upload_file"):
        session.write("a", b"\xff")
