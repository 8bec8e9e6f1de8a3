"""What the commands share. The client is imported late, so that `--help` and `serve` start without it."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from toolbay.client import Session, Toolbay


class Refusal(Exception):
    """A command can't go on. The message is one line that says why."""


@contextlib.contextmanager
def connect() -> Iterator["Toolbay"]:
    from toolbay.client import Toolbay

    with Toolbay() as bay:
        yield bay


@contextlib.contextmanager
def attach(session_id: str) -> Iterator["Session"]:
    with connect() as bay:
        yield bay.get_session(session_id)


def complete_session(incomplete: str) -> list[str]:
    from toolbay.client import Toolbay, ToolbayError

    with contextlib.suppress(ToolbayError), Toolbay(retries=0, timeout_s=2) as bay:
        return [session.id for session in bay.list_sessions() if session.id.startswith(incomplete)]
    return []


SessionId = Annotated[
    str, typer.Argument(metavar="SESSION", help="A session's id.", autocompletion=complete_session)
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def utf8(text: str) -> str:
    """Refuse an argument that is not UTF-8. A command line may contain any bytes, a request only text."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Refusal(f"The argument {text} is not UTF-8.") from None
    return text


def pairs(texts: Iterable[str] | None, what: str) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = utf8(text).partition("=")
        if not (name and equals):
            raise Refusal(f"{what} must be like NAME=VALUE, not {text!r}.")
        found[name] = value
    return found


def fields(texts: Iterable[str] | None) -> dict[str, Any]:
    """Parse fields. `a.b=text` and `a.b:=JSON` set one; a JSON object, or `-` for stdin, sets many."""
    found: dict[str, Any] = {}
    for text in texts or ():
        if text == "-" or text.lstrip().startswith("{"):
            whole = _json(sys.stdin.buffer.read() if text == "-" else text, "The object")
            if not isinstance(whole, dict):
                raise Refusal("Standard input must hold a JSON object.")
            found |= whole
            continue
        ((name, value),) = pairs([text], "A field").items()
        *parents, last = name.removesuffix(":").split(".")
        target = found
        for parent in parents:
            if not isinstance(target := target.setdefault(parent, {}), dict):
                raise Refusal(f"{parent} has a value already, so it can't have fields.")
        target[last] = _json(value, f"The value of {last}") if name.endswith(":") else value
    return found


def known(given: dict[str, Any], model: Any) -> dict[str, Any]:
    """Refuse fields that the request model lacks, since they become a method's arguments."""
    if unknown := [name for name in given if name not in model.model_fields]:
        raise Refusal(f"There is no field {unknown[0]}. The fields are {', '.join(model.model_fields)}.")
    return given


def _json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{what} is not valid JSON: {error}.") from None
