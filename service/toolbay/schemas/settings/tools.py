"""A custom tool as the operator writes it, and which names of tools a tenant can refer to."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, HttpUrl, JsonValue, SecretStr, field_validator, model_validator

from toolbay.core.errors import Code, Problem
from toolbay.core.types import NO_NUL, Input
from toolbay.schemas.built_in import BUILT_IN
from toolbay.schemas.custom_schema import checked
from toolbay_agent.definition import Risk
from toolbay_agent.policy import MAX_TIMEOUT_MS, MIB, MIN_TIMEOUT_MS
from toolbay_agent.raw.custom import variable_of

MAX_TOOLS = 256
EVERY_TENANT = "*"

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]+")
_OWN_HEADERS = re.compile(r"accept-encoding|connection|content-.*|mcp-.*|toolbay-.*|transfer-encoding")
_REMOTE = {"url", "headers", "max_response_bytes"}
_FIELDS = {"shell": {"command", "variables"}, "http": _REMOTE, "mcp": _REMOTE | {"remote_name"}}
_NEEDED = {"shell": ("command",), "http": ("url", "tenants"), "mcp": ("url", "tenants")}


def _tenant(name: str) -> str:
    if not re.fullmatch(r"\*|[a-z0-9][a-z0-9_.-]{0,62}", name):
        raise ValueError('give the name of a tenant, or "*" for all')
    return name


class CustomToolSettings(Input):
    """One `[custom_tools.NAME]` table."""

    description: Annotated[str, Field(min_length=1, max_length=16_384)]
    """Written for the model."""
    executor: Literal["shell", "http", "mcp"]
    input_schema: Annotated[dict[str, JsonValue], Field(validate_default=True)] = {}  # noqa: RUF012
    """A table, or JSON in a string. By default the tool takes no arguments."""
    risk: Risk = Risk.SHELL
    """The right that a caller needs."""
    tenants: list[Annotated[str, AfterValidator(_tenant)]] | None = None
    timeout_ms: Annotated[int, Field(ge=MIN_TIMEOUT_MS, le=MAX_TIMEOUT_MS)] = 60_000

    command: Annotated[str, Field(min_length=1, max_length=MIB, pattern=NO_NUL)] | None = None
    """Text for bash, which no argument ever becomes part of."""
    variables: bool = True
    """Whether the command gets each argument as a variable too, beside the JSON on its standard input."""

    url: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}  # noqa: RUF012
    max_response_bytes: Annotated[int, Field(ge=1024, le=16 * MIB)] = MIB
    remote_name: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The tool's name on the MCP server, if it is another."""

    def serves(self, tenant: str) -> bool:
        return self.tenants is None or EVERY_TENANT in self.tenants or tenant in self.tenants

    @field_validator("input_schema", mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        try:
            return json.loads(given) if isinstance(given, str) else given
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not valid JSON: {error}") from None

    @field_validator("input_schema")
    @classmethod
    def _is_a_schema(cls, given: dict[str, Any]) -> dict[str, Any]:
        return checked(given)

    @field_validator("url")
    @classmethod
    def _has_no_password(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password):
            raise ValueError("credentials go in headers, not in the URL")
        return url

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, given: dict[str, SecretStr]) -> dict[str, SecretStr]:
        # A variable's name arrives in lower case, which sorts last, so it wins over the file.
        headers = {name.lower(): value.get_secret_value().strip() for name, value in sorted(given.items())}
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header's name is one word, with no colon")
            if _OWN_HEADERS.fullmatch(name):
                raise ValueError(f"Toolbay sets {name} itself")
            if not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"the value of {name} must be one line of ASCII text")
        return {name: SecretStr(value) for name, value in headers.items()}

    @model_validator(mode="after")
    def _fits_its_executor(self) -> "CustomToolSettings":
        foreign = self.model_fields_set & set().union(*_FIELDS.values()) - _FIELDS[self.executor]
        if foreign:
            raise ValueError(f"the {self.executor} executor takes no {' or '.join(sorted(foreign))}")
        if missing := [name for name in _NEEDED[self.executor] if getattr(self, name) is None]:
            advice = ' (tenants = ["*"] is all of them)' if "tenants" in missing else ""
            raise ValueError(f"the {self.executor} executor needs {' and '.join(missing)}{advice}")
        if self.command is not None:
            _check_variables(self.command, self.declared if self.variables else [])
        return self

    @property
    def declared(self) -> list[str]:
        """The names of its arguments."""
        properties = self.input_schema["properties"]
        assert isinstance(properties, dict)
        return list(properties)


def _check_variables(command: str, arguments: list[str]) -> None:
    owners: dict[str, str] = {}
    for name in arguments:
        if (other := owners.setdefault(variable_of(name), name)) != name:
            raise ValueError(f"the arguments {other} and {name} would both be {variable_of(name)}")
    for variable in re.findall(r"\$\{?(ARG_\w+)", command):
        if variable not in owners:
            raise ValueError(f"the command uses ${variable}, but it gets {', '.join(owners) or 'none'}")


def _check_names(tools: dict[str, CustomToolSettings]) -> dict[str, CustomToolSettings]:
    for name in tools:
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"the name {name!r} must be up to 64 of a-z, 0-9, _ and -, and start with a letter"
            )
        if name in BUILT_IN:
            raise ValueError(f"{name} is the name of a built-in tool")
    return tools


CustomTools = Annotated[
    dict[str, CustomToolSettings], Field(max_length=MAX_TOOLS), AfterValidator(_check_names)
]


def require_tools(
    names: Iterable[str] | None, location: str, custom: Mapping[str, CustomToolSettings], tenant: str
) -> None:
    """Refuse a request that names a tool which the tenant does not have."""
    for name in names or ():
        if name not in BUILT_IN and not (name in custom and custom[name].serves(tenant)):
            known = [*BUILT_IN, *(other for other, tool in custom.items() if tool.serves(tenant))]
            fault = f"there is no tool {name}; the tools are {', '.join(known)}"
            raise Problem(Code.INVALID_REQUEST, f"{location}: {fault}.", fields={location: fault})


class RecallSettings(Input):
    max_session_mb: Annotated[int, Field(ge=1, le=1024)] = 32
    """How much of the end of a session's journal `recall` searches. It bounds the size of the index."""
