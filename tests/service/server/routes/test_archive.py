import bz2
import gzip
import io
import lzma
import os
import tarfile

import httpx
import pytest

from tests.support.images import busybox_image
from tests.support.tars import directory, member, tar

DESCRIBE = r"find . -mindepth 1 -printf '%p %y %m %n %Ts %l\n' | sort | od -c | md5sum"


def put(box, content, **params):
    return box.request("PUT", "/archive", params=params, content=content)


def get(box, **params):
    return box.request("GET", "/archive", params=params)


def opened(response):
    return tarfile.open(fileobj=io.BytesIO(response.raise_for_status().content))


@pytest.mark.parametrize("compressed", [False, True])
def test_a_tree_survives_a_round_trip(box, compressed):
    content = os.urandom(3_000_000)
    box.put("a/d/large", content)
    box.sh(
        r"(cd a; mkdir empty; long=$(printf %0200d 0); mkdir $long; echo x >$long/$long; touch $'caf\xe9';"
        "ln d/large twin; ln -s /usr/bin/python3 python; ln -s $long/$long far; mkfifo pipe;"
        "chmod 751 twin; chmod 555 d; touch -d 2001-01-01 d twin)"
    )
    packed = get(box, path="a", gzip=compressed)
    assert packed.content.startswith(b"\x1f\x8b") is compressed
    assert f'filename="a.tar{".gz" * compressed}"' in packed.headers["content-disposition"]
    assert opened(packed).extractfile("twin").read() == content
    summary = put(box, packed.content, path="new/b").json()
    assert summary == {
        "path": "/workspace/new/b",
        "members": 10,
        "skipped": 0,
        "size_bytes": 3_000_002,
        "changes": None,
    }
    assert box.sh(f"(cd new/b; {DESCRIBE})") == box.sh(f"(cd a; {DESCRIBE})")
    assert box.get("new/b/twin") == content


def test_archives_work_in_an_image_with_no_libraries(open_box, docker_server):
    box = open_box(docker_server, image=busybox_image())
    for compress in (gzip.compress, bz2.compress, lzma.compress):
        put(box, compress(tar(member(compress.__module__, b"x", uid=4321)))).raise_for_status()
    assert [(info.name, info.uid) for info in opened(get(box, gzip=True))] == [
        ("bz2", 0),
        ("gzip", 0),
        ("lzma", 0),
    ]


def test_a_source_distribution_unpacks_without_its_top_directory(quick_box):
    put(quick_box, gzip.compress(tar(member("p-1.0/setup.py", b"x"))), strip_components=1).raise_for_status()
    assert quick_box.get("setup.py") == b"x"


def test_read_only_directories_can_be_filled_in_any_order_and_again(box):
    for content in (b"1", b"2"):
        members = [directory("d", 0o555), directory("d/e", 0o000), member("x"), member("d/e/f", content)]
        put(box, tar(*members)).raise_for_status()
    assert box.sh("stat -c %a d d/e").split() == ["555", "0"]
    box.sh("chmod 700 d/e")
    assert box.get("d/e/f") == b"2"
    assert put(box, tar(member("d/not-described"))).json()["code"] == "permission_denied"


def test_a_bad_archive_is_a_problem_that_says_what_was_written(quick_box):
    response = put(quick_box, tar(member("good"), member("../bad"), member("rest", bytes(8_000_000))))
    assert (response.status_code, response.json()["code"]) == (422, "invalid_archive")
    assert "1, the last being 'good'" in response.json()["detail"]


def test_one_file_can_be_packed_and_names_can_be_left_out(quick_box):
    quick_box.sh("mkdir -p .git src/.git; touch .git/x src/f")
    assert opened(get(quick_box, exclude=[".git"])).getnames() == ["src", "src/f"]
    assert opened(get(quick_box, path="src/f")).getnames() == ["f"]
    assert get(quick_box, path="missing").status_code == 404


@pytest.mark.parametrize("closed", ["d", "d/f"])
def test_something_unreadable_is_a_problem_before_any_byte(quick_box, closed):
    quick_box.sh(f"truncate -s 8M a; mkdir d; touch d/f; chmod 000 {closed}")
    response = get(quick_box)
    assert (response.status_code, response.json()["code"]) == (403, "permission_denied")
    assert f"/workspace/{closed}" in response.json()["detail"]


@pytest.mark.parametrize("change", ["truncate -s 1 large", "mv z a", "chmod 000 z"])
def test_a_change_that_would_leave_a_gap_breaks_the_download_off(quick_box, change):
    quick_box.sh("truncate -s 64M large; touch z")
    with quick_box.http.stream("GET", f"{quick_box.url}/archive") as response:
        chunks = response.iter_bytes()
        next(chunks)
        quick_box.sh(change)
        with pytest.raises(httpx.RemoteProtocolError):
            list(chunks)
