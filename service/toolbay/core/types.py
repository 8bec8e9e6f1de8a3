"""Bases and field types of everything that the API and the configuration take and give."""

import os
import time
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from toolbay_agent.schema import strict_numbers

T = TypeVar("T")

MAX_PAGE_ITEMS = 1000

NO_NUL = r"^[^\x00]*$"

_adapters: dict[object, TypeAdapter[Any]] = {}

Seconds = Annotated[float, Field(ge=1, le=3650 * 24 * 3600)]


class Input(BaseModel):
    """Refuses unknown fields, so that a typing mistake is never a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)
    __get_pydantic_core_schema__: ClassVar[Any] = classmethod(strict_numbers)


class Output(BaseModel):
    """Its schema allows unknown fields, so that clients survive a field that is added later."""

    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class Page(Output):
    next_cursor: str | None = None
    """Pass as `cursor` to get the next page. Null on the last one."""


SandboxPath = Annotated[str, Field(min_length=1, max_length=4096, pattern=NO_NUL)]


def new_id(prefix: str) -> str:
    """Make an unguessable id. Ids sort by the time at which they were made, to the microsecond."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"


def now() -> datetime:
    return datetime.now(UTC)


def adapter(kind: type[T]) -> TypeAdapter[T]:
    if kind not in _adapters:
        _adapters[kind] = TypeAdapter(kind)
    return _adapters[kind]
