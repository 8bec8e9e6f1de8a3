"""The entry points of Toolbay's own back ends. Each imports its libraries only when it is chosen."""

from toolbay.backends.base import Backend, BackendContext
from toolbay.core.errors import StartupError


def docker(context: BackendContext) -> Backend:
    from toolbay.backends.docker.backend import DockerBackend

    return DockerBackend(context.instance, context.settings.docker, context.cluster)


def local(context: BackendContext) -> Backend:
    from toolbay.backends.local import LocalBackend

    return LocalBackend(context.instance, context.settings.data_dir / "local")


def kubernetes(context: BackendContext) -> Backend:
    settings = context.settings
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
    return KubernetesBackend(context.instance, settings.kubernetes, settings.default_image)
