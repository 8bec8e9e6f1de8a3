"""`toolbay keys`."""

from typing import Annotated

import typer

from toolbay.cli.common import AsJson, connect
from toolbay.cli.output import note, print_json, print_table, relative

app = typer.Typer(help="List, create and revoke API keys.")

Tenant = Annotated[str | None, typer.Option(help="The keys' tenant.", show_default="your key's")]


@app.callback(invoke_without_command=True)
def default(context: typer.Context, tenant: Tenant = None, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(tenant, as_json)


@app.command("list")
def list_(tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List keys, without their secrets. This is the default."""
    with connect() as bay:
        keys = bay.list_keys(tenant=tenant)
    print_table(
        keys,
        {
            "ID": lambda each: each.id,
            "TENANT": lambda each: each.tenant,
            "ROLE": lambda each: each.role,
            "RIGHTS": lambda each: ",".join(each.rights),
            "EXPIRES": lambda each: relative(each.expires_at),
            "NAME": lambda each: each.name,
        },
        as_json,
        "No keys. `toolbay keys create` makes one.",
    )


@app.command()
def create(
    role: Annotated[str, typer.Option(help="viewer, agent, admin or owner.")],
    tenant: Tenant = None,
    name: Annotated[str | None, typer.Option(help="Shown in lists and in journals.")] = None,
    right: Annotated[
        list[str] | None, typer.Option(help="A right beyond the role's, such as raw or approve.")
    ] = None,
    expires_in_s: Annotated[int | None, typer.Option(help="Its lifetime.", show_default="a year")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key, and print its secret, which is not shown again."""
    with connect() as bay:
        key = bay.create_key(role, tenant=tenant, name=name, extra_rights=right, expires_in_s=expires_in_s)
    if as_json:
        print_json(key)
    else:
        note(f"Made {key.id}, {key.role} of {key.tenant}. Its secret is not shown again.")
        print(key.key)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="KEY_ID", help="The key's id, not its secret.")],
) -> None:
    """Revoke a key."""
    with connect() as bay:
        bay.revoke_key(key_id)
