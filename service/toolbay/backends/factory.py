"""Picks the back end at the start, and loads it by its entry point."""

from collections.abc import Callable
from importlib.metadata import entry_points

from toolbay.backends.base import Backend, BackendContext, Progress
from toolbay.backends.errors import BackendError
from toolbay.core.errors import StartupError

ENTRY_POINT_GROUP = "toolbay.backends"


async def choose_backend(context: BackendContext, in_use: set[str], say: Progress) -> Backend:
    """Load the configured back end. One that has recorded sessions is kept, even while it is unreachable."""
    settings = context.settings
    names = (sorted(in_use) or ["docker", "local"]) if settings.backend == "auto" else [settings.backend]
    if in_use - set(names):
        raise StartupError(
            f"The store holds sessions of the {min(in_use)} back end. Delete them first, "
            "or give this server another --data-dir or database."
        )
    faults = []
    for name in names:
        backend = _load(name, context)
        try:
            await backend.check()
        except BackendError as error:
            if not in_use:
                faults.append(str(error))
                await backend.close()
                continue
        note = " (bubblewrap, with no resource limits: for one tenant only)" if name == "local" else ""
        say(" ".join([f"Back end: {name}{note}.", *faults]))
        return backend
    raise StartupError(" ".join(faults))


def _load(name: str, context: BackendContext) -> Backend:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise StartupError(
            f"There is no back end {name}. Installed are: {', '.join(sorted(installed.names))}."
        )
    try:
        make: Callable[[BackendContext], Backend] = installed[name].load()
    except Exception as error:
        raise StartupError(f"Can't load the back end {name}: {error!r}.") from None
    return make(context)
