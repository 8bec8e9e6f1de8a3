"""`toolbay sessions`, and the options of a new session."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolbay.cli.common import AsJson, SessionId, attach, complete_session, connect, fields, known, pairs
from toolbay.cli.cp import upload
from toolbay.cli.output import note, print_fields, print_json, print_table, progress_bar, relative

if TYPE_CHECKING:
    from toolbay.client import Session, Toolbay

_LEASE_S = 900
_KEPT_S = 24 * 3600

app = typer.Typer(help="List, create, copy, stop and delete sessions.")

Image = Annotated[str | None, typer.Option(help="Any Linux image.", show_default="the server's own")]
Copy = Annotated[
    Path | None, typer.Option(help="A directory to copy into the workspace.", metavar="DIR", exists=True)
]
Exclude = Annotated[
    list[str] | None, typer.Option(help="A name to leave out of a copy, such as .git.", metavar="NAME")
]
Env = Annotated[list[str] | None, typer.Option("--env", "-e", help="A variable.", metavar="NAME=VALUE")]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set", help="A field of the session, such as user=root or limits.cpus:=1.", metavar="FIELD"
    ),
]
Labels = Annotated[list[str] | None, typer.Option("--label", "-l", help="A label.", metavar="NAME=VALUE")]
State = Annotated[str | None, typer.Option(help="Only those in this state, such as running or stopped.")]


def request_of(
    image: str | None, env: list[str] | None, more: list[str] | None, **others: Any
) -> dict[str, Any]:
    from toolbay.client import models

    given = known(fields(more), models.SessionRequest)
    for name, value in {"image": image, "env": pairs(env, "--env"), **others}.items():
        if value:
            given[name] = (
                given[name] | value
                if isinstance(given.get(name), dict) and isinstance(value, dict)
                else value
            )
    return given


def _new_session(bay: "Toolbay", request: dict[str, Any]) -> "Session":
    """Create a session, with a progress bar if it starts from a snapshot."""
    snapshot = request.get("snapshot")
    with progress_bar(str(snapshot)) if snapshot else contextlib.nullcontext() as progress:
        return bay.session(**request, progress=progress)


@contextlib.contextmanager
def temp_session(
    request: dict[str, Any],
    copy: Path | None,
    exclude: list[str] | None,
    is_wanted: Callable[[], bool] = bool,
) -> Iterator["Session"]:
    """Create a temporary session. It has a short lease, so that it also goes if this process is killed.

    If it `is_wanted` at the end of the block, it is kept for a day, or for the lifetime that was asked for.
    """
    is_leased = "max_lifetime_s" not in request
    with connect() as bay, contextlib.ExitStack() as deletion:
        session = deletion.enter_context(_new_session(bay, {"max_lifetime_s": _LEASE_S, **request}))
        with _renewing(session) if is_leased else contextlib.nullcontext():
            if copy is not None:
                upload(session, copy, ".", exclude)
            yield session
        if is_wanted():
            deletion.pop_all()
            if is_leased:
                session.update(max_lifetime_s=_KEPT_S)


@contextlib.contextmanager
def _renewing(session: "Session") -> Iterator[None]:
    from toolbay.client import ToolbayError

    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(_LEASE_S / 3):
            with contextlib.suppress(ToolbayError):
                session.update(max_lifetime_s=_LEASE_S)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@app.callback(invoke_without_command=True)
def default(
    context: typer.Context, label: Labels = None, state: State = None, as_json: AsJson = False
) -> None:
    if context.invoked_subcommand is None:
        list_(label, state, as_json)


@app.command("list")
def list_(label: Labels = None, state: State = None, as_json: AsJson = False) -> None:
    """List the sessions of your key's tenant. This is the default."""
    with connect() as bay:
        sessions = bay.list_sessions(label=label, state=state)
    print_table(
        sessions,
        {
            "ID": lambda each: each.id,
            "STATE": lambda each: each.state,
            "IMAGE": lambda each: each.image,
            "CALLS": lambda each: each.used.calls,
            "CREATED": lambda each: relative(each.created_at),
            "ACTIVE": lambda each: relative(each.active_at),
            "DELETE": lambda each: relative(each.delete_at) or "never",
            "LABELS": lambda each: ",".join(f"{name}={value}" for name, value in each.labels.items()),
        },
        as_json,
        "No sessions match." if label or state else "No sessions. `toolbay sessions create` makes one.",
    )


@app.command()
def create(
    image: Image = None,
    copy: Copy = None,
    exclude: Exclude = None,
    env: Env = None,
    label: Labels = None,
    more: Set = None,
    as_json: AsJson = False,
) -> None:
    """Create a session, and print its id."""
    request = request_of(image, env, more, labels=pairs(label, "--label"))
    with connect() as bay, contextlib.ExitStack() as on_failure:
        session = on_failure.enter_context(_new_session(bay, request))
        if copy is not None:
            upload(session, copy, ".", exclude)
        on_failure.pop_all()
    if as_json:
        print_json(session.info)
    else:
        print(session.id)


@app.command()
def show(session_id: SessionId, as_json: AsJson = False) -> None:
    """Describe a session."""
    with attach(session_id) as session:
        print_fields(session.info, as_json)


@app.command()
def stop(session_id: SessionId, as_json: AsJson = False) -> None:
    """End a session's processes, and keep its files."""
    with attach(session_id) as session:
        info = session.stop()
    if as_json:
        print_json(info)


@app.command()
def start(session_id: SessionId, as_json: AsJson = False) -> None:
    """Wake a stopped session."""
    with attach(session_id) as session:
        info = session.start()
    if as_json:
        print_json(info)


@app.command()
def fork(session_id: SessionId, as_json: AsJson = False) -> None:
    """Copy a session with its files, and print the new id."""
    with attach(session_id) as session, progress_bar(session_id) as progress:
        forked = session.fork(progress=progress)
    if as_json:
        print_json(forked.info)
    else:
        print(forked.id)


@app.command()
def snapshot(
    session_id: SessionId,
    name: Annotated[str | None, typer.Option(help="Shown in lists and in the journal.")] = None,
    as_json: AsJson = False,
) -> None:
    """Save a session's files, and print the id that `create --set snapshot=ID` starts from."""
    with attach(session_id) as session, progress_bar(session_id) as progress:
        saved = session.snapshot(name, progress=progress)
    if as_json:
        print_json(saved)
    else:
        print(saved.id)


@app.command()
def delete(
    session_ids: Annotated[list[str], typer.Argument(metavar="SESSION...", autocompletion=complete_session)],
) -> None:
    """Delete sessions, with their files. Their journals stay."""
    from toolbay.client import NotFound

    missing = []
    with connect() as bay:
        for session_id in session_ids:
            try:
                bay.get_session(session_id).destroy()
            except NotFound:
                note(f"There is no session {session_id}.")
                missing.append(session_id)
    raise typer.Exit(bool(missing))
