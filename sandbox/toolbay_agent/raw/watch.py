"""A feed of the changes in a directory."""

import contextlib
import threading
from dataclasses import dataclass, field

from toolbay_agent.call import Call
from toolbay_agent.definition import Operation
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.watcher import Watcher
from toolbay_agent.poller import wait
from toolbay_agent.raw.files import PathArguments
from toolbay_agent.raw.paths import locate
from toolbay_agent.rules.access import Access
from toolbay_agent.schema import Data
from toolbay_agent.session import Session

MAX_FEEDS = 8
MAX_DIRECTORIES = 8192

_IDLE_CHECK_S = 1.0


@dataclass(frozen=True, kw_only=True)
class WatchArguments(PathArguments):
    recursive: bool = False
    exclude: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class WatchEnded(Data):
    """The directory itself is gone."""


class _Feeds:
    """Limits the session's feeds. Instances of inotify are few, and shared by the whole host."""

    def __init__(self, session: Session) -> None:
        self.free = threading.Semaphore(MAX_FEEDS)


def _follow(arguments: WatchArguments, call: Call) -> WatchEnded:
    root = locate(arguments.path, call)
    free = call.session.part(_Feeds).free
    if not free.acquire(blocking=False):
        raise ToolError(ErrorCode.LIMIT_REACHED, f"A session has at most {MAX_FEEDS} feeds. Close one.")
    with contextlib.ExitStack() as stack:
        stack.callback(free.release)
        watcher = Watcher(
            root,
            recursive=arguments.recursive,
            exclude=set(arguments.exclude),
            max_directories=MAX_DIRECTORIES,
            rules=call.rules,
        )
        stack.callback(watcher.close)
        for change in watcher.start():
            call.emit(change)
        while not watcher.ended:
            has_events = wait(call.cancelled, read=[watcher.fd], timeout_s=_IDLE_CHECK_S)
            call.check()
            for change in watcher.changes() if has_events else watcher.check_root():
                call.emit(change)
    return WatchEnded()


FOLLOW = Operation(
    name="watch.follow",
    arguments=WatchArguments,
    data=WatchEnded,
    run=_follow,
    access=Access.NAME,
    walk=Access.NAME,
)
