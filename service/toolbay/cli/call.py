"""`toolbay call`."""

from typing import Annotated

import typer

from toolbay.cli.common import AsJson, SessionId, attach, fields
from toolbay.cli.output import escaped, print_json


def call(
    session_id: SessionId,
    tool: Annotated[str, typer.Argument(help="A tool's name, such as bash or grep.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(help="NAME=TEXT, NAME:=JSON, a JSON object, or - for one on standard input."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool, and print what a model would read. Exits with 1 if the call failed.

    For example: toolbay call SESSION bash command='ls -l' timeout_ms:=5000
    """
    given = fields(arguments)
    with attach(session_id) as session:
        result = session.tool(tool, given)
    if as_json:
        print_json(result)
    else:
        print(escaped(result.output).removesuffix("\n"))
    raise typer.Exit(not result.ok)
