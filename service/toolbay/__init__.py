"""Toolbay: a private container and a complete toolbox for each coding agent, over REST."""

from typing import TYPE_CHECKING

from toolbay._version import __version__ as __version__

if TYPE_CHECKING:
    from toolbay.client import AsyncToolbay, Toolbay
else:

    def __getattr__(name: str) -> object:
        """The client is loaded on first use, so that the server and the command line don't pay for it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from toolbay import client

        return getattr(client, name)


__all__ = ["AsyncToolbay", "Toolbay"]
