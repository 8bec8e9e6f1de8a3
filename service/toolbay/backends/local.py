"""Sandboxes made with bubblewrap, for a machine with no container engine."""

import asyncio
import contextlib
import dataclasses
import json
import os
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path

from toolbay.backends import bubblewrap, local_files
from toolbay.backends.base import (
    Capability,
    Connection,
    Description,
    Image,
    Progress,
    SandboxSpec,
    SandboxState,
)
from toolbay.backends.errors import (
    BackendUnavailable,
    ImageUnavailable,
    SandboxGone,
    SnapshotGone,
    SpecRefused,
)
from toolbay.schemas.sandboxes import Host, RegistryLogin, SandboxId, SnapshotKey

_READ_BYTES = 1024 * 1024
_DIAGNOSTICS_BYTES = 4096
_SPEC_FILE = "sandbox.json"


class _Running(Connection):
    """A running sandbox. Its pipes are its one connection, so it ends with that connection."""

    earlier_end: str | None = None
    loss: str | None = None

    def __init__(self, process: asyncio.subprocess.Process, info_fd: int) -> None:
        assert process.stdin
        assert process.stdout
        self._process = process
        self._stdin = process.stdin
        self._stdout = process.stdout
        self._info_fd = info_fd
        self._errors = b""
        self._closed = False
        self.ended = asyncio.create_task(self._watch())

    async def read(self) -> bytes:
        if not self._closed and (data := await self._stdout.read(_READ_BYTES)):
            return data
        self.close()
        await asyncio.shield(self.ended)
        return b""

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def drain(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self._stdin.drain()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                if pid := self._agent_pid():
                    os.kill(pid, signal.SIGKILL)
                else:
                    # A child that bubblewrap has just made does not yet die with it, and holds the pipes.
                    os.killpg(self._process.pid, signal.SIGKILL)
        os.close(self._info_fd)
        self._stdin.close()

    def diagnostics(self) -> str:
        return self._errors.decode(errors="replace")

    def _agent_pid(self) -> int | None:
        """Find the pid to kill. Bubblewrap then lasts until the namespace is empty, so `ended` is exact."""
        try:
            return int(json.loads(os.read(self._info_fd, 4096))["child-pid"])
        except (OSError, ValueError):
            return None

    async def _watch(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(_DIAGNOSTICS_BYTES):
            self._errors = (self._errors + data)[-_DIAGNOSTICS_BYTES:]
        await self._process.wait()


class LocalBackend:
    """Each sandbox is a directory, and a bubblewrap process while it runs. Nothing limits its resources."""

    name = "local"
    capabilities: frozenset[Capability] = frozenset(
        {Capability.SNAPSHOTS, Capability.LOOPBACK_ONLY, Capability.KEEPS_ALL_FILES}
    )

    def __init__(self, instance: str, directory: Path) -> None:
        self._directory = directory
        self._sandboxes = directory / "sandboxes"
        self._snapshots = directory / "snapshots"
        self._provisional = directory / "provisional"
        """Has an empty file for each provisional sandbox or snapshot."""
        self._kit: bubblewrap.HostKit | None = None
        self._running: dict[SandboxId, _Running] = {}

    async def prepare(self, progress: Progress) -> Host:
        await self.check()
        for directory in (self._sandboxes, self._snapshots, self._provisional):
            directory.mkdir(parents=True, exist_ok=True)
        self._kit = await asyncio.to_thread(bubblewrap.make_kit, self._directory / "kit")
        memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
        return Host(cpus=os.cpu_count() or 1, memory_mb=memory_mb)

    async def check(self) -> None:
        if self._kit is None:
            await asyncio.to_thread(bubblewrap.probe)

    def default_image(self) -> str | None:
        return None

    async def find_image(self, name: str) -> Image | None:
        return None

    async def pull_image(self, name: str, login: RegistryLogin | None = None) -> Image:
        raise ImageUnavailable("The local back end has no images.")

    async def remove_image(self, name: str) -> None:
        pass

    async def runs_as_root(self, spec: SandboxSpec) -> bool:
        return False

    async def create(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        directory = self._sandboxes / sandbox
        if (directory / _SPEC_FILE).exists():
            return
        if spec.snapshot is not None and not (self._snapshots / spec.snapshot / _SPEC_FILE).exists():
            raise SnapshotGone
        self._make_provisional(directory)
        try:
            if spec.snapshot is None:
                bubblewrap.lay_out(directory, spec.workspace)
                saved = {"workspace": spec.workspace}
            else:
                await self._copy(self._snapshots / spec.snapshot, directory)
                saved = json.loads((directory / _SPEC_FILE).read_text())
            (directory / _SPEC_FILE).write_text(json.dumps(saved | {"session_id": spec.session_id}))
        except ValueError as error:
            raise SpecRefused(str(error)) from None
        except OSError as error:
            raise BackendUnavailable(f"Can't make a sandbox's directory: {error.strerror}.") from error

    async def restore(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        raise SpecRefused("The local back end fills only new sandboxes.")

    async def confirm(self, name: str) -> None:
        try:
            (self._provisional / name).unlink(missing_ok=True)
        except OSError as error:
            raise BackendUnavailable(f"Can't write to {self._provisional}: {error.strerror}.") from error

    async def list_provisional(self) -> set[str]:
        return set(os.listdir(self._provisional))

    async def describe(self, sandbox: SandboxId) -> Description:
        if (description := _description(self._sandboxes / sandbox)) is None:
            raise SandboxGone(f"There is no sandbox {sandbox}.")
        return description

    async def describe_snapshot(self, key: SnapshotKey) -> Description:
        if (description := _description(self._snapshots / key)) is None:
            raise SnapshotGone
        return dataclasses.replace(
            description, size_bytes=await local_files.tree_bytes(self._snapshots / key)
        )

    async def connect(self, sandbox: SandboxId) -> _Running:
        assert self._kit, "prepare comes first"
        await self.stop(sandbox)
        directory = self._sandboxes / sandbox
        info_read, info_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            workspace = json.loads((directory / _SPEC_FILE).read_text())["workspace"]
            process = await asyncio.create_subprocess_exec(
                *bubblewrap.command(
                    self._kit, directory, workspace, info_write, hidden=self._directory.parent
                ),
                env={},
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=[info_write],
                start_new_session=True,
                limit=_READ_BYTES,
            )
        except OSError as error:
            os.close(info_read)
            raise BackendUnavailable(f"Can't start a sandbox: {error.strerror}.") from error
        finally:
            os.close(info_write)
        running = self._running[sandbox] = _Running(process, info_read)
        return running

    async def resize(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        raise SpecRefused("The local back end enforces no limits.")

    async def stop(self, sandbox: SandboxId) -> None:
        await self._end(sandbox)
        if not (self._sandboxes / sandbox / _SPEC_FILE).exists():
            raise SandboxGone(f"There is no sandbox {sandbox}.")

    async def remove(self, sandbox: SandboxId) -> None:
        await self._end(sandbox)
        directory = self._sandboxes / sandbox
        (directory / _SPEC_FILE).unlink(missing_ok=True)
        if not await local_files.remove_tree(directory):
            raise BackendUnavailable(f"Can't remove the files of sandbox {sandbox}.")
        await self.confirm(sandbox)

    async def list_sandboxes(self) -> dict[SandboxId, SandboxState]:
        found = dict.fromkeys(map(SandboxId, os.listdir(self._sandboxes)), SandboxState.STOPPED)
        running = [sandbox for sandbox, process in self._running.items() if not process.ended.done()]
        return found | dict.fromkeys(running, SandboxState.RUNNING)

    async def snapshot(self, sandbox: SandboxId, key: SnapshotKey, *, syncs: bool = False) -> int:
        if not (self._sandboxes / sandbox / _SPEC_FILE).exists():
            raise SandboxGone(f"There is no sandbox {sandbox}.")
        self._make_provisional(self._snapshots / key)
        await self._copy(self._sandboxes / sandbox, self._snapshots / key)
        if syncs:
            await local_files.sync_disk(self._snapshots)
        return await local_files.tree_bytes(self._snapshots / key)

    async def remove_snapshot(self, key: SnapshotKey) -> None:
        if not await local_files.remove_tree(self._snapshots / key):
            raise BackendUnavailable(f"Can't remove the files of snapshot {key}.")
        await self.confirm(key)

    async def list_snapshots(self) -> set[SnapshotKey]:
        return set(map(SnapshotKey, os.listdir(self._snapshots)))

    async def used_bytes(self, sandbox: SandboxId) -> int:
        directory = self._sandboxes / sandbox
        if not (directory / _SPEC_FILE).exists():
            raise SandboxGone(f"There is no sandbox {sandbox}.")
        return await local_files.tree_bytes(directory)

    async def free_bytes(self) -> int:
        try:
            return shutil.disk_usage(self._sandboxes).free
        except OSError as error:
            raise BackendUnavailable(f"Can't read the free space: {error.strerror}.") from error

    async def prune(self) -> None:
        for name in await self.list_provisional():
            if not ((self._sandboxes / name).exists() or (self._snapshots / name).exists()):
                await self.confirm(name)

    async def close(self) -> None:
        for sandbox in list(self._running):
            await self._end(sandbox)

    def _make_provisional(self, directory: Path) -> None:
        """Make a provisional directory, with no await in which `prune` could see its mark alone."""
        try:
            (self._provisional / directory.name).touch()
            directory.mkdir(exist_ok=True)
        except OSError as error:
            raise BackendUnavailable(
                f"Can't make a directory for a sandbox's files: {error.strerror}."
            ) from error

    async def _copy(self, source: Path, target: Path) -> None:
        assert self._kit, "prepare comes first"
        await local_files.copy_tree(self._kit, source, target)

    async def _end(self, sandbox: SandboxId) -> None:
        if running := self._running.get(sandbox):
            running.close()
            await asyncio.shield(running.ended)
            self._running.pop(sandbox, None)


def _description(directory: Path) -> Description | None:
    """Describe a sandbox's or snapshot's directory, even a partial one. None if it is gone."""
    try:
        created_at = datetime.fromtimestamp(directory.stat().st_ctime, UTC)
    except OSError:
        return None
    saved = {}
    with contextlib.suppress(OSError, ValueError):
        saved = json.loads((directory / _SPEC_FILE).read_text())
    return Description(
        created_at=created_at, session_id=saved.get("session_id"), workspace=saved.get("workspace")
    )
