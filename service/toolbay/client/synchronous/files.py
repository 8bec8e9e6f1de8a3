# Generated from ../asynchronous/files.py by `make openapi`. Don't edit.
"""Moves a session's files and directories."""

import contextlib
import io
import os
import posixpath
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator
from pathlib import Path
from typing import IO

from toolbay.client import models
from toolbay.client.errors import BadArgument, NotFound, over_limit
from toolbay.client.messages import M, Request, parse
from toolbay.client.pack import Tree, pieces_of
from toolbay.client.progress import Copied, OnProgress, Progress
from toolbay.client.synchronous.operations import SessionOperations
from toolbay.client.synchronous.runtime import blocking, closing, pull
from toolbay.client.unpack import MAX_DOWNLOAD_BYTES, replacing, unpack

Content = bytes | bytearray | str | IO[bytes]


class Files(SessionOperations):
    def upload(
        self,
        source: str | os.PathLike[str],
        path: str = ".",
        *,
        exclude: Collection[str] = (),
        progress: OnProgress | None = None,
    ) -> Copied:
        """Copies a local file or directory into the sandbox, with its modes.

        What a directory holds is added to the directory `path`. A file becomes `path`, or goes into it if
        that is a directory or ends with a slash. `exclude` has names to leave out at any depth, like `.git`.
        """
        source, path = Path(source), os.fspath(path)
        if blocking(source.is_dir):
            tree = blocking(Tree, source, _names(exclude))
            request = Request("PUT", f"{self._path}/archive", {"path": path})
            unpacked = self._put(request, models.UploadedArchive, tree.pieces, tree.archive_bytes, progress)
            return Copied(unpacked.path, tree.files, tree.size_bytes, tuple(tree.skipped))
        with blocking(source.open, "rb") as file:
            if path.endswith("/") or self._is_directory(path):
                path = posixpath.join(path, source.name)
            mode = os.fstat(file.fileno()).st_mode & 0o777
            sent = self.upload_file(path, file, mode=mode, progress=progress)
        return Copied(sent.path, 1, sent.size_bytes)

    def download(
        self,
        path: str,
        destination: str | os.PathLike[str],
        *,
        exclude: Collection[str] = (),
        max_bytes: int = MAX_DOWNLOAD_BYTES,
        progress: OnProgress | None = None,
    ) -> Copied:
        """Copies a file or a directory out of the sandbox, placed as by `upload`.

        Nothing is written outside `destination`, and a download that is cut short changes nothing.
        """
        entry = self.stat_file(path)
        target = Path(destination)
        if entry.type == "directory":
            request = Request("GET", f"{self._path}/archive", {"path": path, "exclude": _names(exclude)})
            with tempfile.TemporaryFile(dir=blocking(_nearest_directory, target)) as archive:
                self._get(request, archive, max_bytes, progress)
                archive.seek(0)
                return blocking(unpack, archive, target, max_bytes)
        if os.fspath(destination).endswith(("/", os.sep)) or blocking(target.is_dir):
            # The name is the caller's own. The one in `entry` is the sandbox's word.
            target /= posixpath.basename(path)
        if blocking(target.exists) and not blocking(target.is_file):
            return Copied(str(target), 1, self._pour(path, target, max_bytes))
        blocking(target.parent.mkdir, parents=True, exist_ok=True)
        # A link that the caller names is meant, as `/dev/stdout` is.
        with replacing(blocking(target.resolve), int(entry.mode, 8)) as file:
            size = self._get(Request("GET", f"{self._path}/files", {"path": path}), file, max_bytes, progress)
        return Copied(str(target), 1, size)

    def upload_file(
        self,
        path: str,
        content: Content,
        *,
        mode: int | str | None = None,
        user: str | None = None,
        progress: OnProgress | None = None,
    ) -> models.UploadedFile:
        """Creates or replaces a file, with its parents. Text becomes UTF-8. `mode` is like 0o755 or "755"."""
        mode = f"{mode:03o}" if isinstance(mode, int) else mode
        request = Request("PUT", f"{self._path}/files", {"path": path, "mode": mode, "user": user})
        return self._put_content(request, models.UploadedFile, content, progress)

    def download_file(
        self, path: str, *, user: str | None = None, max_bytes: int = MAX_DOWNLOAD_BYTES
    ) -> bytes:
        """Returns a file's bytes. Past `max_bytes` it raises TooLarge, and reads no further."""
        content = io.BytesIO()
        self._get(Request("GET", f"{self._path}/files", {"path": path, "user": user}), content, max_bytes)
        return content.getvalue()

    def stream_file(self, path: str, *, user: str | None = None) -> Generator[bytes, None, None]:
        """Yields a file's bytes as they come."""
        return self._transport.chunks(Request("GET", f"{self._path}/files", {"path": path, "user": user}))

    def upload_archive(
        self,
        path: str,
        content: bytes | IO[bytes],
        *,
        strip_components: int = 0,
        progress: OnProgress | None = None,
    ) -> models.UploadedArchive:
        """Unpacks a tar archive, plain or compressed, into a directory of the sandbox."""
        request = Request(
            "PUT", f"{self._path}/archive", {"path": path, "strip_components": strip_components}
        )
        return self._put_content(request, models.UploadedArchive, content, progress)

    def download_archive(
        self, path: str = ".", *, gzip: bool = False, exclude: Collection[str] = ()
    ) -> Generator[bytes, None, None]:
        """Yields a directory as a tar archive. It is untrusted; `download` unpacks it safely."""
        query = {"path": path, "gzip": gzip, "exclude": _names(exclude)}
        return self._transport.chunks(Request("GET", f"{self._path}/archive", query))

    def watch_files(
        self, path: str = ".", *, recursive: bool = False, exclude: Collection[str] = ()
    ) -> Generator[models.FileChange, None, None]:
        """Yields `ready`, then each change. After a lost connection comes `overflow`: list them again."""
        query = {"path": path, "recursive": recursive, "exclude": _names(exclude)}
        root = None
        with closing(self._transport.events(Request("GET", f"{self._path}/files/watch", query))) as events:
            for event in events:
                if event is None:
                    continue
                change = parse(models.FileChange, event.data)
                if change.type == "ready" and root is not None:
                    change.type = "overflow"
                root = root or change.path
                yield change
                if change.type == "deleted" and change.path == root:
                    return

    def _pour(self, path: str, target: Path, max_bytes: int) -> int:
        """Into a pipe or a device, which must not be replaced and can't be rewound."""
        size = 0
        with blocking(target.open, "wb") as file, closing(self.stream_file(path)) as chunks:
            for chunk in chunks:
                if (size := size + len(chunk)) > max_bytes:
                    raise over_limit(path, max_bytes)
                blocking(file.write, chunk)
        return size

    def _is_directory(self, path: str) -> bool:
        with contextlib.suppress(NotFound):
            return (self.stat_file(path)).type == "directory"
        return False

    def _put_content(
        self, request: Request, model: type[M], content: Content, progress: OnProgress | None
    ) -> M:
        content = _as_bytes(content)
        if isinstance(content, bytes) and progress is None:
            body = content

            def attempt() -> bytes:
                return self._transport.body_of(self._transport.open(request, body))

            return parse(model, self._transport.retry(attempt))
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        if not file.seekable():
            return self._put(request, model, lambda: pieces_of(file), None, progress, again=False)
        start = file.tell()

        def pieces() -> Iterator[bytes]:
            file.seek(start)
            return pieces_of(file)

        return self._put(request, model, pieces, _size_left(file), progress)

    def _put(
        self,
        request: Request,
        model: type[M],
        pieces: Callable[[], Iterator[bytes]],
        size: int | None,
        progress: OnProgress | None,
        *,
        again: bool = True,
    ) -> M:
        """A repeat writes the same files, so it needs no idempotency key, which would limit its size."""

        def body() -> Iterator[bytes]:
            done = 0
            for piece in pull(pieces()):
                yield piece
                done += len(piece)
                if progress:
                    progress(Progress(done, size))

        def attempt() -> bytes:
            return self._transport.body_of(self._transport.open(request, body()))

        transport = self._transport if again else self._transport.varied(retries=0)
        return parse(model, transport.retry(attempt))

    def _get(
        self, request: Request, file: IO[bytes], max_bytes: int, progress: OnProgress | None = None
    ) -> int:
        def attempt() -> int:
            file.seek(0)
            file.truncate()
            response = self._transport.open(request)
            try:
                length = (
                    None if "content-encoding" in response.headers else response.headers.get("content-length")
                )
                size, done = int(length) if length else None, 0
                if (size or 0) > max_bytes:
                    raise over_limit(request.query["path"], max_bytes)
                for chunk in response.iter_bytes():
                    if (done := done + len(chunk)) > max_bytes:
                        raise over_limit(request.query["path"], max_bytes)
                    if isinstance(file, io.BytesIO):
                        file.write(chunk)
                    else:
                        blocking(file.write, chunk)
                    if progress:
                        progress(Progress(done, size))
                return done
            finally:
                response.close()

        return self._transport.retry(attempt)


def _as_bytes(content: Content) -> bytes | IO[bytes]:
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if isinstance(content, io.TextIOBase) or not hasattr(content, "read"):
        raise BadArgument("Give bytes, text or a file opened with 'rb'. For a local path, use upload.")
    return content


def _names(exclude: Collection[str]) -> list[str]:
    names = [exclude] if isinstance(exclude, str) else list(exclude)
    for name in names:
        if "/" in name or "*" in name:
            raise BadArgument(f"exclude takes whole names, such as .git, not a path or a glob like {name!r}.")
    return names


def _size_left(file: IO[bytes]) -> int | None:
    """None for the kernel's files, which have no end to seek to."""
    with contextlib.suppress(OSError):
        start = file.tell()
        return file.seek(0, os.SEEK_END) - start
    return None


def _nearest_directory(path: Path) -> Path:
    """The archive waits on the destination's file system, since the usual temporary one may be memory."""
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.is_dir())
