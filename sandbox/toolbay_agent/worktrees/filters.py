"""Files that git passes through a clean/smudge filter, such as those of Git LFS and git-crypt.

Such a file differs from its blob. Were the blob left in its place, the next commit would clean it a second
time. A filter is a command of the repository's, so it runs only for a caller who may run commands.
"""

import filecmp
import os
import re
import stat
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from toolbay_agent.files.safe_open import chunks_of, open_regular
from toolbay_agent.processes.capture import batches
from toolbay_agent.realpath import real_path
from toolbay_agent.worktrees.git import Git
from toolbay_agent.worktrees.index import Tracked, tracked_files

_COMMAND_KEY = re.compile(r"filter\.(.+)\.(clean|smudge|process)")
_RELATIVE_PATH = re.compile(r"(?<![\w./-])[\w.][\w./-]*")


class Checkout:
    """A directory of files with its index."""

    def __init__(self, git: Git, file_git: Git) -> None:
        """Wrap a checkout. `git` runs in it, and `file_git` is its `for_files`."""
        self.git = git
        self.file_git = file_git
        self.top = git.cwd

    @cached_property
    def files(self) -> dict[str, Tracked]:
        return tracked_files(self.file_git)

    @cached_property
    def drivers(self) -> dict[str, dict[str, str]]:
        """The commands of each filter that is configured."""
        drivers: dict[str, dict[str, str]] = {}
        for key, value in self.git.configuration.items():
            if value and (parts := _COMMAND_KEY.fullmatch(key)):
                drivers.setdefault(parts[1], {})[parts[2]] = value
        return drivers

    def filters_of(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the filter of each of the paths that has one."""
        found: dict[str, str] = {}
        for batch in batches(paths) if self.drivers else ():
            fields = list(self.file_git.records("check-attr", "-z", "filter", "--", *batch))
            pairs = zip(fields[::3], fields[2::3], strict=True)
            found |= {path: name for path, name in pairs if name in self.drivers}
        return found

    def real(self, path: str) -> str:
        return os.path.join(self.top, path)

    def differing(self, driver: str, paths: Sequence[str]) -> list[str] | None:
        """Run the filter, and return the paths that it does not clean to their blobs. None if it fails."""
        git, blobs = self._filtering(driver, "clean"), []
        for batch in batches(paths):
            if not (reply := git.attempt("hash-object", "--", *batch)).ok:
                return None
            blobs += reply.output.split()
        return [path for path, blob in zip(paths, blobs, strict=True) if blob != self.files[path].blob]

    def smudge(self, driver: str, paths: Sequence[str]) -> bool:
        """Run the filter to write the files again, and return whether that worked."""
        for path in paths:
            os.unlink(self.real(path))
        git = self._filtering(driver, "smudge")
        return all(git.attempt("checkout-index", "-u", "--", *batch).ok for batch in batches(paths))

    def _filtering(self, driver: str, direction: str) -> Git:
        git = self.git.with_commands()
        if not self.drivers[driver].keys() & {direction, "process"}:
            return git
        # Git passes a file on as it is when a filter that is not required fails.
        return replace(git, settings={**git.settings, f"filter.{driver}.required": "true"})


def apply_filters(new: Checkout, source: Checkout) -> list[str]:
    """Fix the filtered files of a checkout that was made with no filter.

    Returns those that could not be fixed. They are left out, and marked so that commits keep them.
    """
    present = (path for path, file in new.files.items() if stat.S_ISREG(file.mode) and file.is_watched)
    filtered = new.filters_of(present)
    in_source = source.filters_of(filtered)
    left_out = []
    for driver in dict.fromkeys(filtered.values()):
        paths = [path for path, name in filtered.items() if name == driver]
        if _needs_source_file(new.drivers[driver].values(), new, source):
            left_out += paths
        else:
            left_out += _apply_filter(driver, paths, new, source, in_source)
    for batch in batches(left_out):
        new.file_git.run("update-index", "--skip-worktree", "--", *batch)
    for real in filter(os.path.lexists, map(new.real, left_out)):
        os.unlink(real)
    return left_out


def _apply_filter(
    driver: str, paths: list[str], new: Checkout, source: Checkout, in_source: dict[str, str]
) -> list[str]:
    may_run = new.git.call.grant.may_run_commands
    if may_run and new.smudge(driver, paths) and (wrong := new.differing(driver, paths)) is not None:
        paths = wrong
    copied = [path for path in paths if in_source.get(path) == driver and _copy(path, new, source)]
    if may_run and new.differing(driver, copied) is None:
        return paths
    # This forgets the blob's size, from which git would conclude that the file has changed.
    entries = (f"{new.files[path].mode:o},{new.files[path].blob},{path}" for path in copied)
    for batch in batches(entries):
        new.file_git.run("update-index", *(part for entry in batch for part in ("--cacheinfo", entry)))
    return sorted(set(paths) - set(copied))


def _needs_source_file(commands: Iterable[str], new: Checkout, source: Checkout) -> bool:
    """Whether a filter names a script or a key that only the source has. Git would commit without it."""
    words = (word for command in commands for word in _RELATIVE_PATH.findall(command))
    return any(os.path.isfile(source.real(word)) and not os.path.exists(new.real(word)) for word in words)


def _copy(path: str, new: Checkout, source: Checkout) -> bool:
    """Take the file from the source, if that has it for the same blob and unchanged."""
    wanted, known, real = new.files[path], source.files.get(path), source.real(path)
    if not (known and known.blob == wanted.blob and real_path(real) == real and known.is_untouched(real)):
        return False
    if os.path.lexists(target := new.real(path)):
        os.unlink(target)
    fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if wanted.mode & stat.S_IXUSR else 0o666)
    with open(fd, "wb") as copy, open_regular(real, real) as file:
        copy.writelines(chunks_of(file, 0, os.fstat(file.fileno()).st_size, new.git.call.check))
    return known.is_untouched(real)


def unchanged(paths: Sequence[str], checkout: Checkout, source_top: str | None) -> set[str]:
    """Of the files that look changed with no filter, return those that have one and contain nothing new."""
    filtered, same = checkout.filters_of(paths), set()
    for path in filtered:
        checkout.git.call.check()
        real, peer = checkout.real(path), source_top and os.path.join(source_top, path)
        has_peer = peer and os.path.isfile(peer) and real_path(peer) == peer and not os.path.islink(real)
        if checkout.files[path].is_untouched(real) or (peer and has_peer and filecmp.cmp(real, peer, False)):
            same.add(path)
    for driver in set(filtered.values()) if checkout.git.call.grant.may_run_commands else ():
        rest = [path for path, name in filtered.items() if name == driver and path not in same]
        if (changed := checkout.differing(driver, rest)) is not None:
            same |= set(rest) - set(changed)
    return same
