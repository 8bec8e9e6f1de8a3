import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.desk import tree_of
from tests.support.parts import missing
from toolbay_agent.errors import Cancelled
from toolbay_agent.files.atomic_write import Draft, Transaction, save
from toolbay_agent.files.locks import locked
from toolbay_agent.files.safe_open import CHUNK_BYTES


def other_ids():
    """An owner and a group, not the usual ones where this user may choose."""
    if os.getuid() == 0:
        return 1234, 5678
    return os.getuid(), max(os.getgroups(), key=lambda group: group != os.getgid(), default=os.getgid())


def test_an_edit_keeps_mode_owner_group_and_attributes(desk):
    desk.put("f", b"old")
    path, ids = desk.root / "f", other_ids()
    os.chown(path, *ids)
    path.chmod(0o2750)
    try:
        os.setxattr(path, "user.k", b"v")
    except OSError:
        missing("the temporary directory has no extended attributes")
    desk.ok("edit", path="f", old_string="old", new_string="new")
    status = path.stat()
    assert (status.st_mode & 0o7777, status.st_uid, status.st_gid) == (0o2750, *ids)
    assert (os.getxattr(path, "user.k"), path.read_bytes()) == (b"v", b"new")


@pytest.mark.parametrize("name", ["f", "new/dir/f"])
def test_content_that_fails_half_way_changes_nothing(tmp_path, name):
    def chunks():
        yield b"half"
        raise Cancelled

    (tmp_path / "f").write_bytes(b"keep")
    with pytest.raises(Cancelled):
        save(str(tmp_path / name), chunks())
    assert tree_of(tmp_path) == {"f": (b"keep", False)}


def test_slow_content_does_not_hold_the_lock(tmp_path):
    path = str(tmp_path / "f")

    def chunks():
        yield b"slow"
        with ThreadPoolExecutor() as pool:
            pool.submit(save, path, [b"quick"]).result(30)
        yield b"!"

    save(path, chunks(), mode=0o700)
    assert tree_of(tmp_path) == {"f": (b"slow!", True)}


@pytest.mark.parametrize("size", [0, 5, CHUNK_BYTES + 7, 3 * CHUNK_BYTES])
@pytest.mark.parametrize("hard_linked", [False, True])
def test_an_installed_draft_can_be_taken_back(tmp_path, size, hard_linked):
    path, old, new = tmp_path / "f", bytes(range(251)) * 2000, b"n" * size
    path.write_bytes(old)
    if hard_linked:
        os.link(path, tmp_path / "g")
    before, status = tree_of(tmp_path), path.stat()

    def install_and_fail():
        with Draft(str(path), "f") as draft, Transaction() as steps:
            draft.fill([new])
            draft.install(steps, 0o700, reversible=True)
            assert path.read_bytes().startswith(new)
            raise Cancelled

    with pytest.raises(Cancelled):
        install_and_fail()
    assert tree_of(tmp_path) == before
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (status.st_ino, status.st_mtime_ns)
    save(str(path), [new])
    assert tree_of(tmp_path) == dict.fromkeys(before, (new, False))


def test_two_names_of_one_file_share_a_lock(tmp_path):
    (tmp_path / "f").write_bytes(b"")
    os.link(tmp_path / "f", tmp_path / "g")
    writer = threading.Thread(target=save, args=(str(tmp_path / "g"), [b"x"]))
    with locked(str(tmp_path / "f")):
        writer.start()
        writer.join(0.2)
        assert (tmp_path / "f").read_bytes() == b""
    writer.join()
    assert (tmp_path / "f").read_bytes() == b"x"


@pytest.mark.parametrize("size", [3, CHUNK_BYTES])
def test_a_save_is_whole_before_its_deferred_clean_up_which_frees_the_old_file(tmp_path, size):
    def replaced_files():
        held = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return sum(path.startswith(str(tmp_path.resolve())) for path in held)

    (tmp_path / "f").write_bytes(bytes(size))
    deferred = []
    save(str(tmp_path / "f"), [b"new"], defer=deferred.append)
    assert tree_of(tmp_path) == {"f": (b"new", False)}
    assert replaced_files() == (size < CHUNK_BYTES and os.major(tmp_path.stat().st_dev) != 0)
    for action in deferred:
        action()
    assert replaced_files() == 0
