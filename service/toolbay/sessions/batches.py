"""Several tool calls in one request."""

import asyncio
from enum import StrEnum
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from toolbay.models import Input, Output
from toolbay.problems import Problem
from toolbay.sessions.calls import Calls
from toolbay.sessions.idempotency import fingerprint, fingerprint_of
from toolbay.sessions.results import ToolResult
from toolbay.store.records import Claim
from toolbay.toolbox.calling import call_by_name, not_run

MAX_CALLS = 100
MAX_RESULT_BYTES = 64 * 1024 * 1024

_AT_ONCE = 32


class BatchMode(StrEnum):
    """`sequential`: each call starts when the one before has ended. `parallel`: they run side by side."""

    SEQUENTIAL = "sequential"
    PARALLEL = "parallel"


class BatchCall(Input):
    tool: Annotated[str, Field(max_length=64)]
    """The tool's name."""
    arguments: dict[str, Any] | None = None
    """As the tool's own route takes them."""


class BatchRequest(Input):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"calls": [{"tool": "ls"}, {"tool": "read", "arguments": {"path": "README.md"}}]}]
        }
    )

    calls: Annotated[list[BatchCall], Field(min_length=1, max_length=MAX_CALLS)]
    """The calls to make."""
    mode: BatchMode = BatchMode.SEQUENTIAL
    """In order, or side by side."""
    stop_on_error: bool = False
    """Once a call has failed, skip those that have not started."""


class BatchResult(Output):
    results: list[ToolResult]
    """One for each call, in the order of the request. A call that could not run has a failed result too."""


async def run_batch(calls: Calls, request: BatchRequest, key: str | None) -> BatchResult:
    if key is None:
        return await _run_all(calls, request, None)
    idempotency = calls.pipeline.idempotency

    async def work(claim: Claim) -> bytes:
        await idempotency.store(claim)
        result = (await _run_all(calls, request, key)).model_dump_json().encode()
        await idempotency.store(claim, result)
        return result

    asked = fingerprint_of(request)
    if scope := calls.replay_scope(call.tool for call in request.calls):
        asked = fingerprint([asked.encode(), scope])
    claim = Claim(scope=calls.session.id, key=key, fingerprint=asked)
    return BatchResult.model_validate_json(await idempotency.once(claim, work))


async def _run_all(calls: Calls, request: BatchRequest, key: str | None) -> BatchResult:
    """Under an idempotency key each call has a key of its own, so a repeat finishes a batch that was cut."""
    slots = asyncio.Semaphore(_AT_ONCE if request.mode is BatchMode.PARALLEL else 1)
    skipping: str | None = None
    size = 0

    async def run(place: int, call: BatchCall) -> ToolResult:
        nonlocal skipping, size
        own_key = key and f"{key}\n{place}"
        async with slots:
            if skipping and not (
                own_key and await calls.pipeline.idempotency.is_used(calls.session.id, own_key)
            ):
                return not_run("skipped", f"This call was not run, because {skipping}.")
            result = await _run_one(calls, call, own_key)
            if (size := size + len(result.model_dump_json())) > MAX_RESULT_BYTES:
                skipping = f"the batch's results have passed {MAX_RESULT_BYTES >> 20} MiB"
            elif request.stop_on_error and not result.ok:
                skipping = "an earlier one failed"
            return result

    running = [asyncio.create_task(run(*pair)) for pair in enumerate(request.calls)]
    try:
        return BatchResult(results=await asyncio.gather(*running))
    finally:
        for task in running:
            task.cancel()


async def _run_one(calls: Calls, call: BatchCall, key: str | None) -> ToolResult:
    try:
        return await call_by_name(calls, call.tool, call.arguments or {}, key)
    except Problem as problem:
        # A repeat has to try such a call again, which it would not if the batch had a result.
        if key is not None and problem.status in (401, 429, 503):
            raise
        return not_run(problem.code, problem.detail)
