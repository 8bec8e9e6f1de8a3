"""`toolbay doctor`. Its checks import the server, so they are loaded only when it runs."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Annotated

import typer

from toolbay.cli.common import AsJson
from toolbay.cli.output import one_line

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


def doctor(
    config: Annotated[
        Path | None, typer.Option(help="The server's TOML file.", envvar="TOOLBAY_CONFIG")
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(help="The server's data directory.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check this machine and the server, try a real session, and say how to fix what is wrong."""
    from toolbay.cli.doctor.checks import run_checks

    if data_dir is not None:
        os.environ["TOOLBAY_DATA_DIR"] = str(data_dir)
    findings = []
    for finding in run_checks(config):
        findings.append(finding)
        if not as_json:
            status = typer.style(f"{finding.status:4}", fg=_COLOURS[finding.status], bold=True)
            typer.echo(f"{status}  {finding.check:12} {one_line(finding.detail)}")
            if finding.fix:
                typer.echo(f"{'':19}Fix: {one_line(finding.fix)}")
    if as_json:
        print(json.dumps(list(map(dataclasses.asdict, findings)), indent=2))
    raise typer.Exit(any(finding.status == "fail" for finding in findings))
