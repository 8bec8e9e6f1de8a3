import contextlib
import os
from pathlib import Path

import pytest

from toolbay_agent.files.watcher import Watcher
from toolbay_agent.poller import wait


class Feed:
    def __init__(self, root, *, recursive=True, exclude=(), max_directories=100):
        self.root = root
        self.watcher = Watcher(
            str(root), recursive=recursive, exclude=exclude, max_directories=max_directories
        )
        self.first = [self._brief(change) for change in self.watcher.start()]

    def take(self):
        changes = []
        while not self.watcher.ended and wait(read=[self.watcher.fd], timeout_s=0):
            changes += map(self._brief, self.watcher.changes())
        return changes

    def close(self):
        self.watcher.close()

    def _brief(self, change):
        paths = [os.path.relpath(path, self.root) for path in (change.previous_path, change.path) if path]
        return " ".join([change.type, *paths])


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def follow(root):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(Feed(root, **options)))


def test_the_life_of_a_file_is_reported_in_order(root, follow):
    feed = follow()
    (root / "f").write_text("x")
    (root / "f").rename(root / "g")
    (root / "g").chmod(0o600)
    (root / "g").unlink()
    assert feed.first == ["ready ."]
    assert feed.take() == ["created f", "modified f", "moved f g", "modified g", "deleted g"]


def test_subdirectories_count_only_on_request(root, follow):
    (root / "d").mkdir()
    shallow, deep = follow(recursive=False), follow()
    (root / "d/f").touch()
    assert (shallow.take(), deep.take()) == ([], ["created d/f"])


def test_what_a_directory_held_before_its_watch_is_reported(root, follow):
    feed = follow()
    (root / "a/b").mkdir(parents=True)
    (root / "a/b/f").touch()
    (root / "a").rename(root / "z")
    assert feed.take() == ["created a", "moved a z", "created z/b", "created z/b/f"]
    (root / "z/b/g").touch()
    assert feed.take() == ["created z/b/g"]


def test_a_directory_is_followed_when_it_moves_within_in_and_out(root, follow):
    (root / "a/b").mkdir(parents=True)
    feed = follow()
    (root / "a").rename(root / "c")
    (root / "c/b/f").touch()
    assert feed.take() == ["moved a c", "created c/b/f"]
    (root / "c").rename(root / "../out")
    (root / "../out/b/f").unlink()
    assert feed.take() == ["deleted c"]
    (root / "../out").rename(root / "back")
    assert feed.take() == ["created back", "created back/b"]


def test_links_and_excluded_names_are_not_entered(root, follow):
    (root / "../outside").mkdir()
    (root / "link").symlink_to("../outside")
    (root / "d/cache").mkdir(parents=True)
    feed = follow(exclude={"cache"})
    for path in ("link/f", "d/cache/f", "cache", "d/f"):
        (root / path).touch()
    assert feed.take() == ["created d/f"]


def test_reaching_the_limit_is_reported(root, follow):
    for name in "abc":
        (root / name).mkdir()
    assert follow(max_directories=3).first == ["ready .", "unwatched ."]
    feed = follow(max_directories=4)
    assert feed.first == ["ready ."]
    (root / "d").mkdir()
    assert feed.take() == ["created d", "unwatched d"]


def test_an_overflow_is_reported_and_the_feed_recovers(root, follow):
    (root / "a").touch()
    (root / "b").touch()
    feed = follow()
    for turn in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
        os.utime(root / "ab"[turn % 2])
    (root / "unseen").mkdir()
    assert feed.take()[-1] == "overflow ."
    (root / "unseen/f").touch()
    assert feed.take() == ["created unseen/f"]


def test_the_feed_ends_when_its_root_moves_away(root, follow):
    feed = follow()
    root.rename(root.with_name("elsewhere"))
    assert feed.take() == ["deleted ."]
    assert feed.watcher.ended
