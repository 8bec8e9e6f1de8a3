"""Previews, as the API takes and gives them and as they are stored."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import ConfigDict, Field

from toolbay.core.types import Input, Output, Page

MAX_LIFETIME_S = 7 * 24 * 3600


class PreviewRequest(Input):
    model_config = ConfigDict(json_schema_extra={"examples": [{"port": 3000, "expires_in_s": 3600}]})

    port: Annotated[int, Field(ge=1, le=65535)]
    """A port on the sandbox's loopback. Nothing has to listen there yet."""
    expires_in_s: Annotated[float, Field(gt=0, le=MAX_LIFETIME_S)] = 3600
    """An hour by default, and a week at most. It never outlasts the key that made it."""
    rewrite_host: bool = True
    """Whether the app sees itself addressed as `localhost:PORT`, which development servers insist on.
    If false, it gets the preview's own host name, which is the secret, and `X-Forwarded-*` headers."""


class Preview(Output):
    id: str
    """Names the preview in routes and in the journal. It is not secret."""
    port: int
    """The port in the sandbox."""
    url: str = Field(examples=["https://3000-aeaztkwqyf4pe6m2xjlhc5ng3rb7sdu4vo2ikt6wqa5mzjyh.example.com"])
    """Whoever has it can use the app, with no key. It has no path and no slash at its end."""
    rewrite_host: bool
    """As it was given."""
    made_by: str
    """The key that made it. Revoking that key revokes the preview."""
    created_at: datetime
    """When it was made."""
    expires_at: datetime
    """When it stops working."""


class PreviewPage(Page):
    items: list[Preview]
    """Oldest first."""


@dataclass(frozen=True, kw_only=True)
class PreviewRecord:
    """A preview's row. The URL is not stored: it is derived from this and the signing key."""

    id: str
    session_id: str
    port: int
    rewrite_host: bool
    made_by: str
    created_at: datetime
    expires_at: datetime
