"""The `[docker]` and `[kubernetes]` tables of the configuration."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class DockerSettings(BaseModel):
    """How to reach the engine, and how it runs sandboxes."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    host: str | None = None
    """`unix:///path` or `tcp://host:port`. Unset: DOCKER_HOST, else the current context, else the default
    socket."""
    tls_dir: Path | None = None
    """A directory with `ca.pem`, and `cert.pem` and `key.pem` if the engine asks for them. Turns on TLS."""
    runtime: str | None = None
    """The OCI runtime of sandboxes, such as `runsc` for gVisor. Unset: the engine's default."""
    read_only_root: bool = False
    """Leave only the workspace, the home directory, `/tmp` and the image's volumes writable."""
    base_image: str | None = None
    """What the default image is built on: Debian 12, Ubuntu 24.04 or later. Unset: Debian's public image,
    or a bootstrapped one where no registry answers."""


class Toleration(BaseModel):
    """As in a pod's specification."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class KubernetesSettings(BaseModel):
    """How to reach the cluster, and how it runs sandboxes."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    kubeconfig: Path | None = None
    """Unset: the pod's service account, and outside a cluster KUBECONFIG or `~/.kube/config`."""
    context: str | None = None
    """The context in that file. Unset: its current one."""
    namespace: str = Field("toolbay-sandboxes", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    """Where the sandboxes' pods and claims are made."""

    kit_image: str | None = None
    """The image that `deploy/kubernetes/kit.Dockerfile` makes, of the service's own version. Required."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "Always"
    """How a name is resolved to an image. With `Always` the registry decides, whatever a node holds."""
    image_pull_secrets: list[str] = []
    """Names of Secrets in the namespace, used for every tenant's images."""
    image_ttl_s: float = Field(3600, ge=0)
    """How long a name keeps standing for the image that it was resolved to."""

    runtime_class: str | None = None
    """The RuntimeClass of sandboxes, such as one for gVisor or Kata. Unset: the cluster's default."""
    node_selector: dict[str, str] = {}
    """Labels that a node needs to run sandboxes."""
    tolerations: list[Toleration] = []
    """Taints that sandboxes put up with."""
    storage_class: str | None = None
    """The StorageClass of each sandbox's volume. Unset: the cluster's default."""
    cpu_request_share: float = Field(0.05, gt=0, le=1)
    """The part of a sandbox's CPU limit that the scheduler sets aside for it."""
    memory_request_share: float = Field(0.25, gt=0, le=1)
    """The part of a sandbox's memory limit that the scheduler sets aside for it."""

    schedule_timeout_s: float = Field(60, gt=0)
    """How long a pod may be unschedulable. Allow for a new node if the cluster scales itself."""
    start_timeout_s: float = Field(300, gt=0)
    """How long a pod may take to start, with its scheduling, its pulls and the seeding of its volume."""
