"""`toolbay cp`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolbay.cli.common import Refusal, attach
from toolbay.cli.output import note, progress_bar

if TYPE_CHECKING:
    from toolbay.client import Copied, Session

_REMOTE = re.compile(r"(ses_\w+):(.*)", re.DOTALL)
_MAX_NAMED_SKIPS = 5


def cp(
    source: Annotated[str, typer.Argument(help="A local path, or SESSION:PATH.")],
    destination: Annotated[str, typer.Argument(help="SESSION:PATH, or a local path.")],
    exclude: Annotated[
        list[str] | None, typer.Option(help="A name to leave out, such as .git.", metavar="NAME")
    ] = None,
    # Accepted for the habit of cp and scp. A directory is always copied whole.
    _recursive: Annotated[bool, typer.Option("--recursive", "-r", "-R", hidden=True)] = False,
) -> None:
    """Copy a file or a directory into or out of a session.

    What a directory holds is added to the destination directory. A file becomes the destination, or goes into
    it if that is a directory or ends with a slash.
    """
    out_of, into = _REMOTE.fullmatch(source), _REMOTE.fullmatch(destination)
    if into and not out_of:
        with attach(into[1]) as session:
            upload(session, Path(source), into[2] or ".", exclude)
    elif out_of and not into:
        with attach(out_of[1]) as session, progress_bar(out_of[2] or ".") as progress:
            copied = session.download(out_of[2] or ".", destination, exclude=exclude or (), progress=progress)
        _report_skipped(copied, "links that lead outside, pipes or devices")
    else:
        raise Refusal(
            "One of the two must be SESSION:PATH, such as ses_0123:src, and the other a local path."
        )


def upload(session: "Session", source: Path, path: str, exclude: list[str] | None) -> None:
    with progress_bar(str(source)) as progress:
        copied = session.upload(source, path, exclude=exclude or (), progress=progress)
    _report_skipped(copied, "sockets, pipes or devices")


def _report_skipped(copied: "Copied", what: str) -> None:
    if copied.skipped:
        names, rest = ", ".join(copied.skipped[:_MAX_NAMED_SKIPS]), len(copied.skipped) - _MAX_NAMED_SKIPS
        note(f"Left out, as {what}: {names}" + (f" and {rest} more" if rest > 0 else ""))
