"""A sandbox back end for LangChain's deepagents."""

import asyncio
import contextlib
import threading
import uuid

from toolbay.client import ApiError, Session, ToolbayError
from toolbay.integrations.extras import needing
from toolbay.integrations.outcomes import exit_code, os_error, text, timeout_ms

with needing("deepagents"):
    from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
    from deepagents.backends.sandbox import BaseSandbox

_TIMED_OUT = 124
_CANCEL_S = 5
_MODEL_ERRORS = {"too_large", "budget_exceeded", "invalid_request", "too_many_processes", "outcome_unknown"}
_FILE_ERRORS = {
    "not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "is_a_directory": "is_directory",
    "not_a_directory": "invalid_path",
    "invalid_argument": "invalid_path",
    "invalid_request": "invalid_path",
}


class ToolbaySandbox(BaseSandbox):
    """A sandbox over a session that stays yours to delete. `timeout_s` applies if a command sets none."""

    def __init__(self, session: Session, *, timeout_s: float = 600) -> None:
        self.session = session
        self._timeout_s = timeout_s

    @property
    def id(self) -> str:
        return self.session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._execute(command, timeout, None)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a command on a thread. That can't be interrupted, so cancelling uses the idempotency key."""
        key = uuid.uuid4().hex
        try:
            return await asyncio.to_thread(self._execute, command, timeout, key)
        except asyncio.CancelledError:
            # Not on the loop's own threads, which may all be waiting for commands.
            threading.Thread(target=self._cancel, args=(key,)).start()
            raise

    def _cancel(self, key: str) -> None:
        with contextlib.suppress(ToolbayError, RuntimeError):
            self.session.with_options(retries=2, timeout_s=_CANCEL_S).cancel_call(key)

    def _execute(self, command: str, timeout: int | None, key: str | None) -> ExecuteResponse:
        timeout_s = self._timeout_s if timeout is None else timeout
        try:
            # One pipe keeps the two streams in their order. To deepagents, a timeout of 0 is none.
            result = self.session.exec(
                f"exec 2>&1; {command}", timeout_ms=timeout_ms(timeout_s or None), idempotency_key=key
            )
        except ApiError as error:
            return ExecuteResponse(_detail_or_raise(error), exit_code=1, truncated=error.code == "too_large")
        output = text(result.stdout + result.stderr)
        if result.timed_out:
            return ExecuteResponse(f"{output}\n[Timed out after {timeout_s:g} s.]".lstrip(), _TIMED_OUT)
        return ExecuteResponse(output, exit_code(result))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self.session.upload_file(path, content)
        except ApiError as error:
            return FileUploadResponse(path, error=_FILE_ERRORS.get(error.code) or _detail_or_raise(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, content=self.session.download_file(path))
        except ApiError as error:
            return FileDownloadResponse(path, error=_FILE_ERRORS.get(error.code) or _detail_or_raise(error))


def _detail_or_raise(error: ApiError) -> str:
    """Get an error's text for the model. Raises one it can't fix, such as a wrong key or a lost session."""
    if error.code in _MODEL_ERRORS or os_error(error):
        return error.detail
    raise error
