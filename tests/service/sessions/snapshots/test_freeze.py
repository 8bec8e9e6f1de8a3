"""Where the back end can't pause a sandbox, its agent does, and the copy is exact."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.parts import eventually

ODD_TREE = """python3 - <<'END'
import os, socket
with open("sparse", "wb") as file:
    file.seek(1 << 30); file.write(b"middle"); file.truncate(2 << 30)
socket.socket(socket.AF_UNIX).bind("socket")
os.mkfifo("pipe"); os.symlink("/nowhere", "link"); os.mkdir("shared")
open("program", "w").write("x"); os.link("program", "shared/hard")
os.chmod("program", 0o6751); os.chmod("shared", 0o3775); os.chmod("socket", 0o640)
for number, name in enumerate(os.listdir()):
    os.utime(name, ns=(1, 10**18 + 123456789 + number), follow_symlinks=False)
os.mkdir("deep"); os.chdir("deep")
for _ in range(30):
    os.mkdir("d" * 200); os.chdir("d" * 200)
open("bottom", "w").write("here")
END"""
# At any one moment the files have two numbers at most, and those follow each other.
COUNTER = """
import itertools, os
files = [os.open(f"counts/{name}", os.O_WRONLY | os.O_CREAT) for name in range(200)]
for count in itertools.count():
    for fd in files:
        os.pwrite(fd, b"%12d\\n" % count, 0)
"""


def test_a_copy_has_holes_sockets_modes_nanoseconds_and_paths_of_any_length(quick_box, fork):
    listing = "find . -printf '%f %M %U %n %T@ %l\\n' -type f -printf '%f %s\\n' | sed 's/^d*//' | sort"
    quick_box.sh(ODD_TREE)
    copy = fork(quick_box)
    assert copy.sh(listing) == quick_box.sh(listing)
    assert "bottom 4" in copy.sh(listing)
    assert copy.sh("dd if=sparse bs=6 count=1 skip=1G iflag=skip_bytes status=none") == "middle"
    assert int(copy.sh("stat -c %b sparse")) < 1000


def test_a_copy_of_a_writing_sandbox_is_of_one_moment_and_the_writer_goes_on(quick_box, fork):
    quick_box.put("counter.py", COUNTER.encode())
    quick_box.sh(
        "mkdir counts; setsid python3 counter.py >/dev/null 2>&1 & until [ -s counts/199 ]; do :; done"
    )
    counts = [int(line) for line in fork(quick_box).sh("cat counts/* | sort -u").split()]
    assert max(counts) - min(counts) <= 1
    quick_box.sh(f"until [ $(cat counts/0) -gt {max(counts)} ]; do :; done")


def test_a_shell_notices_nothing_and_a_stopped_process_stays_stopped(quick_box, snapshot):
    quick_box.put(
        "jobs.sh", b"set -m; sh -c 'touch begun; until [ -e go ]; do sleep 0.05; done'; echo $? > status"
    )
    quick_box.sh("bash jobs.sh > said 2>&1 & sleep 300 & echo $! > pid; kill -STOP $!")
    quick_box.sh("until [ -e begun ] && grep -q stopped /proc/$(cat pid)/status; do :; done")
    snapshot(quick_box)
    assert quick_box.sh("touch go; until [ -s status ]; do :; done; cat status said") == "0\n"
    assert "stopped" in quick_box.sh("grep State /proc/$(cat pid)/status")


def test_an_upload_that_is_under_way_neither_blocks_a_copy_nor_is_harmed(quick_box, snapshot):
    copied = threading.Event()

    def pieces():
        yield bytes(1 << 20)
        copied.wait(120)
        yield b"end"

    with ThreadPoolExecutor() as threads:
        upload = threads.submit(quick_box.put, "upload", pieces())
        try:
            eventually(lambda: quick_box.sh("find . -type f -size +100k | wc -l") != "0\n")
            snapshot(quick_box)
        finally:
            copied.set()
        upload.result()
    assert quick_box.get("upload") == bytes(1 << 20) + b"end"


def test_a_sandbox_whose_agent_has_no_freeze_is_copied_as_it_runs(own_server, fork):
    server = own_server("local")
    raw = server.data_dir / "local/kit/toolbay_agent/raw"
    shutil.rmtree(raw / "__pycache__")
    with (raw / "snapshots.py").open("a") as module:
        module.write("del FREEZE\n")
    box = server.session()
    churn = "i=0; while :; do i=$((i+1)); mkdir d$i; echo $i > d$i/f; rm -rf d$((i-20)); done"
    box.sh(f"echo kept > f; ({churn}) >/dev/null 2>&1 & true")
    assert fork(box).sh("cat f") == "kept\n"
