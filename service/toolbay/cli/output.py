"""Output for people and for scripts. Text from a sandbox or a tenant never reaches a terminal as commands."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

    from toolbay.client.progress import OnProgress

M = TypeVar("M", bound="BaseModel")

# Control characters but tab and newline, those that reorder or hide text, and bytes that were not UTF-8.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\U000e0000-\U000e007f\ud800-\udfff]"
)
_TITLE_CHARS = 24
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def escaped(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return escaped(text).replace("\n", "\\n").replace("\t", "\\t")


def note(text: str) -> None:
    print(f"toolbay: {one_line(text)}", file=sys.stderr, flush=True)


def print_json(value: "BaseModel | Sequence[BaseModel]") -> None:
    data = (
        [each.model_dump(mode="json") for each in value]
        if isinstance(value, Sequence)
        else value.model_dump(mode="json")
    )
    print(json.dumps(data, indent=2))


def print_table(
    items: Sequence[M], columns: Mapping[str, Callable[[M], object]], as_json: bool, empty: str
) -> None:
    """Print a table. No cell is cut or wrapped, so an id can be copied and a command is seen whole."""
    if as_json:
        print_json(items)
    elif not items:
        print(empty, file=sys.stderr)
    else:
        _print_rows(
            [list(columns), *([one_line(cell(item)) or "-" for cell in columns.values()] for item in items)]
        )


def print_fields(item: "BaseModel", as_json: bool) -> None:
    if as_json:
        print_json(item)
    else:
        _print_rows(
            [
                [one_line(name), one_line(value)]
                for name, value in _flattened(item.model_dump(mode="json"), "")
            ]
        )


def relative(time: datetime | None) -> str | None:
    if time is None:
        return None
    seconds = (time - datetime.now(UTC)).total_seconds()
    span = next((f"{abs(seconds) // size:.0f} {unit}" for size, unit in _UNITS if abs(seconds) >= size), None)
    return "now" if span is None else f"in {span}" if seconds > 0 else f"{span} ago"


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator["OnProgress | None"]:
    """Show a progress bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    ]
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(_tail(one_line(title)), total=None)
        yield lambda now: bar.update(task, completed=now.done_bytes, total=now.total_bytes)


def _tail(title: str) -> str:
    return title if len(title) <= _TITLE_CHARS else f"…{title[1 - _TITLE_CHARS :]}"


def _print_rows(rows: list[list[str]]) -> None:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        print(
            *(cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=False)),
            last,
            sep="  ",
        )


def _flattened(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value not in (None, []):
            yield prefix + name, value
