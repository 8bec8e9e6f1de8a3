"""`toolbay tenants`."""

from typing import Annotated

import typer

from toolbay.cli.common import AsJson, connect, fields, known
from toolbay.cli.output import print_fields, print_table, relative

app = typer.Typer(help="List, create, change and delete tenants.")

Name = Annotated[str, typer.Argument(help="The tenant's name.")]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set", help="A field, such as quota.sessions:=50 or quota.memory_mb:=null.", metavar="FIELD"
    ),
]


@app.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the tenants, with their quotas. This is the default."""
    with connect() as bay:
        tenants = bay.list_tenants()
    print_table(
        tenants,
        {
            "NAME": lambda each: each.name,
            "MAX_SESSIONS": lambda each: each.quota.sessions,
            "MAX_MEMORY_MB": lambda each: each.quota.memory_mb,
            "MAX_CPUS": lambda each: each.quota.cpus,
            "MAX_DISK_MB": lambda each: each.quota.disk_mb,
            "CREATED": lambda each: relative(each.created_at),
        },
        as_json,
        "No tenants.",
    )


@app.command()
def create(name: Name, more: Set = None, as_json: AsJson = False) -> None:
    """Create a tenant."""
    from toolbay.client import models

    with connect() as bay:
        print_fields(bay.create_tenant(name, **known(fields(more), models.TenantUpdate)), as_json)


@app.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Describe a tenant."""
    with connect() as bay:
        print_fields(bay.get_tenant(name), as_json)


@app.command()
def update(name: Name, more: Set = None, as_json: AsJson = False) -> None:
    """Change fields of a tenant's quota, or replace its policy or its registries."""
    from toolbay.client import models

    with connect() as bay:
        print_fields(bay.update_tenant(name, **known(fields(more), models.TenantUpdate)), as_json)


@app.command()
def usage(
    name: Annotated[str | None, typer.Argument(help="By default, your key's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a tenant uses, beside its quota."""
    with connect() as bay:
        used = bay.get_usage(tenant=name)
    print_fields(used if as_json else used.model_copy(update={"sessions": []}), as_json)


@app.command()
def delete(name: Name) -> None:
    """Delete a tenant that has no sessions, with its keys."""
    with connect() as bay:
        bay.delete_tenant(name)
