"""Picks the back end at the start."""

from toolbay.backends.base import Backend, BackendError, Progress
from toolbay.backends.docker import DockerBackend
from toolbay.backends.local import LocalBackend
from toolbay.core.cluster import Cluster
from toolbay.core.errors import StartupError
from toolbay.schemas.settings.root import Settings


async def choose_backend(
    settings: Settings, instance: str, cluster: Cluster, in_use: set[str], say: Progress
) -> Backend:
    """The back end that holds the recorded sessions is kept, even while it is away."""
    names = (sorted(in_use) or ["docker", "local"]) if settings.backend == "auto" else [settings.backend]
    if in_use - set(names):
        raise StartupError(
            f"The store holds sessions of the {min(in_use)} back end. Delete them first, "
            "or give this server another --data-dir or database."
        )
    faults = []
    for name in names:
        backend = _make(name, settings, instance, cluster)
        try:
            await backend.check()
        except BackendError as error:
            if not in_use:
                faults.append(str(error))
                await backend.close()
                continue
        note = " (bubblewrap, with no resource limits: for one tenant only)" if name == "local" else ""
        say(" ".join([f"Back end: {name}{note}.", *faults]))
        return backend
    raise StartupError(" ".join(faults))


def _make(name: str, settings: Settings, instance: str, cluster: Cluster) -> Backend:
    if name == "docker":
        return DockerBackend(instance, settings.docker, cluster)
    if name == "local":
        return LocalBackend(instance, settings.data_dir / "local")
    if not (settings.default_image and settings.kubernetes.kit_image):
        raise StartupError(
            "The kubernetes back end builds no images. Push the default image and the kit to a registry, and "
            "name them in default_image and kubernetes.kit_image. See docs/kubernetes.md."
        )
    try:
        from toolbay.backends.kubernetes.backend import KubernetesBackend
    except ModuleNotFoundError as error:
        raise StartupError(
            f"The kubernetes back end needs {error.name}: pip install 'toolbay[kubernetes]'"
        ) from None
    return KubernetesBackend(instance, settings.kubernetes, settings.default_image)
