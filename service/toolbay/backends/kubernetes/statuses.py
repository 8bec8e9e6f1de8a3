"""Reads what the cluster says of a pod. This module does no I/O."""

from toolbay.backends.base import BackendError, BackendUnavailable, ImageUnavailable, SpecRefused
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


def is_leaving(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def is_running(pod: Json) -> bool:
    states = [each["state"] for each in pod.get("status", {}).get("containerStatuses", ())]
    return bool(states) and all("running" in state for state in states) and not has_ended(pod)


def has_ended(pod: Json) -> bool:
    """Whether a sandbox's agent will never run in it again."""
    ended = any("terminated" in each["state"] for each in pod.get("status", {}).get("containerStatuses", ()))
    return ended or is_leaving(pod) or is_over(pod)


def is_over(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def cause_of_end(pod: Json) -> str | None:
    """What the cluster did to a sandbox, as the end of a sentence."""
    ending = _ending(containers(pod).get(manifests.SANDBOX, {}))
    if ending.get("reason") == "OOMKilled":
        return "it ran out of memory, and all its processes were killed"
    if pod.get("status", {}).get("reason") == "Evicted":
        return f"its pod was evicted: {_short(pod['status'].get('message', ''))}"
    if condition(pod, "DisruptionTarget").get("status") == "True":
        return "its pod was evicted"
    # containerd can report the exit before it hears of the memory. Nothing inside can kill PID 1.
    if (ending.get("reason"), ending.get("exitCode")) == ("Error", _KILLED) and not is_leaving(pod):
        return "it was killed, most likely because it ran out of memory"
    return None


def unschedulable(pod: Json) -> str | None:
    """The scheduler's reason."""
    scheduled = condition(pod, "PodScheduled")
    return _short(scheduled.get("message", "")) if scheduled.get("status") == "False" else None


def fault(pod: Json, kit_image: str | None) -> BackendError | None:
    """Why a pod will not start, or an errand has failed. What merely takes long is no fault."""
    images = {each["name"]: each["image"] for each in pod["spec"].get("initContainers", [])}
    images |= {each["name"]: each["image"] for each in pod["spec"]["containers"]}
    for name, container in containers(pod).items():
        waiting, ending = container["state"].get("waiting", {}), _ending(container)
        reason = (waiting or ending).get("reason", "")
        said = _short((waiting or ending).get("message") or reason)
        is_pull = reason in _PULL_FAILURES and "QPS exceeded" not in said
        has_failed = ending.get("exitCode") and not (is_leaving(pod) or pod["status"].get("reason"))
        # The kubelet gets past a slow runtime by itself.
        is_refused = reason.startswith("CreateContainer") and not any(
            words in said for words in ("deadline exceeded", "reserve container name")
        )
        if not (is_pull or has_failed or is_refused):
            continue
        if images[name] == kit_image:
            return BackendUnavailable(f"kubernetes.kit_image, {kit_image}, is not usable: {said}.")
        if is_pull:
            return ImageUnavailable(f"The cluster can't pull {images[name]}: {said}.")
        if name == manifests.SEED:
            return BackendUnavailable(f"The sandbox's volume could not be filled from its image: {said}.")
        return SpecRefused(f"Toolbay's agent can't run in this image: {said}.")
    return None


def _ending(container: Json) -> Json:
    ending: Json = container.get("state", {}).get("terminated", {})
    return ending


def _short(message: str) -> str:
    return " ".join(message.split())[-_MESSAGE_CHARACTERS:].rstrip(".")
