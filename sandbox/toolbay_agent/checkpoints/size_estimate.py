"""Adds up what a checkpoint would have to store, without reading any file."""

import stat
from dataclasses import dataclass

from toolbay_agent.checkpoints.scan import Known, Scan, status_in
from toolbay_agent.checkpoints.stat_cache import Run
from toolbay_agent.checkpoints.watches import Part


@dataclass(kw_only=True)
class SizeEstimate(Scan):
    size_bytes: int = 0

    def _refreshed(self, run: Run, part: Part | None, fd: int, path: bytes, moved: Known) -> Run:
        names = run.names.split(b"/")
        self._count(len(names))
        for status in filter(None, (status_in(name, fd) for name in names)):
            if stat.S_ISREG(status.st_mode) and status.st_size <= self.max_file_bytes:
                self.size_bytes += status.st_size
        return run
