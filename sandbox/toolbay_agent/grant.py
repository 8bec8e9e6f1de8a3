"""What the service allows one call. It travels in the CALL message, beside the arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Grant:
    """Its fields are plain JSON values, and their defaults are those of the ordinary call."""

    may_run_commands: bool = True
    """Whether the caller could call `bash` in this session."""

    @classmethod
    def from_wire(cls, fields: Mapping[str, Any]) -> "Grant":
        """Read a grant, ignoring the fields of a newer service."""
        return cls(**{name: value for name, value in fields.items() if name in cls.__dataclass_fields__})

    def to_wire(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {name: value for name, value in vars(self).items() if value != getattr(ORDINARY, name)}


ORDINARY = Grant()
