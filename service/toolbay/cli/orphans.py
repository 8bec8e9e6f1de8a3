"""`toolbay orphans`."""

from typing import Annotated

import typer

from toolbay.cli.common import AsJson, connect
from toolbay.cli.output import print_json, print_table, relative

app = typer.Typer(help="List, adopt and delete sandboxes and snapshots that have no record.")


@app.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List what the database has no record of, as after a restored backup. This is the default."""
    with connect() as bay:
        orphans = bay.list_orphans()
    print_table(
        orphans,
        {
            "ID": lambda each: each.id,
            "KIND": lambda each: each.kind,
            "SESSION": lambda each: each.session_id,
            "IMAGE": lambda each: each.image,
            "CREATED": lambda each: relative(each.created_at),
        },
        as_json,
        "No orphans.",
    )


@app.command()
def adopt(
    orphan_id: Annotated[str, typer.Argument(metavar="ORPHAN", help="An orphan's id.")],
    tenant: Annotated[str, typer.Option(help="Who gets it, with all its files.")] = "default",
    as_json: AsJson = False,
) -> None:
    """Make an orphan a tenant's session or snapshot, and print the id of that."""
    with connect() as bay:
        adoption = bay.adopt_orphan(orphan_id, tenant)
    if as_json:
        print_json(adoption)
    elif adopted := adoption.session or adoption.snapshot:
        print(adopted.id)


@app.command()
def delete(orphan_ids: Annotated[list[str], typer.Argument(metavar="ORPHAN...")]) -> None:
    """Delete orphans, with their files."""
    with connect() as bay:
        for orphan_id in orphan_ids:
            bay.delete_orphan(orphan_id)
