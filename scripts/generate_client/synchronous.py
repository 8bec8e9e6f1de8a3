"""Turns a module of the async client into its sync twin."""

import re

_REWRITES = [
    (r"\basync (def|with|for)\b", r"\1"),
    (r"\bawait ", ""),
    (r"\bAsyncGenerator\[([^\]]+), None\]", r"Generator[\1, None, None]"),
    (r"\bAwaitable\[(\w+)\]", r"\1"),
    (r"\bAsyncIterator, (.*)\bIterator\b", r"\1Iterator"),
    (r"(\b|(?<=Abstract))Async(?=[A-Z])", ""),
    (r"\b__a(enter|exit)__\b", r"__\1__"),
    (r"\ba(close|read|iter_bytes)\b", r"\1"),
    (r"\bhandle_async_request\b", "handle_request"),
    (r"\bclient\.asynchronous\b", "client.synchronous"),
]


def render(source: str) -> str:
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source)
    return source
