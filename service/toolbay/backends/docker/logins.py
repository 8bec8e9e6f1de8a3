"""Finds the registry login that `docker login` saved for the user who runs the service."""

import json
import logging
import subprocess

import docker.auth

from toolbay.backends.docker.engine import Json

HELPER_TIMEOUT_S = 30
_NOT_FOUND = b"credentials not found"
_LOGGED_BYTES = 500

logger = logging.getLogger("toolbay.docker")


class HelperFailed(Exception):
    """A credential helper gave no answer. The message names it, and has none of its output."""


def saved_login(repository: str) -> tuple[Json | None, HelperFailed | None]:
    """Return the login for a repository's registry, if any, and the failure of its credential helper, if any.

    A failure is not raised, since a public image needs no login. This blocks.
    """
    config = docker.auth.load_config()
    registry = docker.auth.resolve_index_name(docker.auth.split_repo_name(repository)[0])
    login, failure = None, None
    if helper := config.get_credential_store(registry):
        server = docker.auth.INDEX_URL if registry == docker.auth.INDEX_NAME else registry
        try:
            login = _ask_helper(f"docker-credential-{helper}", server)
        except HelperFailed as error:
            logger.warning("%s", failure := error)
    in_file = docker.auth.AuthConfig({"auths": config.auths})
    return login or in_file.resolve_authconfig(registry) or None, failure


def _ask_helper(program: str, server: str) -> Json | None:
    def failed(how: str) -> HelperFailed:
        return HelperFailed(
            f"The credential helper {program} {how}. Repair it, or remove it from `credsStore` and "
            "`credHelpers` in the Docker config.json of the user who runs Toolbay."
        )

    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=HELPER_TIMEOUT_S
        )
    except FileNotFoundError:
        raise failed("is not on PATH") from None
    except OSError as error:
        raise failed(f"can't be run ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise failed(f"gave no answer in {HELPER_TIMEOUT_S} s") from None
    if done.returncode:
        if _NOT_FOUND in (output := done.stdout + done.stderr):
            return None
        logger.warning("%s said: %s", program, output[-_LOGGED_BYTES:].decode(errors="replace").strip())
        raise failed(f"exited with code {done.returncode}")
    try:
        answer = json.loads(done.stdout)
        username, secret = answer["Username"], answer["Secret"]
    except (ValueError, LookupError, TypeError):
        raise failed("answered with something that is not a login") from None
    if username == docker.auth.TOKEN_USERNAME:
        return {"serveraddress": server, "identitytoken": secret}
    return {"serveraddress": server, "username": username, "password": secret} if username or secret else None
