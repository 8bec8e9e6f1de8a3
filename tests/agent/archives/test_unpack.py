import bz2
import gzip
import io
import lzma
import os
import shutil
import stat
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.parts import need_program
from tests.support.tars import MTIME, directory, hard_link, member, symlink, tar
from toolbay_agent.archives.unpack import Unpacker
from toolbay_agent.errors import ToolError
from toolbay_agent.models.files import MAX_ARCHIVE_DEPTH

MIB = 1024 * 1024


@pytest.fixture
def root(tmp_path):
    return tmp_path / "target"


def unpack(root, data, *, chunk_bytes=MIB, strip_components=0, max_members=1000, max_bytes=64 * MIB):
    job = Unpacker(
        root=str(root),
        strip_components=strip_components,
        max_members=max_members,
        max_bytes=max_bytes,
        check=lambda: None,
    )
    return job.run(data[at : at + chunk_bytes] for at in range(0, len(data), chunk_bytes))


def refusal(root, data, **options):
    with pytest.raises(ToolError) as caught:
        unpack(root, data, **options)
    return caught.value


def files_in(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def in_two_streams(compress):
    return lambda data: compress(data[:700]) + compress(data[700:]) + bytes(8)


@pytest.mark.parametrize("chunk_bytes", [7, MIB])
@pytest.mark.parametrize(
    "compress",
    [bytes, gzip.compress, bz2.compress, lzma.compress, *map(in_two_streams, (gzip.compress, bz2.compress))],
)
def test_compression_is_detected_however_the_body_is_split(root, compress, chunk_bytes):
    files = {"BZh91AY": b"x", "d/zeros": bytes(600_000), "empty": b""}
    unpack(root, compress(tar(*(member(*item) for item in files.items()))), chunk_bytes=chunk_bytes)
    assert files_in(root) == files


@pytest.mark.parametrize("form", ["gnu", "oldgnu", "posix", "ustar", "v7"])
def test_what_gnu_tar_packs_comes_out_the_same(tmp_path, root, form):
    source = tmp_path / "source"
    long = {"v7": "short", "ustar": "d" * 90 + "/" + "f" * 90}.get(form, "d" * 200 + "/" + "f" * 200)
    for name in (long, os.fsdecode(b"caf\xe9"), "\u65e5 \n"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(os.urandom(700))
    with (source / "holes").open("wb") as file:
        for offset in range(60):
            file.seek(offset * 65536)
            file.write(b"data")
        file.truncate(5 * MIB)
    sparse = [] if form in ("ustar", "v7") else ["--sparse"]
    command = [need_program("tar"), "-c", f"--format={form}", *sparse, "-C", source, "."]
    unpack(root, subprocess.run(command, capture_output=True, check=True).stdout)
    assert files_in(root) == files_in(source)


def test_modes_times_and_links_are_kept_but_nothing_privileged(root):
    tally = unpack(
        root,
        tar(
            directory(".", 0o700),
            directory("d", 0o2750),
            member("d/run", b"x", mode=0o4755, uid=4321, mtime=MTIME + 0.25),
            directory("empty"),
            hard_link("twin", "d/run"),
            hard_link("twin", "d/run"),
            symlink("python", "/usr/bin/python3"),
            member("pipe", kind=tarfile.FIFOTYPE),
            member("null", kind=tarfile.CHRTYPE),
            member("d/late", mtime=-1),
            pax_headers={"comment": "as git archive writes"},
        ),
    )
    assert (tally.written, tally.skipped, tally.size_bytes) == (8, 2, 1)
    assert sorted(os.listdir(root)) == ["d", "empty", "pipe", "python", "twin"]
    run, folder = (root / "d/run").stat(), (root / "d").stat()
    assert (stat.S_IMODE(run.st_mode), run.st_mtime, run.st_uid) == (0o755, MTIME + 0.25, os.getuid())
    assert (stat.S_IMODE(folder.st_mode), folder.st_mtime) == (0o750, MTIME)
    assert (root / "twin").samefile(root / "d/run")
    assert os.readlink(root / "python") == "/usr/bin/python3"
    assert (root / "pipe").is_fifo()
    assert root.stat().st_mtime != MTIME


def test_leading_components_are_stripped_from_names_and_hard_links(root):
    data = tar(
        directory("p-1.0"), member("p-1.0/a/f", b"x"), hard_link("p-1.0/g", "p-1.0/a/f"), member("top")
    )
    assert unpack(root, data, strip_components=1).skipped == 2
    assert files_in(root) == {"a/f": b"x", "g": b"x"}


def test_an_archive_with_no_members_makes_its_target(root):
    assert unpack(root, tar()).written == 0
    assert root.is_dir()


def test_no_member_lands_outside_the_target(tmp_path, root):
    outside = tmp_path / "target-sibling"
    outside.mkdir()
    (outside / "secret").write_bytes(b"keep")
    root.mkdir()
    (root / "old").symlink_to(outside)
    for members in [
        [member(f"{outside}/f")],
        [member("../target-sibling/f")],
        [member("a/../../target-sibling/f")],
        [member("old/f")],
        [directory("old", 0o700)],
        [symlink("new", outside), member("new/secret")],
        [symlink("here", "."), symlink("up", "here/.."), member("up/target-sibling/f")],
        [hard_link("h", outside / "secret")],
        [hard_link("h", "../target-sibling/secret")],
        [hard_link("h", "old/secret")],
    ]:
        assert refusal(root, tar(*members)).code == "invalid_archive", members
        assert files_in(outside) == {"secret": b"keep"}
        assert (outside / "secret").stat().st_nlink == 1


def test_a_file_replaces_a_link_and_never_writes_through_it(tmp_path, root):
    (secret := tmp_path / "secret").write_bytes(b"keep")
    root.mkdir()
    os.link(secret, root / "hard")
    links = [symlink("soft", secret), hard_link("second", "soft")]
    unpack(root, tar(*links, *(member(name, b"new") for name in ("second", "soft", "hard"))))
    assert secret.read_bytes() == b"keep"
    assert files_in(root) == dict.fromkeys(("second", "soft", "hard"), b"new")


def test_a_link_that_stays_inside_can_be_passed_through(root):
    unpack(root, tar(directory("lib"), symlink("lib64", "lib"), member("lib64/sub/f", b"x")))
    assert (root / "lib/sub/f").read_bytes() == b"x"


def test_a_file_and_a_directory_never_replace_each_other(root):
    unpack(root, tar(member("d/keep"), member("f"), symlink("loop", "loop")))
    assert refusal(root, tar(member("d"))).code == "is_a_directory"
    for clash in (directory("f"), member("f/child"), member("loop/child")):
        assert refusal(root, tar(clash)).code == "not_a_directory"
    assert refusal(root / "f", tar(member("x"))).code == "not_a_directory"
    assert sorted(os.listdir(root)) == ["d", "f", "loop"]


@pytest.mark.parametrize("length", [1024, 1100, 1536, 3000, 512 * 11])
def test_an_archive_cut_anywhere_says_what_was_written(root, length):
    root.mkdir()
    (root / "second").write_bytes(b"good")
    error = refusal(root, tar(member("first", b"1"), member("second", b"2" * 4096))[:length])
    assert error.code == "invalid_archive"
    assert "cut short" in error.message
    whole = length == 512 * 11
    assert ("2, the last being 'second'" if whole else "1, the last being 'first'") in error.message
    assert files_in(root) == {"first": b"1", "second": b"2" * 4096 if whole else b"good"}


def test_damage_is_never_taken_for_the_end(root):
    data = tar(member("a", b"1"), member("b", b"2"))
    packed = gzip.compress(data)
    for damaged in (
        data[:1024] + b"c" + data[1025:],
        data[:1024] + bytes(512) + data[1536:],
        data + data,
        packed[:-4],
        packed[:-8] + bytes(4) + packed[-4:],
    ):
        assert refusal(root, damaged).code == "invalid_archive"


def test_a_body_that_is_no_tar_is_named_and_leaves_nothing(root):
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("f", "x")
    bodies = {zipped.getvalue(): "zip", b"": "empty", b"text": "not a tar", b"text" * 999: "not a tar"}
    for body, phrase in bodies.items():
        error = refusal(root, body)
        assert error.code == "invalid_archive"
        assert phrase in error.message
        assert "Nothing was written" in error.message
    assert not root.exists()


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, tarfile.XGLTYPE])
def test_huge_or_endless_headers_are_refused_unread(root, kind):
    huge, _ = member("header", kind=kind, size=2**40)
    empty, _ = member("header", kind=kind)
    for data in (huge.tobuf(tarfile.GNU_FORMAT), empty.tobuf(tarfile.GNU_FORMAT) * 5000):
        assert "headers are over the limit" in refusal(root, data).message


