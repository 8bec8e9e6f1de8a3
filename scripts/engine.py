"""Asks Toolbay's own docker back end about the engine, so that `make` and the service agree.

answers         succeeds if an engine answers
unused [FLAGS]  succeeds if `toolbay serve FLAGS` would take the local back end
prepare         builds the default image and the kit, unless the engine has them
"""

import argparse
import asyncio
import fcntl
import functools
import os
import sys
from pathlib import Path

from toolbay.backends.docker.backend import DockerBackend
from toolbay.backends.errors import BackendError
from toolbay.core.errors import StartupError
from toolbay.schemas.settings.backends import DockerSettings
from toolbay.schemas.settings.root import load_settings

INSTANCE = "make"


async def main() -> bool:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("question", choices=["answers", "unused", "prepare"])
    parser.add_argument("--backend")
    parser.add_argument("--config", type=Path, default=os.environ.get("TOOLBAY_CONFIG") or None)
    parser.add_argument("--help", action="store_true")
    flags, _ = parser.parse_known_args()
    match flags.question:
        case "answers":
            return await answers(DockerSettings())
        case "prepare":
            return await prepare()
    try:
        settings = load_settings(flags.config, {"backend": flags.backend} if flags.backend else {})
    except StartupError:
        # `serve` is about to say what is wrong.
        return False
    if flags.help or settings.backend == "docker":
        return False
    return settings.backend == "local" or not await answers(settings.docker)


async def answers(settings: DockerSettings) -> bool:
    backend = DockerBackend(INSTANCE, settings)
    try:
        await backend.check()
    except BackendError:
        return False
    finally:
        await backend.close()
    return True


async def prepare() -> bool:
    backend = DockerBackend(INSTANCE, DockerSettings())
    try:
        await backend.prepare(functools.partial(print, flush=True))
    except BackendError as error:
        print(error, file=sys.stderr)
        return False
    finally:
        await backend.close()
    return True


if __name__ == "__main__":
    # Two at once would be one instance twice, and each would sweep away the other's containers.
    with open(__file__, "rb") as script:
        if "prepare" in sys.argv[1:2]:
            fcntl.flock(script, fcntl.LOCK_EX)
        sys.exit(0 if asyncio.run(main()) else 1)
