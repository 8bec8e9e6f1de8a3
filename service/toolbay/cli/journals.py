"""`toolbay journals`."""

from typing import Annotated

import typer

from toolbay.cli.common import AsJson, connect
from toolbay.cli.output import print_table, relative

app = typer.Typer(help="List journals, and delete those of deleted sessions.")


@app.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the tenant's journals, with their sizes. This is the default."""
    with connect() as bay:
        journals = bay.list_journals()
    print_table(
        journals,
        {
            "SESSION": lambda each: each.session_id,
            "EVENTS": lambda each: each.events,
            "BYTES": lambda each: each.size_bytes,
            "SESSION_DELETED": lambda each: each.deleted_at and relative(each.deleted_at),
        },
        as_json,
        "No journals.",
    )


@app.command()
def delete(
    session_ids: Annotated[list[str], typer.Argument(help="Sessions that have been deleted.")],
) -> None:
    """Delete journals, to free their space in the tenant's quota."""
    with connect() as bay:
        for session_id in session_ids:
            bay.get_session(session_id, check=False).delete_events()
