"""The one walk behind `glob` and `grep`.

Ripgrep walks on all cores and in no order. Of what it finds, only the files that the wanted page can
reach are kept, and they are sorted here.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.search.firsts import Firsts
from toolbay_agent.search.query import Query
from toolbay_agent.search.report import SkippedEntries
from toolbay_agent.search.ripgrep import NoThreads, Ripgrep, require_valid
from toolbay_agent.search.scope import Scope

_Row = tuple[bytes, int]
_COUNTING = ("--count", "--with-filename", "--stats", "--line-buffered")


@dataclass
class Found:
    first: list[_Row] = field(default_factory=list)
    """The first files in order, each with its number of matches."""
    files: int = 0
    matches: int = 0
    visited: int = 0
    """The files that ripgrep came to, in scope or not."""
    unreadable: int = 0
    unreadable_names: list[str] = field(default_factory=list)
    timed_out: bool = False
    copied: Collection[bytes] = ()
    """The files that were searched as decoded or masked copies."""
    invalid: list[bytes] = field(default_factory=list)
    """Those of them that are not in the named encoding."""


class _Errand(NamedTuple):
    options: list[str]
    parse: Callable[[Iterator[bytes], Found], Iterator[list[_Row]]]
    keep: int
    query: Query | None = None
    rank: Callable[[bytes], int] | None = None
    """Orders files ahead of their paths."""
    patterns: Sequence[bytes] = ()
    without: Collection[bytes] = ()


@dataclass(frozen=True)
class Walk:
    call: Call
    scope: Scope
    deadline: float

    def files(self, keep: int, *, newest_first: bool = False) -> Found:
        """The files in scope."""
        self.scope.recount()
        found = self._collect(_Errand(["--files"], _listed, keep, rank=self._age if newest_first else None))
        self.scope.is_listed = not found.timed_out
        return found

    def matching(self, query: Query, keep: int, *options: str, without: Collection[bytes] = ()) -> Found:
        """The files in scope whose own bytes match."""
        counting = [*_COUNTING, *options, *query.options]
        return self._collect(_Errand(counting, _counted, keep, query, without=without))

    def containing(self, patterns: Sequence[bytes], keep: int, *options: str) -> Found:
        """The files in scope that match one of our own patterns."""
        counting = [*_COUNTING, *dict.fromkeys(["--max-count=1", *options])]
        return self._collect(_Errand(counting, _counted, keep, patterns=patterns))

    def skipped(self, found: Found, binary: int | None = None) -> SkippedEntries:
        if self.scope.has_rules and not self.scope.is_listed:
            # A count of only the denied files that match would tell what they hold.
            self.files(0)
        return SkippedEntries(denied=self.scope.denied, unreadable=found.unreadable, binary=binary)

    def _collect(self, errand: _Errand) -> Found:
        way = self.scope.way_down()
        found = self._collect_by(way, errand)
        if way and not (found.visited or found.timed_out):
            # The way may be ignored, or unreadable. A directory that was named is searched all the same.
            return self._collect_by("", errand)
        return found

    def _collect_by(self, way: str, errand: _Errand, *threads: str) -> Found:
        scope, found, rank = self.scope, Found(), errand.rank
        prefix = b"./" + way.encode()
        firsts: Firsts[tuple[int, bytes, int]] = Firsts(errand.keep)
        top = f"{scope.directory}/".removesuffix(way)
        options = [*threads, *errand.options, *scope.options(way)]
        run = Ripgrep(self.call, top, options, self.deadline, patterns=errand.patterns)
        try:
            with contextlib.closing(run.chunks()) as chunks:
                for printed in errand.parse(chunks, found) if scope.exists else ():
                    rows = [
                        (path[len(prefix) :], count) for path, count in printed if path.startswith(prefix)
                    ]
                    if not scope.admits_all:
                        rows = [row for row in rows if scope.admits(row[0])]
                    if errand.without:
                        rows = [row for row in rows if row[0] not in errand.without]
                    found.files += len(rows)
                    found.matches += sum(count for _, count in rows)
                    firsts.add((rank(path) if rank else 0, path, count) for path, count in rows)
        except NoThreads:
            return self._collect_by(way, errand, "--threads=1")
        if run.failed or not scope.exists:
            require_valid(self.call, errand.query, scope.filters.file_type, self.deadline)
        found.first = [(path, count) for _, path, count in firsts.sorted()]
        found.unreadable, found.timed_out = run.unreadable, run.timed_out
        names = sorted(name[len(prefix) :] for name in run.unreadable_names if name.startswith(prefix))
        found.unreadable_names = [scope.display(name) for name in names if not scope.is_blocked(name)]
        return found

    def _age(self, relative: bytes) -> int:
        try:
            return -os.lstat(os.fsencode(self.scope.directory) + b"/" + relative).st_mtime_ns
        except OSError:
            return 0


def _listed(chunks: Iterator[bytes], found: Found) -> Iterator[list[_Row]]:
    """Reads `./PATH NUL`."""
    rest = b""
    for chunk in chunks:
        *paths, rest = (rest + chunk).split(b"\0")
        found.visited += len(paths)
        yield [(path, 1) for path in paths]


def _counted(chunks: Iterator[bytes], found: Found) -> Iterator[list[_Row]]:
    """Reads `./PATH NUL COUNT NEWLINE`, then the statistics."""
    record = re.compile(rb"(\./[^\0]*)\0(\d+)\r?\n")
    rest = b""
    for chunk in chunks:
        rest += chunk
        rows, end = [], 0
        while row := record.match(rest, end):
            rows.append((row[1], int(row[2])))
            end = row.end()
        rest = rest[end:]
        yield rows
    if searched := re.search(rb"(\d+) files searched", rest):
        found.visited = int(searched[1])
