"""Turns a custom tool's settings into a definition that the pipeline takes like any other."""

import functools
from typing import Any, cast

from toolbay.calls.handlers import Handler
from toolbay.schemas.custom_schema import arguments_model
from toolbay.schemas.settings.tools import CustomToolSettings
from toolbay.schemas.tools import CustomTool
from toolbay_agent.definition import TextChange
from toolbay_agent.raw.custom import RUN, CommandArguments, CustomData


def define(name: str, settings: CustomToolSettings) -> CustomTool:
    command = None
    if settings.command is not None:
        command = CommandArguments(
            # A script that was written on Windows may come in a variable, with its line ends.
            command=settings.command.replace("\r\n", "\n"),
            timeout_ms=settings.timeout_ms,
            as_variables=settings.declared if settings.variables else [],
        )
    return CustomTool(
        name=name,
        summary=name.replace("_", " ").replace("-", " ").capitalize(),
        description=settings.description,
        risk=settings.risk,
        arguments=cast(Any, arguments_model(settings.input_schema)),
        data=CustomData,
        example={},
        time_limit_ms=lambda arguments, limits: settings.timeout_ms,
        schema=settings.input_schema,
        command=command,
        starts_command=command is not None,
        waits_for_command=command is not None,
        process_id_field=RUN.process_id_field if command else None,
        # Its arguments may mean anything.
        text_change=lambda arguments: TextChange(""),
    )


def remote_handler(name: str, settings: CustomToolSettings) -> Handler:
    """Build an `http` or `mcp` tool's handler. The libraries are slow to load, so they are imported late."""
    from toolbay.calls.custom.remote import Remote

    if settings.executor == "http":
        from toolbay.calls.custom.remote import post

        return Remote(settings, functools.partial(post, str(settings.url)))
    from toolbay.calls.custom.mcp import call_tool

    return Remote(settings, functools.partial(call_tool, str(settings.url), settings.remote_name or name))
