"""Each product, driven as its own documentation shows, behind one small interface."""

import asyncio
import io
import logging
import shlex
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

from llm_sandbox import SandboxSession
from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import Command, ReadFileRequest, WriteFileRequest

from bench.peers.stage import Stage
from bench.plain import PlainClient
from tests.support.server import free_port
from toolbay import Toolbay

_WORKSPACE = PurePosixPath("/workspace")
_TRUST_WORKSPACE = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
"""For llm-sandbox, which runs as root, while the workspace belongs to the image's user."""


class Contestant:
    """Making one starts a sandbox."""

    is_slow = False
    """A slow one makes fewer calls in its turn, or it would take most of a run's time."""

    def call(self, tool: str, /, **arguments: Any) -> str:
        """Do what Toolbay's tool of this name does, and return the output. Raises if that fails."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class ToolbayClient(Contestant):
    def __init__(self, bay: Toolbay, **request: Any) -> None:
        self._session = bay.session(**request)

    def call(self, tool: str, /, **arguments: Any) -> str:
        result = getattr(self._session, tool)(**arguments)
        assert result.ok, result.output
        return str(result.output)

    def close(self) -> None:
        self._session.destroy()


class ToolbayHttp(Contestant):
    def __init__(self, client: PlainClient) -> None:
        self._client = client
        self._url = client.create()

    def call(self, tool: str, /, **arguments: Any) -> str:
        return str(self._client.tool(self._url, tool, **arguments)["output"])

    def close(self) -> None:
        self._client.request("DELETE", self._url)


class Peer(Contestant):
    """A peer runs commands, and reads and writes whole files. Its callers make the other tools of those."""

    def run(self, command: str) -> str:
        raise NotImplementedError

    def read_file(self, path: PurePosixPath) -> str:
        raise NotImplementedError

    def write_file(self, path: PurePosixPath, text: str) -> None:
        raise NotImplementedError

    def call(self, tool: str, /, **arguments: Any) -> str:
        return getattr(self, f"_{tool}")(**arguments) or ""

    def _bash(self, command: str) -> str:
        return self.run(command)

    def _read(self, path: str, offset: int = 1, limit: int | None = None) -> str:
        text = self.read_file(_WORKSPACE / path)
        return text if limit is None and offset == 1 else "\n".join(text.split("\n")[offset - 1 :][:limit])

    def _write(self, path: str, content: str) -> None:
        self.write_file(_WORKSPACE / path, content)

    def _edit(self, path: str, old_string: str, new_string: str, replace_all: bool = False) -> None:
        text = self._read(path)
        assert old_string in text if replace_all else text.count(old_string) == 1
        self._write(path, text.replace(old_string, new_string))

    def _ls(self, path: str = ".") -> str:
        return self.run(shlex.join(["ls", "-Ap", path]))

    def _glob(self, pattern: str, path: str = ".") -> str:
        return self._ripgrep("--files", f"--glob={pattern}", path)

    def _grep(self, pattern: str, path: str = ".", ignore_case: bool = False, **filters: str) -> str:
        options = [f"--{name}={value}" for name, value in filters.items()] + ["--ignore-case"] * ignore_case
        return self._ripgrep("--line-number", "--with-filename", *options, f"--regexp={pattern}", path)

    def _ripgrep(self, *arguments: str) -> str:
        # It exits with 1 if nothing matches.
        return self.run(f"rg --hidden --glob='!.git' {shlex.join(arguments)} || [ $? = 1 ]")


class DockerSdk(Peer):
    is_slow = True

    def __init__(self, stage: Stage) -> None:
        # With no network, like Toolbay's, since making an interface would only slow this side down.
        self._container = stage.client.containers.run(
            stage.image, ["sleep", "infinity"], detach=True, network_mode="none", labels=stage.labels
        )

    def run(self, command: str) -> str:
        code, output = self._container.exec_run(["bash", "-c", command])
        assert code == 0, output
        return str(output.decode())

    def read_file(self, path: PurePosixPath) -> str:
        chunks, _ = self._container.get_archive(str(path))
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            return archive.extractfile(path.name).read().decode()

    def write_file(self, path: PurePosixPath, text: str) -> None:
        buffer, entry = io.BytesIO(), tarfile.TarInfo(path.name)
        entry.size = len(content := text.encode())
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.addfile(entry, io.BytesIO(content))
        assert self._container.put_archive(str(path.parent), buffer.getvalue())

    def close(self) -> None:
        self._container.remove(force=True)


class SweRex(Peer):
    def __init__(self, stage: Stage) -> None:
        labels = [f"--label={name}={value}" for name, value in stage.labels.items()]
        port, network = free_port(), [f"--network={stage.network}"]
        if stage.network is None:
            network = ["--network=host", f"--env=REX_OPTIONS=--host 127.0.0.1 --port {port}"]
        self._loop = asyncio.new_event_loop()
        # Not asyncio.Runner, which would add the setting of a signal handler to each call.
        self._wait = self._loop.run_until_complete
        self._deployment = DockerDeployment(
            image=stage.image,
            pull="never",
            port=port,
            docker_args=[*network, *labels],
            logger=logging.getLogger("swe-rex"),
        )
        self._wait(self._deployment.start())
        self._runtime = self._deployment.runtime

    def run(self, command: str) -> str:
        response = self._wait(self._runtime.execute(Command(command=["bash", "-c", command])))
        assert response.exit_code == 0, response
        return str(response.stdout)

    def read_file(self, path: PurePosixPath) -> str:
        return str(self._wait(self._runtime.read_file(ReadFileRequest(path=str(path)))).content)

    def write_file(self, path: PurePosixPath, text: str) -> None:
        self._wait(self._runtime.write_file(WriteFileRequest(path=str(path), content=text)))

    def close(self) -> None:
        self._wait(self._deployment.stop())
        self._loop.close()


class LlmSandbox(Peer):
    is_slow = True

    def __init__(self, stage: Stage) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self._session = SandboxSession(
            client=stage.client,
            image=stage.image,
            skip_environment_setup=True,
            keep_template=True,
            runtime_configs={
                "network_mode": "none",
                "labels": stage.labels,
                "stop_signal": "SIGKILL",
                "environment": _TRUST_WORKSPACE,
            },
        )
        self._session.open()

    def run(self, command: str) -> str:
        result = self._session.execute_command(f"bash -c {shlex.quote(command)}")
        assert result.exit_code == 0, result
        return str(result.stdout)

    def read_file(self, path: PurePosixPath) -> str:
        copy = Path(self._directory.name, path.name)
        self._session.copy_from_runtime(str(path), str(copy))
        return copy.read_text()

    def write_file(self, path: PurePosixPath, text: str) -> None:
        (copy := Path(self._directory.name, path.name)).write_text(text)
        self._session.copy_to_runtime(str(copy), str(path))

    def close(self) -> None:
        self._session.close()
        self._directory.cleanup()
