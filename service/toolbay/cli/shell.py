"""`toolbay shell`."""

import sys
from typing import Annotated

import typer

from toolbay.cli.common import Refusal, attach, complete_session
from toolbay.cli.output import note, relative
from toolbay.cli.sessions import Copy, Env, Exclude, Image, Set, request_of, temp_session


def shell(
    session_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[SESSION]",
            help="Without one, a new session that is deleted afterwards.",
            autocompletion=complete_session,
        ),
    ] = None,
    command: Annotated[
        str | None, typer.Option("--command", "-c", help="Run this in place of a shell.")
    ] = None,
    rejoin: Annotated[
        str | None, typer.Option(help="Go back to a terminal that you left.", metavar="TERMINAL")
    ] = None,
    image: Image = None,
    copy: Copy = None,
    exclude: Exclude = None,
    env: Env = None,
    more: Set = None,
) -> None:
    """Open a terminal in a session. Ctrl-] leaves it running."""
    from toolbay.cli.terminal import Terminal

    if not (sys.stdin and sys.stdin.isatty()):
        raise Refusal("shell needs a terminal. For a pipe or a script, use `toolbay exec` or `toolbay run`.")
    code: int | None = 0
    if session_id is None:
        if rejoin:
            raise Refusal("--rejoin needs the terminal's session.")
        opened = temp_session(request_of(image, env, more), copy, exclude, is_wanted=lambda: code is None)
    elif image or copy or exclude or env or more:
        raise Refusal(
            "--image, --copy, --exclude, --env and --set are for a new session, so leave out its id."
        )
    else:
        opened = attach(session_id)
    with opened as session:
        terminal = Terminal(session, command, rejoin)
        code = terminal.run()
    if code is None:
        deadline = relative(session.info.delete_at)
        end = f", and its session is deleted {deadline}" if deadline and not session_id else ""
        note(f"It runs on{end}. To go back: toolbay shell {session.id} --rejoin {terminal.id}")
    raise typer.Exit(code or 0)
