"""A workspace back end for Pydantic AI, and the capability that gives each run one."""

import asyncio
import contextlib
import math
import posixpath
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolbay.client import ApiError, AsyncSession, AsyncToolbay, NotFound, models
from toolbay.integrations.extras import needing
from toolbay.integrations.outcomes import SESSION_GONE, exit_code, os_error, text, timeout_ms

with needing("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.workspaces import (
        CommandResult,
        FileEntry,
        WorkspaceCommand,
        WorkspaceOutputLimitError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

PROVIDER = "toolbay"

_MAX_OUTPUT_BYTES = 64 * 1024 * 1024


class ToolbayBackend:
    """Makes a session on first use, with `options` as `AsyncToolbay.session` takes them, or joins `ref`.

    As Pydantic AI asks, it never deletes the session by itself. Call `destroy`.
    """

    def __init__(
        self, client: AsyncToolbay | None = None, *, ref: WorkspaceRef | None = None, **options: Any
    ) -> None:
        if ref is not None and ref.provider != PROVIDER:
            raise ValueError(f"This is a workspace of {ref.provider}, not of Toolbay.")
        self._client = client
        self._ref = ref
        self._options = options
        self._opening: asyncio.Task[AsyncSession] | None = None

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def session(self) -> AsyncSession:
        """Get the session, for the rest of Toolbay's API, such as checkpoints and the journal."""
        opening = self._opening
        if opening is None or _is_unusable(opening):
            opening = self._opening = asyncio.create_task(self._open())
        # Shielded, so that a caller who is cancelled does not lose the ref of what it made.
        return await asyncio.shield(opening)

    async def destroy(self) -> None:
        """Delete the session, if there is one."""
        if self._ref or (self._opening and not _is_unusable(self._opening)):
            with contextlib.suppress(NotFound):
                await (await self.session()).destroy()

    async def working_dir(self) -> str:
        return await self.realpath(".")

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd=".", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("Give a string with shell=True, or a list of arguments without.")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise ValueError("A timeout is a number of seconds above zero, or None.")
        async with self._session_scope() as session:
            try:
                result = await session.exec(command, cwd=cwd, env=env, timeout_ms=timeout_ms(timeout))
            except ApiError as error:
                if error.code == "too_large":
                    raise WorkspaceOutputLimitError(error.detail, limit=_MAX_OUTPUT_BYTES) from error
                raise
        stdout, stderr = text(result.stdout), text(result.stderr)
        if result.timed_out:
            raise WorkspaceTimeoutError(f"Timed out after {timeout} s.", stdout=stdout, stderr=stderr)
        return CommandResult(exit_code=exit_code(result), stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        async with self._session_scope() as session:
            return await session.download_file(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._session_scope() as session:
            await session.upload_file(path, data)

    async def stat(self, path: str) -> FileEntry:
        async with self._session_scope() as session:
            return _entry(path, await session.stat_file(path))

    async def list_dir(self, path: str) -> list[FileEntry]:
        async with self._session_scope() as session:
            return [_entry(posixpath.join(path, it.name), it) for it in await session.list_files(path)]

    async def make_dir(self, path: str) -> None:
        async with self._session_scope() as session:
            await session.make_directory(path)

    async def remove(self, path: str) -> None:
        async with self._session_scope() as session:
            try:
                await session.remove_file(path, recursive=True)
            except ApiError as error:
                if error.code == "invalid_argument":
                    raise ValueError(error.detail) from error
                raise

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except PermissionError:
            raise
        except OSError:
            return False
        return True

    async def realpath(self, path: str) -> str:
        async with self._session_scope() as session:
            return (await session.resolve_path(path)).path

    async def move(self, src: str, dst: str) -> None:
        async with self._session_scope() as session:
            await session.move_file(src, dst)

    async def _open(self) -> AsyncSession:
        client = self._client or AsyncToolbay()
        if self._ref is not None:
            return await client.get_session(self._ref.id)
        session = await client.session(**self._options)
        self._ref = WorkspaceRef(provider=PROVIDER, id=session.id)
        return session

    @contextlib.asynccontextmanager
    async def _session_scope(self) -> AsyncIterator[AsyncSession]:
        """Yield the session and translate errors. Others may be transient: a durable engine retries them."""
        try:
            yield await self.session()
        except ApiError as error:
            if error.code in SESSION_GONE or (error.code == "outcome_unknown" and await self._is_gone()):
                raise WorkspaceUnavailableError(error.detail) from error
            if error.code == "invalid_request":
                raise ValueError(error.detail) from error
            if refusal := os_error(error):
                raise refusal from error
            raise

    async def _is_gone(self) -> bool:
        session = await self.session()
        try:
            await session.refresh()
        except NotFound:
            return True
        return session.info.state in ("lost", "deleted")


@dataclass
class ToolbayWorkspace(AbstractCapability[Any]):
    """Gives a run a new session, or the one that its message history names."""

    client: AsyncToolbay | None = None
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """As `AsyncToolbay.session` takes them."""

    def get_workspace(self, ctx: RunContext[Any], *, ref: WorkspaceRef | None) -> ToolbayBackend | None:
        if ref is not None and ref.provider != PROVIDER:
            return None
        return ToolbayBackend(self.client, ref=ref, **self.options)


def _is_unusable(opening: asyncio.Task[AsyncSession]) -> bool:
    """Whether the task failed or is of another event loop, as with `asyncio.run` after `run_sync`."""
    if opening.get_loop() is not asyncio.get_running_loop():
        return True
    return opening.done() and (opening.cancelled() or opening.exception() is not None)


def _entry(path: str, found: models.FileEntry) -> FileEntry:
    """Build an entry under the requested path. Toolbay gives the path with its links resolved."""
    return FileEntry(
        name=posixpath.basename(path),
        path=path,
        is_dir="directory" in (found.type, found.target_type),
        size=found.size_bytes if found.type == "file" else None,
    )
