"""The command line."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from toolbay._version import __version__
from toolbay.cli import (
    approvals,
    call,
    checkpoints,
    cp,
    journals,
    keys,
    logs,
    orphans,
    run,
    sessions,
    shell,
    tenants,
)
from toolbay.cli.common import Refusal
from toolbay.cli.doctor import doctor
from toolbay.cli.mcp import mcp
from toolbay.cli.options import OptionsAnywhere, ProgramLast
from toolbay.cli.output import note

# These exit with their command's code, so a failure of their own needs one that commands don't use.
_RUN_COMMANDS = {"run", "exec", "shell"}
_OWN_FAILURE = 125


class _Commands(OptionsAnywhere):
    def invoke(self, context: Any) -> Any:
        """Turn each expected failure into one line."""
        try:
            result = super().invoke(context)
            sys.stdout.flush()
        except BrokenPipeError:
            # Whoever read the output has gone, and Python would fail again on flushing it.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except Exception as error:
            if context.invoked_subcommand == "serve" or (line := _explanation(error)) is None:
                raise
            note(" ".join([line, *getattr(error, "__notes__", [])]))
            raise typer.Exit(_OWN_FAILURE if context.invoked_subcommand in _RUN_COMMANDS else 1) from None
        return result


def _explanation(error: Exception) -> str | None:
    if isinstance(error, OSError):
        name = error.filename2 or error.filename
        return f"{name}: {error.strerror}." if name else str(error)
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, typer.Exit):
        return None
    from toolbay.client import ApiError, ConnectionFailed, ToolbayError, Unauthorized

    if isinstance(error, Unauthorized):
        return f"{error.detail} Check TOOLBAY_API_KEY."
    if isinstance(error, ConnectionFailed):
        return f"{error} Is `toolbay serve` running, and is TOOLBAY_URL right?"
    if isinstance(error, ApiError):
        return error.detail
    return str(error) if isinstance(error, ToolbayError) else None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"toolbay {__version__}")
        raise typer.Exit


def _exit_on_signals() -> None:
    """Exit cleanly on SIGTERM and SIGHUP, so that a session, call, process or temp file is cleaned up."""
    for signum in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signum) is signal.SIG_DFL:
            signal.signal(signum, lambda number, _: sys.exit(128 + number))


@app.callback()
def main(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A private container and a complete toolbox for each coding agent, over REST.

    Commands reach the server at TOOLBAY_URL with TOOLBAY_API_KEY. Its own machine needs neither.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A sandbox's text may contain what this terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    if context.invoked_subcommand in {*_RUN_COMMANDS, "call", "cp", "doctor"}:
        _exit_on_signals()


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="Port to listen on.", show_default="8750")] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            help="Where sandboxes run: docker, kubernetes, local or an installed one.", show_default="auto"
        ),
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="Where state is kept.", show_default="~/.local/share/toolbay")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file of settings.", envvar="TOOLBAY_CONFIG")
    ] = None,
    tls_certificate: Annotated[Path | None, typer.Option(help="A PEM certificate chain, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
) -> None:
    """Run the service. Every setting is also a TOML key and a TOOLBAY_* variable."""
    from toolbay.core.errors import StartupError
    from toolbay.server import run as server

    flags = {
        "host": host,
        "port": port,
        "backend": backend,
        "data_dir": data_dir,
        "tls_certificate": tls_certificate,
        "tls_key": tls_key,
    }
    try:
        server.run(config, {name: value for name, value in flags.items() if value is not None})
    except StartupError as error:
        typer.echo(f"toolbay: {error}", err=True)
        raise typer.Exit(1) from None


app.command(cls=ProgramLast)(run.run)
app.command("exec", cls=ProgramLast)(run.exec_)
for _command in (shell.shell, cp.cp, call.call, logs.logs, checkpoints.diff, doctor, mcp):
    app.command()(_command)
for _group in (sessions, checkpoints, approvals, tenants, keys, journals, orphans):
    app.add_typer(_group.app, name=_group.__name__.rpartition(".")[2], cls=OptionsAnywhere)
