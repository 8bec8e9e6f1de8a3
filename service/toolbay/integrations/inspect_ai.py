"""The sandbox `toolbay` of Inspect AI: a session for each sample. Inspect finds it by its entry point."""

import contextlib
import errno
import json
from collections.abc import Iterator
from typing import Any, Literal, overload

from pydantic import BaseModel, ConfigDict

from toolbay.client import ApiError, AsyncSession, AsyncToolbay, ConnectionFailed, TooLarge, Unavailable
from toolbay.integrations.extras import needing
from toolbay.integrations.outcomes import SESSION_GONE, exit_code, os_error, text, timeout_ms

with needing("inspect"):
    import anyio
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )

TASK_LABEL = "inspect.task"

_CANNOT_RUN = 126
_MAX_LABEL_CHARS = 1024


class ToolbayConfig(BaseModel):
    """The sandbox's settings. Takes any field of a session request too: `image`, `limits`, `network`, etc."""

    model_config = ConfigDict(extra="allow", frozen=True)

    default_user: str | None = None
    """With `user="root"`, whom to act as when Inspect names nobody. It is given the workspace."""

    def __hash__(self) -> int:
        # Inspect keeps configurations in sets, and these contain dicts.
        return hash(json.dumps(self.model_dump(mode="json"), sort_keys=True))


@sandboxenv(name="toolbay")
class ToolbaySandboxEnvironment(SandboxEnvironment):
    def __init__(self, client: AsyncToolbay, session: AsyncSession, default_user: str | None = None) -> None:
        super().__init__()
        self.session = session
        """For the rest of Toolbay: `sandbox().as_type(ToolbaySandboxEnvironment).session`."""
        self._client = client
        self._default_user = default_user

    @classmethod
    def default_concurrency(cls) -> int:
        return 8

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> ToolbayConfig:
        return ToolbayConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        options = _options(config)
        default_user = options.pop("default_user", None)
        options["labels"] = {**(options.get("labels") or {}), TASK_LABEL: task_name[:_MAX_LABEL_CHARS]}
        async with contextlib.AsyncExitStack() as undo:
            client = await undo.enter_async_context(AsyncToolbay())
            session = await undo.enter_async_context(client.session(**options))
            if default_user is not None:
                given = await session.exec(["chown", "--", default_user, "."], user="root")
                if given.exit_code != 0:
                    raise ValueError(f"The default_user can't be given the workspace: {text(given.stderr)}")
            undo.pop_all()
        return {"default": cls(client, session, default_user)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                own = environment.as_type(cls)
                async with own._client:
                    await own.session.destroy()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:  # noqa: A002
        async with AsyncToolbay() as client:
            for session_id in (
                [id] if id else [it.id for it in await client.list_sessions(label=[TASK_LABEL])]
            ):
                await (await client.get_session(session_id)).destroy()
                print(f"Deleted {session_id}")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,  # noqa: A002
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limits = SandboxEnvironmentLimits
        with _translating_errors(limits.MAX_EXEC_OUTPUT_SIZE_STR):
            result = await self.session.exec(
                cmd,
                stdin=input,
                cwd=cwd or None,
                env=env,
                user=user or self._default_user,
                timeout_ms=timeout_ms(timeout or None),
            )
        streams, limit = (result.stdout, result.stderr), limits.MAX_EXEC_OUTPUT_SIZE
        stdout, stderr = (text(stream[-limit:]) for stream in streams)
        if result.timed_out:
            raise SandboxTimeoutError(f"Timed out after {timeout} s.", stdout + stderr, reason="command")
        if max(map(len, streams)) > limit:
            raise OutputLimitExceededError(limits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr)
        if result.exit_code == _CANNOT_RUN and not stdout and f"{cmd[0]}: Permission denied" in stderr:
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        return ExecResult(result.exit_code == 0, exit_code(result), stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _translating_errors(file=file):
            await self.session.upload_file(file, contents, user=user or self._default_user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limits = SandboxEnvironmentLimits
        with _translating_errors(limits.MAX_READ_FILE_SIZE_STR, file):
            content = await self.session.download_file(
                file, user=user or self._default_user, max_bytes=limits.MAX_READ_FILE_SIZE
            )
        return content.decode() if text else content


def _options(config: SandboxEnvironmentConfigType | None) -> dict[str, Any]:
    if config is None:
        return {}
    if isinstance(config, ToolbayConfig):
        return config.model_dump()
    if isinstance(config, str) and not config.endswith((".yaml", ".yml", "Dockerfile")):
        return {"image": config}
    raise ValueError("The toolbay sandbox takes an image's name or a ToolbayConfig. It builds no image.")


@contextlib.contextmanager
def _translating_errors(output_limit: str | None = None, file: str | None = None) -> Iterator[None]:
    """Translate errors into those that Inspect shows to the model. It ends the sample on any other."""
    try:
        yield
    except ConnectionFailed as error:
        raise SandboxUnavailableError(str(error)) from error
    except ApiError as error:
        if error.code == "user_unavailable":
            raise SandboxUserUnsupportedError(error.detail) from error
        if error.code in {*SESSION_GONE, "outcome_unknown"} or isinstance(error, Unavailable):
            raise SandboxUnavailableError(error.detail) from error
        if isinstance(error, TooLarge) and error.code == "too_large" and output_limit:
            raise OutputLimitExceededError(output_limit, None) from error
        if refusal := os_error(error):
            if file is not None:
                refusal.filename = file
            raise refusal from error
        raise
