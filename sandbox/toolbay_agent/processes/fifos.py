"""Streams that a program reads as files. They need no thread, no disk, and no more memory than a chunk."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Self


class Feed:
    """One pipe for each stream. The program must read them in order, each to its end."""

    def __init__(self, streams: Sequence[Iterator[bytes]]) -> None:
        self.readers: list[int] = []
        """The descriptors for the program to inherit."""
        self._streams = streams
        self._pending: deque[tuple[int, Iterator[bytes]]] = deque()
        self._unwritten = memoryview(b"")

    def __enter__(self) -> Self:
        try:
            for stream in self._streams:
                reader, writer = os.pipe()
                self.readers.append(reader)
                self._pending.append((writer, stream))
                os.set_blocking(writer, False)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for fd in (*self.readers, *(writer for writer, _ in self._pending)):
            os.close(fd)

    @property
    def paths(self) -> list[str]:
        return [f"/proc/self/fd/{fd}" for fd in self.readers]

    @property
    def writers(self) -> list[int]:
        """The descriptor to wait for before `write`, unless all has been written."""
        return [self._pending[0][0]] if self._pending else []

    def write(self) -> None:
        """Write some more, without blocking."""
        writer, stream = self._pending[0]
        if self._unwritten:
            self._unwritten = self._unwritten[os.write(writer, self._unwritten) :]
        elif (chunk := next(stream, None)) is not None:
            self._unwritten = memoryview(chunk)
        else:
            os.close(self._pending.popleft()[0])
