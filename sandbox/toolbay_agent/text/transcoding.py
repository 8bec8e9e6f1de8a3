"""Converts a file that is to be changed to UTF-8 and back, and refuses whatever would not round-trip."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.text.encodings import Encoding


def to_utf8(chunks: Iterable[bytes], encoding: Encoding, shown: str) -> Iterator[bytes]:
    """Yield a file's text, from after its BOM."""
    decoder = codecs.getincrementaldecoder(encoding.codec)(_errors(encoding))
    encoder = codecs.getincrementalencoder(encoding.codec)(_errors(encoding))
    unmatched, line = b"", 1
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(encoding.newline)
            raise _error(f"{shown} is not valid {encoding.name} on line {line}", encoding) from None
        unmatched += chunk
        try:
            again = encoder.encode(text, final=not chunk)
        except UnicodeError:
            again = None
        if again is None or not unmatched.startswith(again) or (not chunk and again != unmatched):
            raise _error(f"{shown} would not keep its bytes if it were saved as {encoding.name}", encoding)
        unmatched = unmatched[len(again) :]
        line += text.count("\n")
        yield text.encode(errors="surrogatepass")


def from_utf8(chunks: Iterable[bytes], encoding: Encoding, shown: str) -> Iterator[bytes]:
    """Yield the bytes of a text in the file's encoding, without a BOM."""
    source = codecs.getincrementaldecoder("utf-8")("surrogatepass")
    encoder = codecs.getincrementalencoder(encoding.codec)(_errors(encoding))
    decoder = codecs.getincrementaldecoder(encoding.codec)(_errors(encoding))
    unmatched = ""
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        try:
            unmatched += (text := source.decode(chunk, final=not chunk))
            again = decoder.decode(data := encoder.encode(text, final=not chunk), final=not chunk)
        except UnicodeEncodeError as error:
            raise _unwritable(error.object[error.start], encoding, shown) from None
        except UnicodeError:
            raise _error(f"The change would leave {shown} invalid as {encoding.name}", encoding) from None
        if not unmatched.startswith(again):
            # Shift-JIS, for one, writes the yen sign as a backslash.
            lost = next((ours for ours, theirs in zip(unmatched, again, strict=False) if ours != theirs), "?")
            raise _unwritable(lost, encoding, shown)
        unmatched = unmatched[len(again) :]
        yield data
    if unmatched:
        raise _unwritable(unmatched[0], encoding, shown)


def _errors(encoding: Encoding) -> str:
    return "surrogatepass" if encoding.bom and encoding.unit_bytes > 1 else "strict"


def _error(cause: str, encoding: Encoding) -> ToolError:
    advice = "Check its `encoding`." if encoding.is_named else "Repair it in bash."
    return ToolError(ErrorCode.INVALID_ARGUMENT, f"{cause}. {advice}")


def _unwritable(character: str, encoding: Encoding, shown: str) -> ToolError:
    return ToolError(
        ErrorCode.INVALID_ARGUMENT,
        f"The `encoding` {encoding.name} has no {character!r} (U+{ord(character):04X}). Leave that "
        f"character out, or first convert {shown} to UTF-8 with iconv.",
    )
