"""Renaming, also from one file system to another."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable

from toolbay_agent.files.atomic_write import Transaction
from toolbay_agent.files.safe_open import chunks_of, open_regular
from toolbay_agent.remove_tree import remove


def move(source: str, destination: str, check: Callable[[], None]) -> None:
    """Move an entry to a new real path, making its parents. Remove the source only once its copy is whole."""
    with Transaction() as steps:
        steps.make_parents(destination)
        try:
            os.rename(source, destination)
        except OSError as error:
            # Not only between mounts: overlayfs says this of any directory that came with the image.
            if error.errno != errno.EXDEV:
                raise
        else:
            _drop_second_name(source, destination)
            return
        if not os.access(os.path.dirname(source), os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), source)
        draft = steps.temporary_path(os.path.dirname(destination))
        steps.on_failure(lambda: remove(draft))
        _copy_tree(source, draft, check)
        os.rename(draft, destination)
    remove(source)


def _drop_second_name(source: str, destination: str) -> None:
    """Unlink the source if both names are hard links to one file: a rename then succeeds and does nothing."""
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(source)
        if status.st_nlink > 1 and os.path.samestat(status, os.lstat(destination)):
            os.unlink(source)


def _copy_tree(source: str, destination: str, check: Callable[[], None]) -> None:
    import shutil

    directories = []
    pending = [(source, destination)]
    while pending:
        check()
        old, new = pending.pop()
        status = os.lstat(old)
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(new, stat.S_IRWXU)
            pending += ((f"{old}/{name}", f"{new}/{name}") for name in os.listdir(old))
            directories.append((old, new))
            continue
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(old), new)
        elif stat.S_ISREG(status.st_mode):
            with open_regular(old, old) as file, open(new, "xb") as copy:
                copy.writelines(chunks_of(file, 0, status.st_size, check))
        else:
            os.mknod(new, status.st_mode, status.st_rdev)
        shutil.copystat(old, new, follow_symlinks=False)
    for old, new in reversed(directories):
        shutil.copystat(old, new)
