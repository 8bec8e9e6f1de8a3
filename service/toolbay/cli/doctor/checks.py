"""Runs the checks in order."""

import contextlib
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from toolbay._version import __version__
from toolbay.cli.common import Refusal
from toolbay.cli.doctor import machine
from toolbay.cli.doctor.findings import Finding, fail, ok, warn
from toolbay.cli.doctor.trial import try_a_session
from toolbay.cli.output import note
from toolbay.client import ConnectionFailed, Toolbay, ToolbayError, Unavailable, models
from toolbay.client.discovery import find_url, is_loopback
from toolbay.core.errors import StartupError
from toolbay.schemas.settings.root import Settings, load_settings, unknown_variables

_TIMEOUT_S = 120


def run_checks(config: Path | None) -> Iterator[Finding]:
    try:
        settings = load_settings(config, {})
        os.environ["TOOLBAY_DATA_DIR"] = str(settings.data_dir)
        key = settings.api_key.get_secret_value() if settings.api_key else None
        has_url = bool(os.environ.get("TOOLBAY_URL"))
        is_local = not has_url or is_loopback(find_url(None))
        bay = Toolbay(api_key=key, retries=0, timeout_s=_TIMEOUT_S)
    except (StartupError, ToolbayError) as error:
        yield fail(
            "settings", str(error), "Correct that variable or key. docs/configuration.md lists them all."
        )
        return
    mistyped = [warn("settings", text, "Correct its name, or unset it.") for text in unknown_variables()]
    yield from mistyped or [ok("settings", f"Valid, from {config or 'the defaults'} and the environment")]

    with bay:
        ready, server = _check_server(bay, has_url)
        faults = []
        if is_local:
            for finding in machine.check(settings, ready.backend if ready else None):
                faults += [finding] if finding.status == "fail" and finding.check != "store" else []
                yield finding
        yield server
        if ready is not None:
            yield from _check_orphans(bay)
            yield from try_a_session(bay.with_options(retries=2), ready)
        elif server.status == "warn" and not faults:
            yield from _try_a_server(settings)


def _check_server(bay: Toolbay, has_url: bool) -> tuple[models.Readiness | None, Finding]:
    try:
        ready = bay.with_options(timeout_s=15).ready()
    except ConnectionFailed as error:
        if not has_url:
            fix = "Start one with `toolbay serve`. If one runs with a --data-dir, give the doctor the same."
            return None, warn("server", f"None answers at {bay.url}", fix)
        return None, fail("server", str(error), "Start `toolbay serve` there, or correct TOOLBAY_URL.")
    except Unavailable as error:
        fix = "Wait, if it is building its image. Otherwise restore its back end; its log says more."
        return None, fail("server", error.detail, fix)
    except ToolbayError as error:
        return None, fail(
            "server", str(error), "Point TOOLBAY_URL at Toolbay, with any path prefix of its proxy."
        )
    detail = f"Toolbay {ready.version} at {bay.url}, on the {ready.backend} back end"
    if ready.version != __version__:
        return ready, warn(
            "server", detail, f"This command is version {__version__}. Install the same on both."
        )
    return ready, ok("server", detail)


def _check_orphans(bay: Toolbay) -> Iterator[Finding]:
    try:
        ids = [orphan.id for orphan in bay.list_orphans()]
    except ToolbayError:
        return  # Only the operator may ask, and the session's check reports any other fault.
    if not ids:
        yield ok("orphans", "Every sandbox and snapshot is on record")
        return
    yield warn(
        "orphans",
        f"Kept with no record, as after a restored backup: {', '.join(ids)}",
        "Keep each with `toolbay orphans adopt ID --tenant NAME`, or `toolbay orphans delete ID`.",
    )


def _try_a_server(settings: Settings) -> Iterator[Finding]:
    try:
        with _temporary_server(settings) as bay:
            yield from try_a_session(bay, bay.ready())
    except (Refusal, ToolbayError) as error:
        yield fail(
            "session", f"A temporary server did not start. {error}", "Mend that, and run `toolbay serve`."
        )


@contextlib.contextmanager
def _temporary_server(settings: Settings) -> Iterator[Toolbay]:
    """Run a server with the operator's sandbox settings, but none of their state, hooks, ports or keys."""
    key = secrets.token_urlsafe()
    env = {name: value for name, value in os.environ.items() if not name.startswith("TOOLBAY_")} | {
        "TOOLBAY_API_KEY": key,
        "TOOLBAY_BACKEND": settings.backend,
        "TOOLBAY_DEFAULT_IMAGE": settings.default_image or "",
        "TOOLBAY_DOCKER": settings.docker.model_dump_json(exclude_unset=True),
        "TOOLBAY_KUBERNETES": settings.kubernetes.model_dump_json(exclude_unset=True),
        "TOOLBAY_LIMITS": settings.limits.model_dump_json(exclude_unset=True),
        "TOOLBAY_DISK": settings.disk.model_dump_json(exclude_unset=True),
        "TOOLBAY_POOL_SIZE": "0",
        "TOOLBAY_LOG_LEVEL": "error",
    }
    with tempfile.TemporaryDirectory(prefix="toolbay-doctor-") as directory:
        command = [sys.executable, "-P", "-m", "toolbay", "serve", "--port", "0", "--data-dir", directory]
        # In a process group of its own it misses a Ctrl-C, so the trial's session can still be deleted.
        with subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        ) as server:
            try:
                with Toolbay(_url_once_ready(server), key, timeout_s=_TIMEOUT_S) as bay:
                    yield bay
            finally:
                server.terminate()
                server.communicate()


def _url_once_ready(server: "subprocess.Popen[str]") -> str:
    line = ""
    for line in server.stdout or ():
        if ready := re.match(r"Toolbay is ready at (\S+)", line):
            return ready[1]
        if not line.startswith(("Back end:", "toolbay:", "{")):
            note(line.strip())
    raise Refusal(line.strip().removeprefix("toolbay: "))
