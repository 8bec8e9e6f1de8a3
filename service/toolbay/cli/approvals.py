"""`toolbay approvals`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolbay.cli.common import AsJson, Refusal, connect
from toolbay.cli.output import one_line, print_fields, print_json, print_table, relative

if TYPE_CHECKING:
    from toolbay.client import Toolbay, models

app = typer.Typer(help="List, approve and refuse calls that wait for a person.")

ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL", help="The approval's id.")]
Everything = Annotated[bool, typer.Option("--all", help="Also those that no longer wait.")]
Note = Annotated[str | None, typer.Option(help="Kept in the journal.")]


@app.callback(invoke_without_command=True)
def default(context: typer.Context, everything: Everything = False, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(everything, as_json)


@app.command("list")
def list_(everything: Everything = False, as_json: AsJson = False) -> None:
    """List the calls that wait. This is the default."""
    with connect() as bay:
        approvals = bay.list_approvals(state=None if everything else "pending")
    print_table(
        approvals,
        {
            "ID": lambda each: each.id,
            "SESSION": lambda each: each.session_id,
            "STATE": lambda each: each.state,
            "ASKED": lambda each: relative(each.created_at),
            "CALL": _call_of,
        },
        as_json,
        "No call waits for approval.",
    )


@app.command()
def show(approval_id: ApprovalId, as_json: AsJson = False) -> None:
    """Show a call, who asked for it, and why it is held."""
    with connect() as bay:
        print_fields(_find(bay, approval_id), as_json)


@app.command()
def approve(approval_id: ApprovalId, note: Note = None, as_json: AsJson = False) -> None:
    """Let a call run."""
    with connect() as bay:
        session = bay.get_session(_find(bay, approval_id).session_id, check=False)
        _print_decision(session.approve_call(approval_id, note=note), as_json)


@app.command()
def refuse(approval_id: ApprovalId, note: Note = None, as_json: AsJson = False) -> None:
    """Refuse a call."""
    with connect() as bay:
        session = bay.get_session(_find(bay, approval_id).session_id, check=False)
        _print_decision(session.refuse_call(approval_id, note=note), as_json)


def _find(bay: "Toolbay", approval_id: str) -> "models.Approval":
    for state in ("pending", None):
        for approval in bay.list_approvals(state=state):
            if approval.id == approval_id:
                return approval
    raise Refusal(f"There is no approval {approval_id}.")


def _call_of(approval: "models.Approval") -> str:
    if approval.withheld:
        return f"{approval.tool} [withheld from this key]"
    arguments = {name: value for name, value in approval.arguments.items() if value is not None}
    return f"{approval.tool} {one_line(arguments)}{' (cut)' * approval.arguments_cut}"


def _print_decision(approval: "models.Approval", as_json: bool) -> None:
    if as_json:
        print_json(approval)
    else:
        print(one_line(f"{approval.state.capitalize()}: {_call_of(approval)}"))
