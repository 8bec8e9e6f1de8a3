"""Makes this process a safe PID 1, then serves the channel."""

import os
import sys

_PR_SET_DUMPABLE = 4
_PIPE_BYTES = 1024 * 1024


def _take_channel() -> tuple[int, int]:
    """Move the channel off descriptors 0 and 1, where a stray print or a child would corrupt it."""
    import contextlib
    import fcntl

    channel = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    for fd in channel:
        os.set_blocking(fd, True)
        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return channel


def _protect() -> None:
    """Put the agent out of reach of the commands that it runs."""
    import ctypes
    import signal

    # The kernel drops any signal from inside the sandbox for which PID 1 has no handler. And commands would
    # inherit one that is ignored, as these are when the service was started in the background.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    # Closes /proc/1/fd, /proc/1/mem and ptrace to processes of the same user.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def main() -> None:
    from toolbay_agent import footprint

    footprint.import_dataclasses()

    from toolbay_agent import layout
    from toolbay_agent.processes.children import Children
    from toolbay_agent.processes.disk_guard import note_new_sandbox
    from toolbay_agent.server import Server
    from toolbay_agent.session import Session

    session = Session(kit=layout.Kit.load(), state_dir=layout.STATE_DIR, image_env=layout.image_environment())
    channel = _take_channel()
    _protect()
    os.chdir("/")
    if not os.path.isdir(session.state_dir):
        note_new_sandbox(session)
    session.part(Children)
    Server(session, *channel).run()


if __name__ == "__main__":
    # Started by path, with no site directory: the package is found next to this file.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    main()