def test_impossible_names_and_sizes_are_refused(root):
    negative, _ = member("f", size=-512)
    for data in (
        tar(member("x" * 5000)),
        tar(member("d/" * (MAX_ARCHIVE_DEPTH + 1) + "f")),
        tar(member("f", pax_headers={"path": "a\0b"})),
        tar(member("f", pax_headers={"size": "-1"})),
        tar(hard_link("h", "missing")),
        tar(symlink("s", "")),
        negative.tobuf(tarfile.GNU_FORMAT) + bytes(1024),
    ):
        assert refusal(root, data).code == "invalid_archive"


def test_members_and_unpacked_bytes_are_limited(root):
    assert refusal(root, tar(*(member(str(n)) for n in range(4))), max_members=3).code == "too_large"
    bomb = gzip.compress(tar(member("bomb", bytes(2 * MIB))))
    assert refusal(root, bomb, max_bytes=MIB).code == "too_large"
    left_out = gzip.compress(tar(*[member("stripped", bytes(MIB // 2))] * 4))
    assert refusal(root, left_out, max_bytes=MIB, strip_components=1).code == "too_large"
    assert sorted(os.listdir(root)) == ["0", "1", "2"]


NAMES = st.lists(st.sampled_from(["a", "b", "."]), min_size=1, max_size=3).map("/".join)
TARGETS = st.sampled_from(["a", "b", ".", "..", "a/..", "../outside", "../outside/secret", "a/secret"])
MEMBERS = st.one_of(
    st.builds(member, NAMES | NAMES.map("{}/secret".format), st.just(b"new")),
    st.builds(directory, NAMES, st.just(0o700)),
    st.builds(symlink, NAMES, TARGETS),
    st.builds(hard_link, NAMES, TARGETS),
)


@given(st.lists(MEMBERS, max_size=8))
def test_no_mix_of_members_touches_the_outside(members):
    with tempfile.TemporaryDirectory() as base:
        outside = Path(base, "outside")
        outside.mkdir()
        (outside / "secret").write_bytes(b"keep")
        before = outside.stat(), (outside / "secret").stat()
        for one in members:
            try:
                unpack(Path(base, "target"), tar(one))
            except ToolError:
                continue
        shutil.rmtree(Path(base, "target"), ignore_errors=True)
        assert os.listdir(base) == ["outside"]
        assert (outside.stat(), (outside / "secret").stat()) == before
        assert files_in(outside) == {"secret": b"keep"}
