import io
import os
import tarfile

import pytest

from tests.support.tars import directory, hard_link, member, symlink, tar
from toolbay.client import TooLarge, UnsafeArchive
from toolbay.client.unpack import MAX_HEADER_BYTES, unpack


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text("kept")
    yield tmp_path / "secret"
    assert (tmp_path / "secret").read_text() == "kept"
    assert set(os.listdir(tmp_path)) <= {"secret", "out"}


@pytest.fixture
def out(secret):
    return secret.parent / "out"


def into(out, *members, max_bytes=10**6):
    return unpack(io.BytesIO(tar(*members)), out, max_bytes)


@pytest.mark.parametrize(
    "members",
    [
        [member("../secret", b"x")],
        [member("a/../../secret", b"x")],
        [symlink("up", ".."), member("up/secret", b"x")],
        [member("up/secret", b"x"), symlink("up", "..")],
        [hard_link("h", "../secret")],
        [hard_link("h", "absent")],
        [member("d/" * 300 + "f")],
        [member("a", pax_headers={"comment": "x" * MAX_HEADER_BYTES})],
        [member("a", pax_headers={"path": "a\0b"})],
    ],
)
def test_a_hostile_archive_is_refused_before_anything_is_written(out, members):
    with pytest.raises(UnsafeArchive):
        into(out, member("first"), *members)
    assert not out.exists()


def test_an_absolute_name_is_refused(out, secret):
    with pytest.raises(UnsafeArchive):
        into(out, member(str(secret), b"x"))


def test_links_that_lead_out_and_devices_are_left_out_and_named(out, secret):
    copied = into(
        out,
        symlink("absolute", secret),
        symlink("above", "../secret"),
        symlink("here", "."),
        symlink("through", "here/../secret"),
        hard_link("twin", "above"),
        member("device", kind=tarfile.CHRTYPE),
        symlink("d/fine", "../file"),
        member("file", b"F", mode=0o6755),
        hard_link("same", "file"),
    )
    assert copied.skipped == ("above", "absolute", "device", "through", "twin")
    assert sorted(os.listdir(out)) == ["d", "file", "here", "same"]
    assert (out / "d" / "fine").read_text() == (out / "same").read_text() == "F"
    assert (out / "file").stat().st_mode & 0o7100 == 0o100


def test_links_that_were_there_before_are_not_written_through(out, secret):
    out.mkdir()
    (out / "soft").symlink_to(secret)
    (out / "hard").hardlink_to(secret)
    (out / "up").symlink_to("..")
    into(out, member("soft", b"x"), member("hard", b"x"))
    assert (out / "soft").read_text() == (out / "hard").read_text() == "x"
    with pytest.raises(UnsafeArchive, match="is a link"):
        into(out, member("up/secret", b"x"))


def test_a_locked_directory_is_filled_and_can_be_filled_again(out):
    for content in (b"1", b"2"):
        into(out, directory("d", 0o500), member("d/f", content, mode=0o400))
        assert (out / "d" / "f").read_bytes() == content


def test_holes_count_towards_the_limit(out):
    sparse = {"GNU.sparse.map": "0,1", "GNU.sparse.size": str(10**12)}
    with pytest.raises(TooLarge):
        into(out, member("holes", b"x", pax_headers=sparse))


@pytest.mark.parametrize(
    "data", [b"not a tar" * 100, tar(member("a", b"x" * 5000))[:3000]], ids=["junk", "cut"]
)
def test_a_damaged_archive_says_so(out, data):
    with pytest.raises(UnsafeArchive, match="damaged"):
        unpack(io.BytesIO(data), out, 10**6)
