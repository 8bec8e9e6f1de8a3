"""Reads what the cluster says of a pod. This module does no I/O."""

from toolbay.backends.errors import BackendError, BackendUnavailable, ImageUnavailable, SpecRefused
from toolbay.backends.kubernetes import manifests
from toolbay.backends.kubernetes.api import Json

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_MESSAGE_CHARACTERS = 1000
_KILLED = 128 + 9


def containers(pod: Json) -> dict[str, Json]:
    status = pod.get("status", {})
    listed = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return {each["name"]: each for each in listed}


def condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


def is_terminating(resource: Json) -> bool:
    return "deletionTimestamp" in resource["metadata"]


def is_running(pod: Json) -> bool:
    states = [each["state"] for each in pod.get("status", {}).get("containerStatuses", ())]
    return bool(states) and all("running" in state for state in states) and not has_ended(pod)


def has_ended(pod: Json) -> bool:
    """Whether the sandbox agent will never run in this pod again."""
    ended = any("terminated" in each["state"] for each in pod.get("status", {}).get("containerStatuses", ()))
    return ended or is_terminating(pod) or is_finished(pod)


def is_finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def cause_of_end(pod: Json) -> str | None:
    """Say what the cluster did to a sandbox, as the end of a sentence."""
    ended = _termination(containers(pod).get(manifests.SANDBOX, {}))
    if ended.get("reason") == "OOMKilled":
        return "it ran out of memory, and all its processes were killed"
    if pod.get("status", {}).get("reason") == "Evicted":
        return f"its pod was evicted: {_short(pod['status'].get('message', ''))}"
    if condition(pod, "DisruptionTarget").get("status") == "True":
        return "its pod was evicted"
    # containerd can report the exit before it hears of the memory. Nothing inside can kill PID 1.
    if (ended.get("reason"), ended.get("exitCode")) == ("Error", _KILLED) and not is_terminating(pod):
        return "it was killed, most likely because it ran out of memory"
    return None


def unschedulable(pod: Json) -> str | None:
    """Return the scheduler's reason if the pod can't be scheduled."""
    scheduled = condition(pod, "PodScheduled")
    return _short(scheduled.get("message", "")) if scheduled.get("status") == "False" else None


def fault(pod: Json, kit_image: str | None) -> BackendError | None:
    """Find why a pod will not start, or why a job has failed. Mere slowness is no fault."""
    images = {each["name"]: each["image"] for each in pod["spec"].get("initContainers", [])}
    images |= {each["name"]: each["image"] for each in pod["spec"]["containers"]}
    for name, container in containers(pod).items():
        waiting, ended = container["state"].get("waiting", {}), _termination(container)
        reason = (waiting or ended).get("reason", "")
        message = _short((waiting or ended).get("message") or reason)
        is_pull = reason in _PULL_FAILURES and "QPS exceeded" not in message
        has_failed = ended.get("exitCode") and not (is_terminating(pod) or pod["status"].get("reason"))
        # The kubelet gets past a slow runtime by itself.
        is_refused = reason.startswith("CreateContainer") and not any(
            words in message for words in ("deadline exceeded", "reserve container name")
        )
        if not (is_pull or has_failed or is_refused):
            continue
        if name == manifests.COPY and has_failed:
            cause = "the copy ran out of memory" if reason == "OOMKilled" else message
            return BackendUnavailable(f"Can't copy a sandbox's files: {cause}.")
        if images[name] == kit_image:
            return BackendUnavailable(f"kubernetes.kit_image, {kit_image}, is not usable: {message}.")
        if is_pull:
            return ImageUnavailable(f"The cluster can't pull {images[name]}: {message}.")
        if name == manifests.SEED:
            return BackendUnavailable(f"The sandbox's volume could not be filled from its image: {message}.")
        return SpecRefused(f"Toolbay's agent can't run in this image: {message}.")
    return None


def _termination(container: Json) -> Json:
    ended: Json = container.get("state", {}).get("terminated", {})
    return ended


def _short(message: str) -> str:
    return " ".join(message.split())[-_MESSAGE_CHARACTERS:].rstrip(".")
