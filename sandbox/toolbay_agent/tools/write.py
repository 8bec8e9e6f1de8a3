"""The `write` tool."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.definition import PATH, Arguments, Data, Outcome, Risk, Tool
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files import CONTENT, saving
from toolbay_agent.files.ledger import Ledger
from toolbay_agent.files.locking import locked
from toolbay_agent.files.opening import open_regular
from toolbay_agent.policy import MIB
from toolbay_agent.rules.access import Access
from toolbay_agent.text.budget import with_notices
from toolbay_agent.text.encodings import BOM, REPLACEMENT, UTF8, Document, has_undecodable, line_ending
from toolbay_agent.text.numbering import counted

_SAMPLE_BYTES = MIB
_HOW_TO_CONVERT = "To write the content exactly as given, in UTF-8, pass verbatim=true."


@dataclass(frozen=True, kw_only=True)
class WriteArguments(Arguments):
    path: str = field(metadata=PATH)
    """The file: absolute, relative to the working directory, or starting with `~`."""
    content: str = field(metadata=CONTENT)
    """The file's whole text, or the text to add. No newline is added to it."""
    append: bool = False
    """Add to the end of the file instead of replacing it."""
    verbatim: bool = False
    """Write exactly this content in UTF-8, even if the file has CRLF line endings or another encoding."""


@dataclass(frozen=True, kw_only=True)
class WriteData(Data):
    path: str
    """The file that was written, with links resolved; relative where it lies under the working directory."""
    created: bool
    """Whether the file is new."""
    written_bytes: int
    """Bytes that this call wrote."""
    size_bytes: int
    """The size of the whole file now."""


class _Encoded(NamedTuple):
    content: bytes
    notice: str | None = None


def _run(arguments: WriteArguments, call: Call) -> Outcome[WriteData]:
    path, paths, ledger = arguments.path, call.paths(), Ledger(call)
    real = paths.resolve(path, writing=True)
    if path.endswith(("/", "/.")):
        raise ToolError(
            ErrorCode.NOT_A_FILE, f"{path} names a directory, not a regular file. Add a file name."
        )
    with locked(real), saving.translated(path):
        status = saving.writable_status(real, path)
        if status is None:
            gone = "The file had been deleted since this session last saw it." if ledger.knows(real) else None
            content, notice = _Encoded(arguments.content.encode(), gone)
        else:
            head = _head(real, path)
            ledger.check(real, path, head if head is not None and len(head) < _SAMPLE_BYTES else None)
            content, notice = _encode(arguments, _sample(head), status.st_size)
        call.check()
        if status and arguments.append:
            saving.append(real, content, path)
            ledger.note_written(real)
            size = status.st_size + len(content)
        else:
            size = saving.save(real, [content], shown=path)
            ledger.note_written(real, content)
    data = WriteData(
        path=paths.display(real), created=not status, written_bytes=len(content), size_bytes=size
    )
    verb = "Created" if not status else "Appended to" if arguments.append else "Overwrote"
    return Outcome(with_notices(f"{verb} {path}: {counted(len(content), 'byte')} written.", notice), data)


def _head(real: str, shown: str) -> bytes | None:
    """The start of the file as it is now, if the user may read it."""
    if not os.access(real, os.R_OK):
        return None
    with open_regular(real, shown) as file:
        return file.read(_SAMPLE_BYTES)


def _sample(head: bytes | None) -> Document | None:
    if head is None:
        return None
    document = Document.decode(head)
    if document and document.encoding.unit_bytes == 1 and len(head) == _SAMPLE_BYTES:
        # Half a character at the cut would make UTF-8 look like something else.
        return Document.decode(head.rstrip(bytes(range(128, 256))) or b" ")
    return document


def _encode(arguments: WriteArguments, old: Document | None, size: int) -> _Encoded:
    """Follow the file's conventions. `read` hides them, so a model's content never has them."""
    text, path = arguments.content, arguments.path
    if old is None:
        return _Encoded(text.encode())
    encoding = old.encoding
    if arguments.append and encoding.unit_bytes > 1 and (arguments.verbatim or size % encoding.unit_bytes):
        cause = "UTF-8 can't be added to it" if arguments.verbatim else "it ends in the middle of a character"
        raise ToolError(ErrorCode.INVALID_ARGUMENT, f"{path} is in {encoding.name}, and {cause}.")
    if arguments.verbatim or not (text or arguments.append):
        return _Encoded(text.encode())
    if REPLACEMENT in text and not arguments.append and has_undecodable(old.text):
        raise ToolError(
            ErrorCode.INVALID_ARGUMENT,
            f"The content holds U+FFFD, which only stands for bytes of {path} that are not UTF-8, and "
            f"writing it would lose them. Use the real letters, or use edit. {_HOW_TO_CONVERT}",
        )
    kept = []
    if line_ending(old.text) == "crlf" and line_ending(text) == "lf":
        text = text.replace("\n", "\r\n")
        kept.append("CRLF line endings")
    try:
        adopted = encoding.adopt(text.removeprefix(BOM) if encoding.bom else text, path)
    except ToolError:
        if arguments.append:
            raise
        also = " Its CRLF line endings were kept." if kept else ""
        return _Encoded(text.encode(), f"The file was in {encoding.name}, and is now in UTF-8.{also}")
    if encoding != UTF8 and (encoding.bom or not text.isascii()):
        kept.append(f"encoding, {encoding.label}")
    content = (b"" if arguments.append else encoding.bom) + encoding.encode(adopted)
    notice = f"Kept the file's {' and its '.join(kept)}." + (
        "" if arguments.append else f" {_HOW_TO_CONVERT}"
    )
    return _Encoded(content, notice if kept else None)


TOOL = Tool(
    name="write",
    summary="Write a file",
    description=(
        "Create a file, replace its whole content, or append to it. Parent directories are made. An existing "
        "file keeps its mode, encoding and line endings. To change a part of a file, use edit."
    ),
    risk=Risk.WRITE,
    arguments=WriteArguments,
    data=WriteData,
    example={"path": "notes/todo.md", "content": "# To do\n"},
    run=_run,
    access=Access.WRITE,
    untrusted=False,
)
