"""What one command wrote: both streams in the order of arrival, and which bytes came from which."""

import bisect
import struct
from collections.abc import Callable
from typing import Literal, NamedTuple

from toolbay_agent.processes.masking import StreamMasker
from toolbay_agent.processes.spool import CHUNK_BYTES, Spool
from toolbay_agent.text.masking import Masker

StreamName = Literal["stdout", "stderr"]

_STREAMS: tuple[StreamName, StreamName] = ("stdout", "stderr")
_SWITCH = struct.Struct(">Q")
"""The offset at which the other stream takes over. Even entries begin stderr, odd ones stdout."""
_SWITCHES_AT_ONCE = 512
_NO_SECRETS = Masker({})


class Piece(NamedTuple):
    stream: StreamName
    offset: int
    data: bytes


class Transcript:
    """A command's masked output. One thread appends at a time, and any may read."""

    def __init__(
        self,
        path: str,
        max_bytes: int,
        masker: Masker = _NO_SECRETS,
        *,
        keeps_size: bool = True,
        is_disk_full: Callable[[], bool] = bool,
    ) -> None:
        self.spool = Spool(path, max_bytes, is_disk_full)
        self._switches = Spool(f"{path}.switches", max_bytes, is_disk_full)
        self.spools = (self.spool, self._switches)
        self._maskers = {stream: StreamMasker(masker, keeps_size=keeps_size) for stream in _STREAMS}
        self._stream: StreamName = "stdout"

    def append(self, stream: StreamName, data: bytes) -> None:
        self._store(stream, self._maskers[stream].feed(data))

    @property
    def due(self) -> float | None:
        """When to call `release`, in monotonic time."""
        return min((masker.due for masker in self._maskers.values() if masker.due), default=None)

    def release(self, now: float) -> None:
        """Store what was buffered in case a secret continued, if it is due."""
        for stream, masker in self._maskers.items():
            if masker.due and masker.due <= now:
                self._store(stream, masker.flush())

    def settle(self) -> None:
        """Store what was buffered, and release descriptors."""
        for stream, masker in self._maskers.items():
            self._store(stream, masker.flush())
        for spool in self.spools:
            spool.close()

    def pieces(self, offset: int) -> list[Piece]:
        """Return the next kept bytes from `offset` on, by stream. Empty if there are no more."""
        while True:
            offset, data = self.spool.read(offset, CHUNK_BYTES)
            first = -(-self._switches.start.offset // _SWITCH.size)
            count = self._switches.end // _SWITCH.size
            passed = bisect.bisect_right(range(count), offset, first, key=self._switch)
            if not data or first == 0 or passed > first:
                break
            # The record of which stream these bytes came from was dropped.
            offset = self._switch(first) if first < count else self.spool.end
        pieces, start, end = [], offset, offset + len(data)
        for index in range(passed, min(count + 1, passed + _SWITCHES_AT_ONCE)):
            stop = min(self._switch(index), end) if index < count else end
            if stop > start:
                pieces.append(Piece(_STREAMS[index % 2], start, data[start - offset : stop - offset]))
                start = stop
            if start == end:
                break
        return pieces

    def _store(self, stream: StreamName, data: bytes) -> None:
        if data:
            if stream != self._stream:
                self._stream = stream
                self._switches.append(_SWITCH.pack(self.spool.end))
            self.spool.append(data)

    def _switch(self, index: int) -> int:
        """Return the offset of a stream switch, or zero for an entry that has just been dropped."""
        at, entry = self._switches.read(index * _SWITCH.size, _SWITCH.size)
        return _SWITCH.unpack(entry)[0] if (at, len(entry)) == (index * _SWITCH.size, _SWITCH.size) else 0
