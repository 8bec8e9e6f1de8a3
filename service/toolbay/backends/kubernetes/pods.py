"""Starts pods, waits for them, and says why one does not start."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import datetime, timedelta

from toolbay.backends.errors import BackendError, BackendUnavailable, SpecRefused
from toolbay.backends.kubernetes import statuses
from toolbay.backends.kubernetes.api import Json, KubernetesApi, Refusal
from toolbay.backends.kubernetes.manifests import JOB
from toolbay.core.types import now
from toolbay.schemas.settings.backends import KubernetesSettings

_END_TIMEOUT_S = 60
_CLOCK_SKEW_S = 300
_LOG_POLL_S = 1


class Pods:
    def __init__(self, api: KubernetesApi, settings: KubernetesSettings) -> None:
        self._api = api
        self._settings = settings

    async def create(self, manifest: Json) -> None:
        """Create a pod. Succeeds if there is one of this name already."""
        try:
            await self._api.create("pods", manifest)
        except Refusal as refusal:
            if refusal.status == 422:
                raise SpecRefused(f"The cluster refuses this sandbox: {refusal.reason}") from refusal
            raise

    async def wait(
        self, name: str, is_reached: Callable[[Json], bool], patience_s: float | None = None
    ) -> Json | None:
        """Wait for a pod to be as wanted, and return it. None if it goes first. Raises if it never will."""
        settings, clock = self._settings, asyncio.get_running_loop().time
        start_by, schedule_by = (
            clock() + (patience_s or settings.start_timeout_s),
            clock() + settings.schedule_timeout_s,
        )
        no_node = None
        try:
            async with (
                asyncio.timeout_at(start_by) as timeout,
                contextlib.aclosing(self._api.follow("pods", name)) as states,
            ):
                async for pod in states:
                    if pod is None:
                        break
                    if fault := statuses.fault(pod, settings.kit_image):
                        raise fault
                    if is_reached(pod):
                        return pod
                    no_node = statuses.unschedulable(pod)
                    timeout.reschedule(start_by if no_node is None else min(schedule_by, start_by))
        except TimeoutError:
            if patience_s:
                raise BackendUnavailable(f"A pod did not finish its work within {patience_s:g} s.") from None
            if no_node is not None:
                raise BackendUnavailable(f"The sandbox's pod can't be scheduled: {no_node}.") from None
            raise BackendUnavailable(
                f"A pod did not start within {settings.start_timeout_s:g} s.{await self._warning(name)}"
            ) from None
        return None

    async def end(self, pod: Json) -> None:
        """Delete a pod, and wait until its node says that nothing of it runs.

        It is never forced, since a successor could then share the volume with it.
        """
        await self._api.delete("pods", pod["metadata"]["name"], pod["metadata"]["uid"])
        try:
            async with asyncio.timeout(_END_TIMEOUT_S):
                await self._api.wait_until_gone("pods", pod)
        except TimeoutError:
            raise BackendUnavailable(
                f"The pod {pod['metadata']['name']} has not ended. Its node, {pod['spec'].get('nodeName')}, "
                "may be down."
            ) from None

    async def run_jobs(
        self, manifest: Json, on_line: Callable[[bytes], object] | None = None
    ) -> dict[str, Json]:
        """Run a short-lived pod to its end, and return the status of each container.

        With `on_line` it may run until its own deadline, and that gets its latest lines now and then.
        """
        name, names = manifest["metadata"]["name"], [each["name"] for each in manifest["spec"]["containers"]]

        def is_done(pod: Json) -> bool:
            found = statuses.containers(pod)
            return all("terminated" in found.get(each, {}).get("state", {}) for each in names)

        def is_over(pod: Json) -> bool:
            return is_done(pod) or statuses.is_finished(pod)

        try:
            await self.create(manifest)
            pod = await self.wait(
                name, lambda pod: is_over(pod) or bool(on_line and statuses.is_running(pod))
            )
            if pod and on_line:
                async with self._reading_log(name, on_line):
                    pod = await self.wait(name, is_over, manifest["spec"]["activeDeadlineSeconds"])
        finally:
            with contextlib.suppress(BackendError):
                await self._api.delete("pods", name)
        if not pod or not is_done(pod) or statuses.is_terminating(pod) or pod["status"].get("reason"):
            message = pod and pod["status"].get("message")
            raise BackendUnavailable(
                f"The cluster ended a pod before its work was done. {message or 'Try again.'}"
            )
        return statuses.containers(pod)

    async def remove_abandoned(self, selector: str) -> None:
        """Delete the short-lived pods that are so old that no replica can be waiting for them."""
        for pod in await self._api.find_all("pods", labelSelector=f"{selector},{JOB}"):
            age = now() - datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
            if age > timedelta(seconds=pod["spec"]["activeDeadlineSeconds"] + _CLOCK_SKEW_S):
                await self._api.delete("pods", pod["metadata"]["name"])

    @contextlib.asynccontextmanager
    async def _reading_log(self, name: str, on_line: Callable[[bytes], object]) -> AsyncIterator[None]:
        """Pass on a pod's latest lines during the block and at its end. The work does not depend on it."""
        seen: set[bytes] = set()

        async def read() -> None:
            with contextlib.suppress(BackendError):
                # The very last may be the job's answer.
                for line in await self._api.last_lines(name, 2):
                    if line not in seen:
                        seen.add(line)
                        on_line(line)

        async def poll() -> None:
            while True:
                await read()
                await asyncio.sleep(_LOG_POLL_S)

        polling = asyncio.create_task(poll())
        try:
            yield
        finally:
            polling.cancel()
        await read()

    async def _warning(self, name: str) -> str:
        """Quote the pod's last warning. Trouble with a volume or a runtime shows only in events."""
        with contextlib.suppress(BackendError):
            selector = f"involvedObject.name={name},type=Warning"
            if events := await self._api.find_all("events", fieldSelector=selector):
                return f" The cluster's last warning: {events[-1].get('message')}"
        return ""
