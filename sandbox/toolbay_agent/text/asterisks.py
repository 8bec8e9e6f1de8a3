"""Tells asterisks that mask a secret in a command's output from literal ones, as in a banner."""

import re

from toolbay_agent.text.masking import MIN_SECRET_CHARS, Masker

RUN = rb"\*{%d,}" % MIN_SECRET_CHARS

_LONG_RUN_CHARS = 12
"""Fewer asterisks than this are often literal, as in a password prompt."""
_CONTEXT_BYTES = 200
_CREDENTIAL = rb"(?i)(?:pass|pwd|secret|token|key|bearer)[\w\"'\]]*[ \t=:>]+[\"']?\Z"


def before(run: re.Match[bytes]) -> bytes:
    """Return the text in front of a run, on its line."""
    return run.string[max(run.start() - _CONTEXT_BYTES, 0) : run.start()].rpartition(b"\n")[2]


def is_long_value(run: re.Match[bytes]) -> bool:
    return len(run[0]) >= _LONG_RUN_CHARS and bool(re.search(rb"[=:][ \t]*[\"']?\Z", before(run)))


def may_be_secret(run: re.Match[bytes], masker: Masker) -> bool:
    """Whether a run has a secret's length, and stands as a value or in a word."""
    if len(run[0]) not in masker.value_sizes:
        return False
    left, right = before(run), run.string[run.end() : run.end() + 2]
    is_attached = re.search(rb"(?:(?<!\\)\w|[=:]|\w/)\Z", left) or re.match(rb"\w|[@./-]\w", right)
    return bool(is_attached or is_long_value(run) or re.search(_CREDENTIAL, left))


def may_be_secret_in_command(run: re.Match[bytes], masker: Masker) -> bool:
    """Whether a run may be a secret, also as an unquoted argument, which the shell would glob."""
    left = re.sub(rb"\"[^\"]*\"|'[^']*'", b"", before(run))
    is_argument = re.search(rb"\w", left) and not re.search(rb"[\"'#]", left)
    return may_be_secret(run, masker) or bool(is_argument and len(run[0]) in masker.value_sizes)
