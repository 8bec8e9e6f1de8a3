"""The ids and small values that back ends share with the stored records."""

from dataclasses import dataclass
from typing import NewType

SandboxId = NewType("SandboxId", str)
"""Lower-case letters and digits, chosen and recorded by the service before the sandbox exists."""

SnapshotKey = NewType("SnapshotKey", str)
"""Lower-case letters and digits, chosen by the service before the snapshot exists."""


@dataclass(frozen=True, kw_only=True)
class RegistryLogin:
    username: str
    password: str


@dataclass(frozen=True, kw_only=True)
class Host:
    cpus: float
    memory_mb: int
