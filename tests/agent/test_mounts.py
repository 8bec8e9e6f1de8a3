"""The shortcuts behave as the absolute paths do."""

import os

import pytest

from toolbay_agent import mounts


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/proc",
        "/proc/",
        "/proc/version",
        "/proc//version",
        "/proc//etc",
        "/proc/../etc",
        "/proc/self",
        "/proc/version/x",
        "/proc/missing",
        "/procs/version",
        "//proc/version",
        "/proc" + "/" * 4084 + "version",
    ],
    ids=lambda path: path[:20],
)
@pytest.mark.parametrize("name", ["stat", "lstat"])
def test_a_path_means_the_same_file_or_fails_alike(name, path):
    def outcome(module):
        try:
            status = getattr(module, name)(path)
        except OSError as error:
            return error.errno, error.filename
        return status.st_dev, status.st_ino

    assert outcome(mounts) == outcome(os)


def test_only_a_mount_point_is_skipped():
    assert mounts.shortcut("/proc/version") == ("./version", mounts.descriptor("/proc"))
    assert mounts.shortcut("/missing/file") == ("/missing/file", None)
    assert mounts.shortcut("/proc/sys/fs", "/proc/sys/fs") == ("/proc/sys/fs", None)
