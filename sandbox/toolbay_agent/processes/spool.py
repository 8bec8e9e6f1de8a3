"""The newest part of a stream of bytes, kept within a cap."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from toolbay_agent.policy import KIB, MIB

CHUNK_BYTES = 64 * KIB

_SPILL_BYTES = 64 * KIB
_MAX_MEMORY_BYTES = 256 * KIB
_MAX_SEGMENT_BYTES = 8 * MIB
_SEGMENTS_IN_CAP = 8
_SEGMENT_NAME = re.compile(r"([0-9]+)-([0-9]+)")


class Position(NamedTuple):
    """A place in the stream, counted from its very start."""

    offset: int
    newlines: int

    def after(self, data: bytes | bytearray) -> "Position":
        return Position(self.offset + len(data), self.newlines + data.count(b"\n"))


class Spool:
    """Stores a stream: a short one in memory, a long one in segment files, of which the oldest are deleted.

    Nothing here fails on a full disk, or when a command deletes the files: less of the stream is kept.
    """

    def __init__(self, directory: str, max_bytes: int, is_disk_full: Callable[[], bool] = bool) -> None:
        self._directory = directory
        self._is_disk_full = is_disk_full
        self._max_bytes = max_bytes
        self._segment_bytes = min(max_bytes // _SEGMENTS_IN_CAP, _MAX_SEGMENT_BYTES)
        self._lock = threading.Lock()
        self._segments: list[Position] = []
        """Where each file starts, which is also its name."""
        self._written = Position(0, 0)
        """Where the files end and `_memory` starts."""
        self._memory = bytearray()
        self._fd: int | None = None
        self._uses_disk = False
        self.end = 0

    def load(self) -> None:
        """Take over the files that an earlier agent left."""
        self._uses_disk = True
        with contextlib.suppress(OSError):
            names = map(_SEGMENT_NAME.fullmatch, os.listdir(self._directory))
            segments = sorted(Position(int(name[1]), int(name[2])) for name in names if name)
            if segments:
                end = segments[-1]
                while data := self._read_segment(segments[-1], end.offset, CHUNK_BYTES):
                    end = end.after(data)
                self._segments, self._written, self.end = segments, end, end.offset

    @property
    def start(self) -> Position:
        self.forget_deleted()
        with self._lock:
            return self._first()

    @property
    def disk_bytes(self) -> int:
        with self._lock:
            return self._written.offset - self._first().offset

    def line_count(self) -> int:
        """Count the lines in the whole stream, dropped ones included."""
        with self._lock:
            end = self._written.after(self._memory)
        return end.newlines + (self.read(end.offset - 1, 1)[1] not in (b"", b"\n"))

    def append(self, data: bytes) -> None:
        with self._lock:
            self._memory += data
            self.end += len(data)
            if self._uses_disk or len(self._memory) > _SPILL_BYTES:
                self._flush()

    def persist(self) -> None:
        """Put what there is, and all that comes, on disk."""
        with self._lock:
            self._flush()

    def read(self, offset: int, size: int) -> tuple[int, bytes]:
        """Return an offset and up to `size` bytes from it. It is past `offset` if that much was dropped."""
        with self._lock:
            offset, data = max(offset, self._first().offset), b""
            for segment, following in zip(self._segments, [*self._segments[1:], self._written], strict=False):
                at = offset + len(data)
                if (wanted := min(size - len(data), following.offset - at)) > 0:
                    data += (piece := self._read_segment(segment, at, wanted))
                    if len(piece) < wanted:  # The file was deleted or cut.
                        if data:
                            return offset, data
                        offset = following.offset
            at = max(offset + len(data) - self._written.offset, 0)
            return offset, data + self._memory[at : at + size - len(data)]

    def chunks(self, offset: int, end: int) -> Iterator[bytes]:
        """Yield what is kept of a range. Stops early if the cap overtakes the reader."""
        at, data = self.read(offset, CHUNK_BYTES)
        while data := data[: max(end - at, 0)]:
            yield data
            offset = at + len(data)
            at, data = self.read(offset, CHUNK_BYTES)
            if at != offset:
                return

    def find_line(self, number: int) -> Position:
        """Find where a line starts, counting from 1; the nearer end of what is kept if it lies outside."""
        with self._lock:
            before = (mark for mark in (*self._segments, self._written) if mark.newlines < number - 1)
            at = max(before, default=self._first())
        for data in self.chunks(at.offset, self.end):
            wanted = max(number - 1 - at.newlines, 0)
            if data.count(b"\n") >= wanted:
                return at.after(data[: len(data) - len(data.split(b"\n", wanted)[-1])])
            at = at.after(data)
        return at

    def shed(self) -> None:
        """Delete the oldest file."""
        with self._lock:
            if len(self._segments) == 1:
                # An empty file takes its place, so that the stream's length is known after a restart.
                with contextlib.suppress(OSError):
                    self._begin_segment()
                self._close()
            self._delete_segments(1)

    def forget_deleted(self) -> None:
        """Count the oldest files as dropped if a command has deleted them, and stop appending to one."""
        with self._lock:
            while self._segments and not os.access(self._path(self._segments[0]), os.F_OK):
                del self._segments[0]
            if not self._segments:
                self._close()

    def close(self) -> None:
        """Release the descriptor. Appending is still possible."""
        with self._lock:
            self._close()

    def discard(self) -> None:
        with self._lock:
            self._forget(len(self._memory))
            if self._uses_disk:
                with contextlib.suppress(OSError):
                    os.rmdir(self._directory)

    def _first(self) -> Position:
        return self._segments[0] if self._segments else self._written

    def _flush(self) -> None:
        self._uses_disk = True
        with contextlib.suppress(OSError):
            while self._memory and not self._is_disk_full():
                self._write_some()
        if self._memory:
            self._close()
            if len(self._memory) > _MAX_MEMORY_BYTES:
                self._forget(len(self._memory) - _MAX_MEMORY_BYTES)

    def _write_some(self) -> None:
        used = self._written.offset - self._segments[-1].offset if self._segments else 0
        if self._fd is None or used >= self._segment_bytes:
            self._begin_segment()
            used = 0
        assert self._fd is not None
        piece = self._memory[: self._segment_bytes - used]
        del piece[os.write(self._fd, piece) :]
        self._written = self._written.after(piece)
        del self._memory[: len(piece)]
        while self._written.offset - self._first().offset > self._max_bytes:
            self._delete_segments(1)

    def _begin_segment(self) -> None:
        self._close()
        os.makedirs(self._directory, exist_ok=True)
        self._fd = os.open(self._path(self._written), os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600)
        if self._written not in self._segments[-1:]:
            self._segments.append(self._written)

    def _forget(self, memory_bytes: int) -> None:
        """Drop the start of what is in memory, and so all that comes before it."""
        self._close()
        self._delete_segments(len(self._segments))
        self._written = self._written.after(self._memory[:memory_bytes])
        del self._memory[:memory_bytes]

    def _delete_segments(self, count: int) -> None:
        for segment in self._segments[:count]:
            with contextlib.suppress(OSError):
                os.unlink(self._path(segment))
        del self._segments[:count]

    def _read_segment(self, segment: Position, offset: int, size: int) -> bytes:
        try:
            fd = os.open(self._path(segment), os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.pread(fd, size, offset - segment.offset)
            finally:
                os.close(fd)
        except OSError:
            return b""

    def _close(self) -> None:
        if self._fd is not None:
            with contextlib.suppress(OSError):
                os.close(self._fd)
            self._fd = None

    def _path(self, segment: Position) -> str:
        return os.path.join(self._directory, f"{segment.offset}-{segment.newlines}")
