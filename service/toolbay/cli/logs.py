"""`toolbay logs`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolbay.cli.common import SessionId, connect
from toolbay.cli.output import escaped, one_line

if TYPE_CHECKING:
    from toolbay.client import Session, models

_OUTPUT_LINES = 5
_VALUE_CHARS = 200


def logs(
    session_id: SessionId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the session is deleted.")
    ] = False,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", help="Start this many events before the end.", min=1)
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Show whole arguments and output.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Show a session's calls, results and decisions. They outlast the session.

    The contents of a call that your key could not have made are withheld."""
    with connect() as bay:
        session = bay.get_session(session_id, check=False)
        for event in _events(session, follow, tail):
            typer.echo(
                json.dumps(event.model_dump(mode="json")) if as_json else "\n".join(_lines(event, full))
            )


def _events(session: "Session", follow: bool, tail: int | None) -> Iterator["models.Event"]:
    earlier = session.list_events(tail=tail) if tail or not follow else []
    yield from earlier
    if follow and not (earlier and earlier[-1].type == "session.deleted"):
        yield from session.follow_events(cursor=str(earlier[-1].seq) if earlier else None)


def _lines(event: "models.Event", full: bool) -> Iterator[str]:
    data, colour, details = event.data, None, event.data
    if event.type == "call.started":
        title, details = f"{event.tool}", data.get("arguments") or {}
        details = {name: value for name, value in details.items() if value is not False}
    elif event.type == "call.finished":
        verdict = "ok" if data.get("ok") else (data.get("error") or {}).get("code", "failed")
        title, details = f"{event.tool} {verdict} in {data.get('duration_ms', 0):,.0f} ms", {}
        colour = "green" if data.get("ok") else "red"
    else:
        title = " ".join(filter(None, [event.type, event.tool]))
        colour = "yellow" if event.type.startswith(("approval.", "call.", "request.")) else "cyan"
    time = typer.style(event.time.astimezone().strftime("%m-%d %H:%M:%S"), dim=True)
    title = typer.style(one_line(title), fg=colour, bold=colour is None)
    withheld = typer.style("[withheld from this key]", dim=True) if event.withheld else ""
    yield "  ".join(filter(None, [time, title, _brief(details, full), withheld]))
    if event.type == "call.finished":
        lines = escaped(str(data.get("output") or "")).splitlines()
        if not full and len(lines) > _OUTPUT_LINES:
            lines = [f"[{len(lines) - _OUTPUT_LINES} earlier lines]", *lines[-_OUTPUT_LINES:]]
        # The mark keeps a sandbox from passing its output off as events.
        yield from (f"{'':16}| {_cut(line, full)}" for line in lines)


def _brief(details: dict[str, Any], full: bool) -> str:
    values = ((name, _without_empty(value)) for name, value in details.items())
    return " ".join(
        f"{one_line(name)}={_cut(one_line(json.dumps(value, ensure_ascii=False)), full)}"
        for name, value in values
        if not _is_empty(value)
    )


def _without_empty(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: kept for name, item in value.items() if not _is_empty(kept := _without_empty(item))}


def _is_empty(value: Any) -> bool:
    return value in (None, [], {})


def _cut(text: str, full: bool) -> str:
    return text if full or len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}…"
