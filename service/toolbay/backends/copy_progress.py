"""Reads the progress that `inside/live_copy.py` prints."""

import re

from toolbay.core.progress import on_copy_progress

_LINE = re.compile(rb"(\d{1,20}) (\d{1,20})\s*")


def report_copy_progress(line: bytes) -> bool:
    """Pass a line of the copier's output on to the request. Returns whether it was one of progress."""
    if found := _LINE.fullmatch(line):
        on_copy_progress.get()(int(found[1]), int(found[2]))
    return found is not None
