"""What the service asks of a sandbox that it has just made from a snapshot."""

import os
from dataclasses import dataclass
from fnmatch import fnmatch

from toolbay_agent.call import Call
from toolbay_agent.definition import Operation
from toolbay_agent.processes.exports import Exports
from toolbay_agent.raw.control import NoArguments
from toolbay_agent.remove_tree import remove
from toolbay_agent.schema import Data

_HISTORY = ("history.*", "jobs.*", "output", "checkpoints")
"""Globs of history in the state directory. A record may have a half-written replacement beside it."""


@dataclass(frozen=True, kw_only=True)
class Forgotten(Data):
    pass


def _forget_history(arguments: NoArguments, call: Call) -> Forgotten:
    """Delete the original session's commands, their output and its checkpoints.

    It must be the agent's first call after its configuration, while no part has read these files.
    """
    state_dir = call.session.state_dir
    # Unlike `glob`, this fails on a directory that can't be listed.
    for name in os.listdir(state_dir) if os.path.lexists(state_dir) else ():
        if any(fnmatch(name, pattern) for pattern in _HISTORY):
            remove(os.path.join(state_dir, name))
    call.session.part(Exports).forget_old_values()
    return Forgotten()


FORGET_HISTORY = Operation(
    name="snapshots.forget_history", arguments=NoArguments, data=Forgotten, run=_forget_history
)
